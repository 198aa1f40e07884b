"""Which store and which configuration a command means."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import ConfigError
from .._home import STORE_VARIABLE, find_home
from .._store import configs
from .._store.database import Database
from .running import running_gateways

if TYPE_CHECKING:
    from .._config.models import Config, SharedStore

_PATIENCE_SECONDS = 60


def load(path: Path | None) -> "Config":
    """With a store from the command line and no file, it is the store's newest."""
    from .._config import load_config
    from .._config.pushed import load_pushed

    if path is not None or (store := given_store()) is None:
        return load_config(path)
    with closing(Database(find_home(), store.url)) as database:
        pushed = database.run_blocking(configs.find)
    return load_pushed(pushed.name, pushed.text, pushed.version, os.environ)


def join_running_replica(path: Path | None) -> None:
    """Unless the command says otherwise, it works with the store of the gateway that runs here."""
    if path is None and not os.environ.get(STORE_VARIABLE, "").strip():
        for lease in running_gateways()[-1:]:
            if lease.store and not lease.config:
                os.environ[STORE_VARIABLE] = lease.store


def find_store(path: Path | None) -> "SharedStore | None":
    """The command line's, else that of `path`, of a running gateway, or of the usual file."""
    from .._config.loading import load_store
    from .._config.locating import NoConfiguration

    if path is None and given_store() is None and (running := running_gateways()):
        url = running[-1].store
        return load_store({}, {**os.environ, STORE_VARIABLE: url}) if url else None
    if path is not None:
        return load_store(path, os.environ)
    with suppress(NoConfiguration):
        return given_store() or load_store(None, os.environ)
    return None


@contextmanager
def open_database(store: "SharedStore | None") -> Iterator[Database]:
    url = store.url if store else None
    with closing(Database(find_home(), url, patience=_PATIENCE_SECONDS)) as database:
        yield database


def require_store(store: "SharedStore | None") -> "SharedStore":
    if store is None:
        raise ConfigError(
            f"this needs a shared store. Give its URL with --store, in {STORE_VARIABLE}, or as "
            "`gateway.store`"
        )
    return store


def given_store() -> "SharedStore | None":
    from .._config.loading import load_store

    return load_store({}, os.environ)
