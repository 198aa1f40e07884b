import os

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep every test away from the user's own files and proxies. Returns the gateway's home."""
    for name in list(os.environ):
        if name.startswith("HERMES_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("homes")
    monkeypatch.setenv("HERMES_HOME", str(folder / "hermes"))
    monkeypatch.setenv("HERMES_ACTORS_HOME", str(folder / "gateway"))
    return folder / "gateway"
