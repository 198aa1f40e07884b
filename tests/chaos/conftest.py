import pytest

from tests.chaos.rig import Rig


@pytest.fixture
def rig(tmp_path, home):
    rig = Rig(tmp_path, home)
    yield rig
    assert not rig.end_survivors(), "processes outlived the gateway"
