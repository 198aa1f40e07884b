import pytest

from tests.chaos.conftest import rig  # noqa: F401
from tests.sources.api_server import ApiServer


@pytest.fixture
async def api(nursery):
    return await ApiServer().start(nursery)
