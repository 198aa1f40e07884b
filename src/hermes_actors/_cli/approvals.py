"""`approvals`, `approve`, `deny` and `pins`. They act on the store, which every gateway watches."""

import json
import sys
import textwrap
import time
from pathlib import Path

import typer
from attrs import asdict

from .._errors import ConfigError, GatewayError
from .._home import find_home
from .._observe.terminal import printable, spelled_out
from .._protocol.codec import Json
from .._store.leases import Leases
from .._store.tables import approvals, pins
from .._store.tables.approvals import Decision, Pending, Verdict
from .lookup import find_store, join_running_replica, load, open_database
from .output import console, parse_object, print_json, print_table


def print_approvals(config: Path | None, *, as_json: bool) -> None:
    with open_database(find_store(config)) as database:
        waiting = database.run_blocking(approvals.waiting)
    if as_json:
        print_json([_as_record(question) for question in waiting])
        return
    for question in waiting:
        wish = "wants to call" if question.kind == "call" else "is asked for input by"
        left = question.expires_at - time.time()
        print(
            printable(
                f"{question.id}  {question.agent} {wish} {question.tool}  ({left:.0f} s left)"
            )
        )
        shown = spelled_out(json.dumps(question.details, indent=2, ensure_ascii=False))
        print(textwrap.indent(shown, "    "))
    if not waiting:
        print("Nothing waits for a decision.", file=sys.stderr)


def print_grants(revoke: str | None, config: Path | None, *, as_json: bool) -> None:
    with open_database(find_store(config)) as database:
        if revoke is not None and not database.run_blocking(approvals.revoke, revoke):
            raise GatewayError(f"no grant has the id {revoke!r}; `approvals --grants` lists them")
        grants = database.run_blocking(approvals.grants)
    if as_json:
        print_json(grants)
    elif revoke is not None:
        print(f"Revoked {revoke}.")
    elif grants:
        columns = ["id", "agent", "tool", "granted_by"]
        print_table(columns, [[grant[key] for key in columns] for grant in grants], console())
    else:
        print("No standing grants.", file=sys.stderr)


def decide(
    approval: str,
    decision: Decision,
    *,
    content: str | None = None,
    agent: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    answer, leases = None if content is None else parse_object(content), Leases(find_home())
    with open_database(find_store(config)) as database:
        waiting = {each.id: each for each in database.run_blocking(approvals.waiting)}
        if approval in waiting and agent is not None:
            asker = next(
                (each for each in leases.living() if each.id == waiting[approval].gateway), None
            )
            path = config or (Path(asker.config) if asker and asker.config else None)
            _check_right(agent, waiting[approval], path)
        if approval in waiting and decision != "deny":
            answer = _fitting_answer(waiting[approval], answer)
        verdict = Verdict(decision, agent or "the owner", answer)
        question = database.run_blocking(
            approvals.decide, approval, verdict, is_agent=agent is not None
        )
    if as_json:
        print_json(_as_record(question) | {"decision": decision})
    else:
        done = {"once": "Approved", "always": "Approved, from now on,", "deny": "Denied"}[decision]
        print(printable(f"{done} {question.tool} for {question.agent}."))


def review_pins(
    accept: str | None, config: Path | None, *, everything: bool, as_json: bool
) -> None:
    with open_database(find_store(config)) as database:
        if accept is None:
            shown = [p for p in database.run_blocking(pins.every) if p.changed or everything]
        elif not (shown := database.run_blocking(pins.accept, accept)):
            raise GatewayError(f"no changed tool is covered by {accept!r}; `pins` lists them")

    def state(pin: pins.Pin) -> str:
        if accept is not None or pin.changed is None:
            return "accepted"
        return "blocked" if pin.enforced else "changed"

    if as_json:
        print_json(
            [{"tool": p.tool, "state": state(p), "hash": p.hash, "diff": p.diff()} for p in shown]
        )
        return
    for pin in shown:
        print(spelled_out(f"{pin.tool}  {state(pin)}\n{pin.diff()}".rstrip()))
    if not shown:
        print("No tool has changed.", file=sys.stderr)
    elif accept is None and any(pin.changed for pin in shown):
        print("To accept a change: hermes-actors pins --accept TOOL", file=sys.stderr)


def _as_record(question: Pending) -> Json:
    record = asdict(question, recurse=False)
    del record["subject"]
    record["arguments" if question.kind == "call" else "request"] = record.pop("details")
    return record


def _check_right(agent: str, question: Pending, config: Path | None) -> None:
    from .._catalog.rights import may_judge

    join_running_replica(config)
    found = load(config).agents.get(agent)
    if found is None:
        raise ConfigError(f"No agent is named {agent!r} in the configuration.")
    if not found.can_approve:
        raise GatewayError(f"the agent {agent} may not decide: it lacks `can_approve`")
    if not may_judge(found, question.subject):
        raise GatewayError(f"the agent {agent} may not decide on a tool that it may not use")


def _fitting_answer(question: Pending, answer: Json | None) -> Json | None:
    from .._schemas.forms import fill_form

    if question.kind == "call":
        if answer is not None:
            raise typer.BadParameter("--content is for a request for input, and this is a call")
        return None
    return fill_form(question.details, answer, subject="--content")
