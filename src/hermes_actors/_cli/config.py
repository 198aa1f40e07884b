"""`config`: the file's schema, and the versions that replicas share."""

import getpass
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from attrs import asdict

from .._config.file_schema import file_schema
from .._config.pushed import check_draft
from .._observe.terminal import printable
from .._protocol.codec import Json
from .._store.engines.database import Database
from .._store.tables import configs, replicas
from .._store.tables.configs import Pushed
from .lookup import find_store, given_store, open_database, require_store
from .options import ConfigOption, JsonOption, StoreOption
from .output import print_json, print_table, warn

_APPLY_SECONDS, _POLL_SECONDS = 15, 0.1

Version = Annotated[int | None, typer.Argument(min=1, max=2**31 - 1)]


def schema() -> None:
    print_json(file_schema())


def push(file: Path, store: StoreOption = None, as_json: JsonOption = False) -> int:
    text, warnings = check_draft(file := file.expanduser(), os.environ)
    for warning in warnings:
        warn(f"warning: {warning}")
    shared = require_store(given_store() or find_store(file) or find_store(None))
    with open_database(shared) as database:
        pushed, is_new = database.run_blocking(configs.push, file.name, text, _who())
        news = "Pushed version {}." if is_new else "Version {} is the same. Nothing was pushed."
        return _announce(database, pushed, news.format(pushed.version), as_json=as_json)


def rollback(
    version: Version = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    with open_database(require_store(find_store(path))) as database:
        pushed = database.run_blocking(configs.roll_back, version, _who())
        news = f"Rolled back to version {pushed.restores}, as version {pushed.version}."
        return _announce(database, pushed, news, as_json=as_json)


def history(
    version: Version = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    with open_database(require_store(find_store(path))) as database:
        if version is not None:
            pushed = database.run_blocking(configs.find, version)
            text = printable(pushed.text) if sys.stdout.isatty() else pushed.text
            print_json(asdict(pushed)) if as_json else sys.stdout.write(text)
            return
        versions, followers = database.run_blocking(configs.history), _followers(database)
    records = [
        _summary(pushed, [it for it in followers if it["config_version"] == pushed.version])
        for pushed in versions
    ]
    if as_json:
        print_json(records)
    else:
        rows = [
            (
                f"{it['version']}" + (f" (as {it['restores']})" if it["restores"] else ""),
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(it["pushed_at"])),
                *(it["pushed_by"], it["name"], " ".join(r["gateway"] for r in it["replicas"])),
            )
            for it in records
        ]
        headings = ["version", "pushed", "by", "file", "in force on"]
        print_table(headings, rows, if_empty="Nothing has been pushed.")
    _print_refusals(followers)


def _announce(database: Database, pushed: Pushed, news: str, *, as_json: bool) -> int:
    """Return the exit status: 1 unless every running replica has applied it."""

    def has_it(replica: Json) -> bool:
        return bool(replica["config_version"] >= pushed.version)

    def has_tried(replica: Json) -> bool:
        return has_it(replica) or replica["refused_version"] == pushed.version

    deadline = time.monotonic() + _APPLY_SECONDS
    while not all(map(has_tried, followers := _followers(database))):
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    if as_json:
        print_json(_summary(pushed, followers))
    else:
        print(
            f"{news} It is in force on {sum(map(has_it, followers))} of {len(followers)} replicas."
        )
    _print_refusals(followers)
    for it in followers:
        if not has_tried(it):
            warn(f"{it['gateway']} on {it['host']} has not applied it in {_APPLY_SECONDS} s")
    return 0 if all(map(has_it, followers)) else 1


def _followers(database: Database) -> list[Json]:
    return [it for it in database.run_blocking(replicas.trees) if it["config_version"] is not None]


def _summary(pushed: Pushed, followers: list[Json]) -> Json:
    keys = ("gateway", "host", "config_version", "config_error")
    summary = asdict(pushed, filter=lambda field, _: field.name != "text")
    return summary | {"replicas": [{key: it[key] for key in keys} for it in followers]}


def _print_refusals(followers: list[Json]) -> None:
    for it in followers:
        if it["config_error"]:
            remark = f"{it['gateway']} on {it['host']} keeps version {it['config_version']}"
            warn(f"{remark}: {it['config_error']}")


def _who() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()
