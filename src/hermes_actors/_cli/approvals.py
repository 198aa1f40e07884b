"""`approvals`, `approve` and `deny`. They act on the store, which every gateway watches."""

import json
import textwrap
import time
from pathlib import Path
from typing import Annotated

import typer
from attrs import asdict

from .._errors import ConfigError, GatewayError
from .._home import find_home
from .._observe.terminal import spelled_out
from .._protocol.codec import Json
from .._protocol.payloads import opened
from .._store.leases import Leases
from .._store.tables import approvals
from .._store.tables.approvals import Decision, Pending, Verdict
from .lookup import find_store, load_live, open_database
from .options import AgentOption, ConfigOption, JsonOption, StoreOption
from .output import parse_object, print_json, print_table, say, warn


def list_approvals(
    grants: Annotated[bool, typer.Option("--grants", help="List the standing grants.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="ID", help="Revoke a grant.")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    if grants or revoke is not None:
        _print_grants(revoke, config, as_json=as_json)
    else:
        _print_waiting(config, as_json=as_json)


def approve(
    approval: Annotated[str, typer.Argument(metavar="ID")],
    always: Annotated[
        bool, typer.Option("--always", help="And every later call of this agent to this tool.")
    ] = False,
    content: Annotated[
        str | None, typer.Option(metavar="JSON", help="The answer to a request for input.")
    ] = None,
    agent: AgentOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    _decide(approval, "always" if always else "once", content, agent, config, as_json=as_json)


def deny(
    approval: Annotated[str, typer.Argument(metavar="ID")],
    agent: AgentOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    _decide(approval, "deny", None, agent, config, as_json=as_json)


def _print_waiting(config: Path | None, *, as_json: bool) -> None:
    with open_database(find_store(config)) as database:
        waiting = database.run_blocking(approvals.waiting)
    if as_json:
        print_json([_as_record(question) for question in waiting])
        return
    for question in waiting:
        wish = "wants to call" if question.kind == "call" else "is asked for input by"
        left = question.expires_at - time.time()
        say(f"{question.id}  {question.agent} {wish} {question.what}  ({left:.0f} s left)")
        if question.rule:
            say(f"    It is held since {question.rule}.")
        shown = spelled_out(json.dumps(question.details, indent=2, ensure_ascii=False))
        print(textwrap.indent(shown, "    "))
    if not waiting:
        warn("Nothing waits for a decision.")


def _print_grants(revoke: str | None, config: Path | None, *, as_json: bool) -> None:
    with open_database(find_store(config)) as database:
        if revoke is not None and not database.run_blocking(approvals.revoke, revoke, "the owner"):
            raise GatewayError(f"no grant has the id {revoke!r}; `approvals --grants` lists them")
        grants = database.run_blocking(approvals.grants)
    if as_json:
        print_json(grants)
    elif revoke is not None:
        print(f"Revoked {revoke}.")
    else:
        columns = ["id", "agent", "tool", "project", "granted_by"]
        rows = [[grant[key] for key in columns] for grant in grants]
        print_table(columns, rows, if_empty="No standing grants.")


def _decide(
    approval: str,
    decision: Decision,
    content: str | None,
    agent: str | None,
    config: Path | None,
    *,
    as_json: bool,
) -> None:
    answer, leases = None if content is None else opened(parse_object(content)), Leases(find_home())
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
        say(f"{done} {question.what} for {question.agent}.")


def _as_record(question: Pending) -> Json:
    record = asdict(question, recurse=False)
    del record["subject"]
    record["project"], record["rule"] = question.project, question.rule
    record["arguments" if question.kind == "call" else "request"] = record.pop("details")
    return record


def _check_right(agent: str, question: Pending, config: Path | None) -> None:
    from .._catalog.rights import may_approve, may_judge

    with load_live(config) as (live, _):
        if (found := live.find(agent)) is None or agent == "owner":
            raise ConfigError(live.why_not(agent))
    if not may_approve(found, question.subject):
        lack = (
            "its `can_approve` does not cover this tool"
            if found.can_approve
            else "it lacks `can_approve`"
        )
        raise GatewayError(f"the agent {agent} may not decide: {lack}")
    if not may_judge(found, question.subject):
        raise GatewayError(f"the agent {agent} may not decide on a tool that it may not use")


def _fitting_answer(question: Pending, answer: Json | None) -> Json | None:
    from .._schemas.forms import fill_form

    if question.kind == "call":
        if answer is not None:
            raise typer.BadParameter("--content is for a request for input, and this is a call")
        return None
    return fill_form(question.details, answer, subject="--content")
