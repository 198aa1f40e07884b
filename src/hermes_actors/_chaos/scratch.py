"""A home and a configuration that can change nothing of a running gateway's, but for its logins."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from attrs import evolve

from .._config.models import Config
from .._home import find_home
from .._store.copying import copy_table
from .._store.engines.database import Database
from .._store.engines.sqlite import state_path
from .._store.tables import agents

# A login is shared and not copied, since a refresh token in two places is spent twice.
_SHARED = ("logins", ".env", "config.yaml")


@contextmanager
def scratch_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hermes-actors-chaos-") as folder:
        for name in _SHARED:
            if (real := find_home() / name).exists():
                Path(folder, name).symlink_to(real)
        yield Path(folder)


def copy_decisions(config: Config, home: Path) -> None:
    """What the owner has held back, granted or revoked stays so, since the agent is real."""
    url = config.store.url if config.store else None
    if url or state_path(find_home()).exists():
        with closing(Database(find_home(), url)) as real, closing(Database(home)) as scratch:
            for table in "pins", "grants", "agents", "tokens":
                real.run_blocking(copy_table, table, scratch)
            scratch.run_blocking(agents.note_revised)


def set_apart(config: Config) -> Config:
    settings = evolve(config.settings, host="127.0.0.1", port=0, tls=None, public_url=None)
    return evolve(config, settings=settings, store=None, version=None, notify=(), auth=None)
