import pytest

from tests.actors.cast import Stage


@pytest.fixture
def stage():
    return Stage()
