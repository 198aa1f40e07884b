import pytest

from tests.oauth.conftest import world  # noqa: F401
from tests.replicas.conftest import url  # noqa: F401
from tests.sources.conftest import api, rig  # noqa: F401
from tests.teams.people import Issuer, running_provider


@pytest.fixture
async def issuer(nursery):
    return await Issuer().start(nursery)


@pytest.fixture
def provider():
    with running_provider() as address:
        yield address
