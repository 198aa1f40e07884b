import pytest

from tests.oauth.world import start_world
from tests.support import peers


@pytest.fixture
def world(tmp_path, home):
    process, world = start_world(peers.oauth_servers(), tmp_path, home)
    with process:
        yield world
