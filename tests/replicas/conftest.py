import pytest

from tests.oauth.conftest import world  # noqa: F401


@pytest.fixture
def url(postgres, store_key):
    return postgres.new_database()
