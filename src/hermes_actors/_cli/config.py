"""`config push`, `config history`, `config rollback` and `store copy`."""

import getpass
import os
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import trio
from attrs import asdict

from .._config.pushed import check_draft
from .._errors import GatewayError
from .._home import find_home
from .._observe.terminal import printable
from .._protocol.codec import Json
from .._store import copying
from .._store.engines.database import Database
from .._store.engines.sqlite import state_path
from .._store.leases import Lease, Leases
from .._store.login_files import LoginFiles
from .._store.store import logins_in
from .._store.tables import configs, replicas
from .._store.tables.configs import Pushed
from .lookup import find_store, given_store, open_database, require_store
from .output import console, print_json, print_table

_APPLY_SECONDS, _POLL_SECONDS = 15, 0.1


def push(file: Path, *, as_json: bool) -> int:
    text, warnings = check_draft(file := file.expanduser(), os.environ)
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    store = require_store(given_store() or find_store(file) or find_store(None))
    with open_database(store) as database:
        pushed, is_new = database.run_blocking(configs.push, file.name, text, _who())
        news = "Pushed version {}." if is_new else "Version {} is the same. Nothing was pushed."
        return _announce(database, pushed, news.format(pushed.version), as_json=as_json)


def roll_back(version: int | None, path: Path | None, *, as_json: bool) -> int:
    with open_database(require_store(find_store(path))) as database:
        pushed = database.run_blocking(configs.roll_back, version, _who())
        news = f"Rolled back to version {pushed.restores}, as version {pushed.version}."
        return _announce(database, pushed, news, as_json=as_json)


def print_history(version: int | None, path: Path | None, *, as_json: bool) -> None:
    with open_database(require_store(find_store(path))) as database:
        if version is not None:
            pushed = database.run_blocking(configs.find, version)
            text = printable(pushed.text) if sys.stdout.isatty() else pushed.text
            print_json(asdict(pushed)) if as_json else sys.stdout.write(text)
            return
        history, followers = database.run_blocking(configs.history), _followers(database)
    records = [
        _summary(pushed, [it for it in followers if it["config_version"] == pushed.version])
        for pushed in history
    ]
    if as_json:
        print_json(records)
    elif records:
        rows = [
            (
                f"{it['version']}" + (f" (as {it['restores']})" if it["restores"] else ""),
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(it["pushed_at"])),
                *(it["pushed_by"], it["name"], " ".join(r["gateway"] for r in it["replicas"])),
            )
            for it in records
        ]
        print_table(["version", "pushed", "by", "file", "in force on"], rows, console())
    else:
        print("Nothing has been pushed.", file=sys.stderr)
    _print_refusals(followers)


def copy_home(path: Path | None, *, as_json: bool) -> None:
    home, store = find_home(), require_store(find_store(path))
    for lease in Leases(home).living():
        if lease.store is None:
            raise GatewayError(
                f"the gateway with pid {lease.pid} is using this home. Stop it first"
            )
    if not state_path(home).exists() and not trio.run(LoginFiles(home).keys):
        raise GatewayError(f"{home} has nothing to copy. Is HERMES_ACTORS_HOME right?")
    with closing(Database(home)) as source, open_database(store) as target:
        logins = logins_in(target, Lease().id, store.keys)
        counts = {"logins": trio.run(copying.move_logins, LoginFiles(home), logins)}
        for table in copying.TABLES:
            counts[table] = source.run_blocking(copying.copy_table, table, target)
    if as_json:
        print_json({kind: asdict(count) for kind, count in counts.items()})
    else:
        rows = [(kind, count.copied, count.there_already) for kind, count in counts.items()]
        print_table(["", "copied", "there already"], rows, console())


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
            remark = f"{it['gateway']} on {it['host']} has not applied it in {_APPLY_SECONDS} s"
            print(printable(remark), file=sys.stderr)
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
            print(printable(f"{remark}: {it['config_error']}"), file=sys.stderr)


def _who() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()
