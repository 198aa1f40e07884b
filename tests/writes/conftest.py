import pytest

from hermes_actors.testing import FaultyServer
from tests.sources.conftest import api, rig  # noqa: F401
from tests.writes.mail import Mail


@pytest.fixture
def mail(tmp_path):
    server = FaultyServer(resources=True, prompts=True, hold_while=tmp_path / "hold")
    return Mail(tmp_path / "sent", server)
