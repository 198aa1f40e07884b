from tests.clients.conftest import blog, rig, shop  # noqa: F401
