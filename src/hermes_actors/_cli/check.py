"""`check`: try the home, the store and every source, and say what to do about those that fail."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import trio
import typer
from attrs import asdict, evolve, frozen
from rich.live import Live

from .._addresses import source_name
from .._calls.destination import NEEDS_LOGIN, SourceStatus
from .._catalog.idle_patterns import idle_patterns
from .._config.models import Auth, Config, HttpTool, Server
from .._errors import LAST_OUTPUT, ConfigError, GatewayError
from .._gateway.core import Core, open_core
from .._home import find_home
from .._observe.redaction import Redactor
from .._observe.terminal import printable
from .._platform.pipes import claim_stdio
from .._sources.oauth.records import StepFailed
from .._store.engines.connection import Damaged, StoreError
from .._store.leases import Lease, Leases
from .control import stranded_gateways
from .lookup import join_running_replica, load, open_database
from .options import ConfigOption, JsonOption, StoreOption
from .output import console, make_table, print_json, print_table, say, state_text
from .servers.misplaced import MOVE_THEM, describe_misplaced
from .stderr_log import logging_to_stderr

_REFRESH_SECONDS = 0.1
_FORESEE_SECONDS = 15
_HEADINGS = ("source", "state", "protocol", "tools", "tokens")
# The first pattern that matches gives the fix. Many errors carry a remedy of their own.
_FIXES = (
    ("is not set", "Set the variable, or put it in .env in the home."),
    ("as malware", "Remove the entry, or check the package's name and version."),
    ("needs a login", "Log in, with the command above."),
    ("its working directory", "Create the folder, or correct its `cwd`."),
    ("command not found|could not be started.*No such file", "Install it, or give its full path."),
    ("Permission denied", "Make the program executable."),
    ("TLS|certificate", "Check `ssl_verify` and `client_cert`, and that the URL is https."),
    (
        "web page|HTTP (40[045]|501)|not a JSON-RPC response",
        "Check the path in its `url`: this is not an MCP endpoint.",
    ),
    ("HTTP 40[13]", "Check its token, or set `auth: oauth`."),
    ("cannot be reached", "Check that it is running, and its `url` and proxy."),
    ("broke off its answer", "Check the scheme and the port in its `url`."),
    ("did not finish starting", "Check that it speaks MCP, or raise `connect_timeout`."),
    ("exited with status|was killed by", "Run its command by hand to see why it ends."),
)
_REPLACE_STORE = (
    "Stop the home's gateways. Then restore the file from a backup, or move it away to start with "
    "no records, grants, tasks or pins."
)


@frozen(kw_only=True)
class Row:
    """What became of trying one source, the home, the store or the rules."""

    name: str
    # "ok", "failed", "starting", "needs login", "refused", "not tried" or "detached".
    state: str
    protocol: str | None = None
    tools: int = 0
    # About what its definitions cost in a model's context.
    tokens: int = 0
    error: str | None = None
    fix: str | None = None


def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> int:
    join_running_replica(path)
    config = _eager(load(path).here(), names or [])
    rows = [*try_sources(config, with_rules=not names), *_try_home(), *_try_store(config)]
    if config.auth is not None and not names:
        rows.append(trio.run(_try_sign_in, config.auth))
    if any(row.state == NEEDS_LOGIN for row in rows):
        rows = trio.run(_foresee_logins, config, rows)
    if error := describe_misplaced(config):
        rows.append(Row(name="(projects)", state="failed", error=error, fix=MOVE_THEM))
    if as_json:
        print_json(list(map(asdict, rows)))
    else:
        print_rows(rows)
    return 1 if any(row.error for row in rows) or (config.locked_out and not names) else 0


def try_sources(config: Config, *, with_rules: bool = False) -> list[Row]:
    redactor = Redactor(config.secrets)
    for warning in config.warnings:
        console(stderr=True).print(printable(f"warning: {redactor.text(warning)}"), soft_wrap=True)
    # A failure has its row. What is wrong with a list of tools is only logged.
    logging.getLogger("hermes_actors._sources.mcp.listing").setLevel(logging.WARNING)
    with logging_to_stderr(redactor, logging.ERROR), claim_stdio():
        return trio.run(_try_all, config, redactor, with_rules)


def print_rows(rows: list[Row]) -> None:
    print_table(_HEADINGS, list(map(_cells, rows)))
    for row in rows:
        if row.error:
            say(f"\n{row.name}: " + "\n  | ".join(row.error.splitlines()))
        if row.fix:
            print(f"  Fix: {row.fix}")


async def _foresee_logins(config: Config, rows: list[Row]) -> list[Row]:
    """Add to the fix of each server that needs a login the keys that its provider will want."""
    from .._sources.oauth.provider import Provider  # The SDK takes a second to import.

    async def foresee(index: int, server: Server) -> None:
        with trio.move_on_after(_FORESEE_SECONDS), suppress(StepFailed):
            if needs := await Provider(server, Redactor(config.secrets).clean).foresee():
                fix = f"{'. '.join(needs)}. Then log in, with the command above."
                rows[index] = evolve(rows[index], fix=printable(fix))

    rows, servers = list(rows), {source_name(it.name): it for it in config.servers}
    async with trio.open_nursery() as nursery:
        for index, row in enumerate(rows):
            if row.state == NEEDS_LOGIN:
                nursery.start_soon(foresee, index, servers[row.name])
    return rows


async def _try_sign_in(auth: Auth) -> Row:
    from .._fronts.web.issuer import Issuer  # Few configurations need its libraries.

    try:
        error = None if (await Issuer.read(auth)).published else f"{auth.issuer} publishes no key"
    except GatewayError as failure:
        error = str(failure)
    return Row(name="(sign-in)", state="failed" if error else "ok", error=error)


def _try_home() -> Iterator[Row]:
    """Yield a row only if the home cannot be used."""
    if error := stranded_gateways():
        yield Row(name="(home)", state="failed", error=error)
    try:
        with Leases(find_home()).holding(Lease()):
            pass
    except OSError as failure:
        error = f"{find_home()} cannot be written: {failure.strerror}"
        fix = "Make it a folder of your own, or set HERMES_ACTORS_HOME."
        yield Row(name="(home)", state="failed", error=error, fix=fix)


def _try_store(config: Config) -> Iterator[Row]:
    try:
        with open_database(config.store) as database:
            database.run_blocking(lambda db: db.verify())
    except StoreError as error:
        fix = _REPLACE_STORE if isinstance(error, Damaged) else None
        yield Row(name="(store)", state="failed", error=str(error), fix=fix)


def _eager(config: Config, names: list[str]) -> Config:
    known = [*(entry.name for entry in config.entries), *config.refused]
    names = [next((it for it in known if source_name(it) == name), name) for name in names]
    for name in names:
        if name not in known:
            raise ConfigError(
                f"no enabled source is named {name!r}. These are: {', '.join(known) or 'none'}"
            )
    entries = (each for each in config.entries if not names or each.name in names)
    return evolve(
        config,
        entries=tuple(evolve(it, lazy=False) if isinstance(it, Server) else it for it in entries),
        refused={name: why for name, why in config.refused.items() if not names or name in names},
        agents={} if names else config.agents,
    )


async def _try_all(config: Config, redactor: Redactor, with_rules: bool) -> list[Row]:
    rows: dict[str, Row] = {}
    out = console(stderr=True)
    async with open_core(config, find_home(), redactor, is_brief=True) as core:
        with Live(console=out, transient=True, auto_refresh=False, redirect_stdout=False) as live:
            while True:
                for status in core.sources.statuses():
                    # The first outcome stands, though one that failed is being started again.
                    if status.name not in rows or rows[status.name].state == "starting":
                        rows[status.name] = _row(core, status)
                if all(row.state != "starting" for row in rows.values()):
                    break
                if out.is_terminal:
                    live.update(make_table(_HEADINGS, map(_cells, rows.values())), refresh=True)
                await trio.sleep(_REFRESH_SECONDS)
        idle = list(idle_patterns(core.live, core.catalog)) if with_rules else []
    for pattern in (it for it in idle if not it.is_a_gap):
        out.print(printable(f"warning: {pattern}"), soft_wrap=True)
    if gaps := "\n".join(str(it) for it in idle if it.is_a_gap):
        fix = "It restricts nothing. Correct it, or remove it. `list-tools` gives the names."
        return [*rows.values(), Row(name="(rules)", state="failed", error=gaps, fix=fix)]
    return list(rows.values())


def _row(core: Core, status: SourceStatus) -> Row:
    name, error = status.name, status.last_error
    if error is not None:
        state = status.state if status.state in ("refused", NEEDS_LOGIN) else "failed"
        return Row(name=name, state=state, error=error, fix=_likely_fix(error))
    if name in map(source_name, core.catalog.refused):  # It needs an agent's own values.
        return Row(name=name, state="not tried")
    if status.state == "detached":
        return Row(name=name, state="detached")
    if status.state != "running" or not core.catalog.has_listed(name):
        return Row(name=name, state="starting")
    tokens = sum(it.tokens for it in core.catalog.tools() if it.source == name)
    # The only way to try an endpoint would be to call it.
    state = "not tried" if isinstance(core.catalog.sources[name].entry, HttpTool) else "ok"
    return Row(name=name, state=state, protocol=status.protocol, tools=status.tools, tokens=tokens)


def _likely_fix(error: str) -> str | None:
    """A server's own output may be about anything, so we look only for a missing package in it."""
    if re.search("ModuleNotFoundError|Cannot find (module|package)", error):
        return "Install the package that it lacks."
    ours = error.partition(LAST_OUTPUT)[0]
    return next((fix for pattern, fix in _FIXES if re.search(pattern, ours)), None)


def _cells(row: Row) -> tuple[object, ...]:
    return row.name, state_text(row.state), row.protocol, row.tools, f"{row.tokens:,}"
