"""`calls --summary`: what the calls have cost, and which tools cost context for nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import evolve

from .._errors import GatewayError, NoConfiguration
from .._protocol.codec import Json
from .._protocol.tokens import tokens_of
from .._store.engines.connection import Row
from .._store.engines.database import Database
from .._store.running import running_gateways
from .._store.tables import calls, pins
from .output import counted, print_json, print_table, say, warn
from .tools import ask

_SUMS = ("calls", "failures", "tokens")
_WAIT_SECONDS = 10
# Each link is a client with an id of its own, and their costs matter only together.
_LINKS_ID = re.compile(r" [0-9a-f]{8}\Z")


def summarise(database: Database, wanted: calls.Wanted, config: Path | None) -> Json:
    rows = database.run_blocking(calls.totals, wanted)
    # A tool that has only ever succeeded is used, whatever is asked about failures.
    globs = {key: it for key, it in wanted.globs.items() if key != "outcome"}
    any_outcome = evolve(wanted, globs=globs, has_failed=False)
    every = rows if any_outcome == wanted else database.run_blocking(calls.totals, any_outcome)
    used, [agent] = {row["tool"] for row in every}, globs.get("agent", ["*"])
    listed = _listed(database, config, None if set(agent) & set("*?[") else agent)
    return {
        "clients": _grouped(rows, "client", _client_of),
        "servers": _grouped(rows, "server", _server_of),
        "tools": _grouped(rows, "tool", lambda it: "(unknown)" if it["is_unknown"] else it["tool"]),
        "unused": [
            {"tool": tool, "tokens": tokens}
            for tool, tokens in sorted(listed.items())
            if tool not in used and fnmatchcase(tool, globs.get("tool", ["*"])[0])
        ],
    }


def print_summary(summary: Json, *, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    for key in ("client", "server", "tool") if summary["tools"] else ():
        rows = [[it[key], *(f"{it[each]:,}" for each in _SUMS)] for it in summary[f"{key}s"]]
        print_table([key, *_SUMS], rows, if_empty="")
        say("")
    if not summary["tools"]:
        say("No calls.")
    if unused := summary["unused"]:
        tokens = sum(it["tokens"] for it in unused)
        count = counted(len(unused), "tool")
        say(f"Listed but never used: {count}, with {tokens:,} tokens of definitions.")
        names = defaultdict[str, list[str]](list)
        for source, _, name in (it["tool"].partition(".") for it in unused):
            names[source].append(name)
        say("\n".join(f"  {source}: {', '.join(each)}" for source, each in names.items()))


def _grouped(rows: list[Row], key: str, name_of: Callable[[Row], str]) -> list[Json]:
    """Sum the rows by name. The name with the most tokens comes first."""
    sums = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        sums[name_of(row)].update({each: int(row[each]) for each in _SUMS})
    ranked = sorted(sums.items(), key=lambda it: (-it[1]["tokens"], it[0]))
    return [{key: name, **counts} for name, counts in ranked]


def _client_of(row: Row) -> str:
    agent, client = row["agent"], _LINKS_ID.sub("", row["client"])
    return str(agent) if client in ("", agent) else f"{client} ({agent})"


def _server_of(row: Row) -> str:
    source, dot, _ = str(row["tool"]).partition(".")
    return "(unknown)" if row["is_unknown"] else source if dot else "(gateway)"


def _listed(database: Database, config: Path | None, agent: str | None) -> dict[str, int]:
    """By address, each definition's tokens. With no file, those that the store has seen."""
    params, path = {"agent": agent, "wait": _WAIT_SECONDS}, None if running_gateways() else config
    try:
        return dict(ask(path, None, "tools", params, timeout=2 * _WAIT_SECONDS)["tokens"])
    except NoConfiguration:
        seen = (it for it in database.run_blocking(pins.every) if it.is_tool)
        return {it.address: tokens_of(len(it.changed or it.accepted)) for it in seen}
    except GatewayError as error:
        warn(f"hermes-actors: The tools that are never used cannot be named: {error}")
        return {}
