import pytest

from tests.hermes.homes import copy_home


@pytest.fixture
def hermes_home(tmp_path):
    return copy_home(tmp_path)
