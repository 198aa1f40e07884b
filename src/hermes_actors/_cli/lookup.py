"""Which store and which configuration a command means."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from .._errors import ConfigError, NoConfiguration
from .._home import LAST_STORE_VARIABLE, STORE_VARIABLE, find_home
from .._store.engines.database import Database
from .._store.running import newest_gateway
from .._store.tables import configs, replicas

if TYPE_CHECKING:
    from .._config.live import LiveConfig
    from .._config.loading import Source
    from .._config.models import Config, SharedStore

_PATIENCE_SECONDS = 60


def load(
    path: Path | None,
    version: int | None = None,
    *,
    sources_alone: bool = False,
    starter: Mapping[str, str] | None = None,
) -> "Config":
    """Load the file, or, given a store and no file, a version from it: by default the newest.

    `starter` is as in `read_config`.
    """
    from .._config.loading import open_source, read_config
    from .._config.pushed import open_pushed

    if path is not None or (store := given_store()) is None:
        version, opened = None, open_source(path, os.environ)
    else:
        with closing(Database(find_home(), store.url)) as database:
            pushed = database.run_blocking(configs.find, version)
        version = pushed.version
        opened = open_pushed(pushed.name, pushed.text, version, os.environ)
    config = read_config(*opened, os.environ, sources_alone=sources_alone, starter=starter)
    return evolve(config, version=version)


def load_to_start(path: Path | None, starter: Mapping[str, str] | None = None) -> "Config":
    """A replica that cannot load the newest version takes one that the others have kept."""
    try:
        return load(path, starter=starter)
    except ConfigError:
        if path is None and (store := given_store()) is not None:
            with closing(Database(find_home(), store.url)) as database:
                kept = {tree["config_version"] for tree in database.run_blocking(replicas.trees)}
            for version in sorted(filter(None, kept), reverse=True):
                with suppress(ConfigError):
                    return load(None, version, starter=starter)
        raise


def join_running_replica(path: Path | None) -> None:
    """Unless the command says otherwise, it works with the store of the gateway that runs here."""
    lease = newest_gateway(path)
    if _is_given() or lease is None or lease.store is None:
        return
    # With no `path`, the variable would also say that the configuration is in the store.
    if _read_store(path) is None if path else lease.config is None:
        os.environ[STORE_VARIABLE] = lease.store


def inherit_store(path: Path | None) -> None:
    """A gateway that a link starts keeps the store of the last one, unless its file names one."""
    if (url := os.environ.pop(LAST_STORE_VARIABLE, None)) and path and _read_store(path) is None:
        os.environ[STORE_VARIABLE] = url


def find_store(path: Path | None) -> "SharedStore | None":
    """Return the store of the command line, of `path`, of a running gateway or of our file."""
    if store := _read_store(path) if path else given_store():
        return store
    if lease := newest_gateway(path):
        return _read_store(path or {}, lease.store) if lease.store else None
    with suppress(NoConfiguration):
        return None if path else _read_store(None)
    return None


@contextmanager
def open_database(store: "SharedStore | None") -> Iterator[Database]:
    url = store.url if store else None
    with closing(Database(find_home(), url, patience=_PATIENCE_SECONDS)) as database:
        yield database


@contextmanager
def load_live(
    path: Path | None, *, is_urgent: bool = False
) -> Iterator[tuple["LiveConfig", Database]]:
    """Yield who may act, by the store and by the configuration of the gateway that runs here.

    With `is_urgent`, the store alone will do if this shell cannot load that configuration.
    """
    from .._config.live import LiveConfig
    from .._config.loading import load_config
    from .._store.tables import agents

    join_running_replica(path)
    if path is None and not _is_given() and (lease := newest_gateway(None)) and lease.config:
        path = Path(lease.config)
    try:
        live = LiveConfig(load(path))
    except ConfigError:
        if not is_urgent:
            raise
        live = LiveConfig(evolve(load_config({}), store=find_store(path)))
    with open_database(live.config.store or find_store(path)) as database:
        live.roster = database.run_blocking(agents.read) or live.roster
        yield live, database


def require_store(store: "SharedStore | None") -> "SharedStore":
    if store is None:
        raise ConfigError(
            f"this needs a shared store. Give its URL with --store, in {STORE_VARIABLE}, or as "
            "`gateway.store`"
        )
    return store


def given_store() -> "SharedStore | None":
    return _read_store({}) if _is_given() else None


def _is_given() -> bool:
    return bool(os.environ.get(STORE_VARIABLE, "").strip())


def _read_store(source: "Source", url: str | None = None) -> "SharedStore | None":
    from .._config.loading import load_store  # It is slow to import, and seldom needed.

    return load_store(source, os.environ | ({STORE_VARIABLE: url} if url else {}))
