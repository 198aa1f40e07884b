import pytest

from tests.actors.cast import Stage


@pytest.fixture
def stage(autojump_clock):
    """A `Stage` on virtual time, which jumps ahead whenever every task is waiting."""
    return Stage()
