import pytest

from tests.chaos.conftest import rig  # noqa: F401
from tests.clients.local import folder


@pytest.fixture
def shop(tmp_path):
    return folder(tmp_path, "shop")


@pytest.fixture
def blog(tmp_path):
    return folder(tmp_path, "blog")
