"""`status`: what is broken, waiting or changed, who is connected, and what to run about it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import LAST_OUTPUT, GatewayError
from .._home import find_home
from .._observe.terminal import first_line
from .._store.engines.sqlite import state_path
from .._store.running import running_gateways
from .._store.tables import runs
from .control import choose_gateway, request, stranded_gateways
from .history import gaps_in
from .lookup import find_store, open_database
from .options import ConfigOption, GatewayOption, JsonOption
from .output import print_json, say

_PATIENCE_SECONDS = 10
_MAX_LINES = 8
_NONE_RUNNING = "No gateway is running. Its first client starts it, and `check` tries each server."
_SOUND = ("running", "idle", "starting", "detached")

Report = dict[str, Any]


def status(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> int:
    if gateway is None and not running_gateways():
        trouble, cut_off = stranded_gateways(), _cut_off(config)
        if as_json:
            print_json(
                {"gateway": None, "trouble": [trouble] if trouble else [], "cut_off": cut_off}
            )
        else:
            say(trouble or _NONE_RUNNING)
            _section("Cut off", cut_off)
        return 1 if trouble else 0
    lease = choose_gateway(gateway, config, may_guess=True)
    report = request(lease, "status", {}, timeout=_PATIENCE_SECONDS)
    broken = list(dict.fromkeys(_broken(report)))
    if as_json:
        print_json(report)
        return 1 if broken else 0

    waiting = [
        f"{it['tool']}, for {it['agent']}. Run: hermes-actors approve {it['id']}"
        for it in report["waiting"]
    ]
    changed = [
        f"{it['tool']}{', which is held back' * it['is_held_back']}. Run: hermes-actors pins"
        for it in report["changed"]
    ]
    say(f"Gateway {report['gateway']}, pid {report['pid']}, on {report['config'] or 'its store'}")
    news = {
        "Broken": broken,
        "Cut off": report["cut_off"],
        "Gaps in the record": [f"The gateway {gap}." for gap in gaps_in(report)],
        "Waiting": waiting,
        "Changed": changed,
    }
    for heading, lines in news.items():
        _section(heading, lines)
    if not any(news.values()):
        say("Nothing needs attention.")
    _section("Clients", list(_clients(report)) or ["none on this machine"])
    processes = sum(it["state"] != "idle" for it in report["instances"])
    states = Counter(it["state"] for it in report["sources"])
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common()) or "none"
    say(f"\nSources: {counts}. Instances that are not idle: {processes}.")
    return 1 if broken else 0


def _cut_off(config: Path | None) -> list[str]:
    """Tell of the writes that were cut off. This never creates a store."""
    with suppress(GatewayError):
        if (store := find_store(config)) or state_path(find_home()).exists():
            with open_database(store) as database:
                database.run_blocking(runs.close_the_dead)
                return database.run_blocking(runs.recent_losses)
    return []


def _section(heading: str, lines: list[str]) -> None:
    more = [f"and {len(lines) - _MAX_LINES} more; --json has all"] * (len(lines) > _MAX_LINES)
    if lines:
        say("\n  ".join([f"\n{heading}", *lines[:_MAX_LINES], *more]))


def _broken(report: Report) -> Iterator[str]:
    yield from (f"{it}. Run: hermes-actors check" for it in report["trouble"])
    if refusal := report["config_error"]:
        why = first_line(refusal, 300)
        yield (
            f"The changed configuration is refused, so the old one is in force. {why}\n"
            "    Mend it, and run: hermes-actors reload"
        )
    projects = {client["id"]: client["project"] for client in report["clients"]}
    pooled = {instance["name"] for instance in report["instances"]}
    for it in [*report["instances"], *(it for it in report["sources"] if it["name"] not in pooled)]:
        if it["state"] not in _SOUND or (it["state"] != "running" and it["last_error"]):
            places = sorted({projects[id] for id in it.get("clients", ()) if id in projects})
            where, name = f" in {', '.join(places)}" if places else "", shlex.quote(it["name"])
            remedy = {"needs login": "login", "refused": "check"}.get(it["state"], "logs")
            why = first_line(it["last_error"], 200).removesuffix(LAST_OUTPUT)
            advice = f"Run: hermes-actors {remedy} {name}"
            yield f"{it['name']}{where}: {it['state']}. {why}\n    {advice}"
    refused = {it["name"] for it in report["sources"] if it["state"] == "refused"}
    for client in report["clients"]:
        for name in client["refused"].keys() - refused:
            why = first_line(client["refused"][name], 200)
            remedy = f"Run there: hermes-actors check {shlex.quote(name)}"
            yield f"{name} in {client['project']}: refused. {why}\n    {remedy}"


def _clients(report: Report) -> Iterator[str]:
    """A host has one link for each server, and they are shown as one."""
    hosts = defaultdict(list)
    for it in report["clients"]:
        hosts[it["name"] or "a client", it["pid"], it["agent"], it["project"]].append(it["source"])
    for (name, pid, agent, project), sources in hosts.items():
        who = name + (f" (pid {pid})" if pid else "") + (f" as {agent}" if agent != "owner" else "")
        yield f"{who} in {project}: {', '.join(sorted(it or 'all sources' for it in sources))}"
