"""A home and a configuration that share nothing with a running gateway, but for its logins."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import evolve

from .._config.models import Config
from .._home import find_home

# A login is shared and not copied, since a refresh token in two places is spent twice.
_SHARED = ("logins", ".env", "config.yaml")


@contextmanager
def scratch_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hermes-actors-chaos-") as folder:
        for name in _SHARED:
            if (real := find_home() / name).exists():
                Path(folder, name).symlink_to(real)
        yield Path(folder)


def set_apart(config: Config) -> Config:
    settings = evolve(config.settings, host="127.0.0.1", port=0, tls=None, public_url=None)
    return evolve(config, settings=settings, store=None, version=None, notify=(), auth=None)
