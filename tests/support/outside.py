"""The one way to ask for an outside program, which keeps them all out of the quick tier."""

import pytest

# tests/conftest.py sets this before each test. The soak and the benchmarks leave it alone.
is_in_quick_test = False


def require(is_there, why_not):
    """Skip where the program is missing. A quick test fails even where it is there."""
    if is_in_quick_test:
        pytest.fail("A test that needs an outside program must have the mark `slow`.")
    if not is_there:
        pytest.skip(why_not)
