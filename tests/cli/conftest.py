from tests.support.hosts import user  # noqa: F401
