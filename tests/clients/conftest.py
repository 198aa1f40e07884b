from tests.chaos.conftest import rig  # noqa: F401
