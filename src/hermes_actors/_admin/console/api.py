"""The console's API: what the page shows, and what its buttons do.

Each route takes a JSON object and returns one, or raises a `GatewayError` for the page to show. The
page asks for a view once a second while that is on the screen.
"""

import json
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Never

import trio
from attrs import asdict

from ..._addresses import source_name
from ..._catalog.tools import Tool
from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.logfile import log_path, read_tail
from ..._observe.redaction import REDACTED
from ..._observe.tallies import LATENCY_BOUNDS, Tally
from ..._observe.terminal import printable, spelled_out
from ..._protocol.codec import Json, as_object, is_object
from ..._protocol.content import describe_block
from ..._protocol.payloads import all_opened, opened, payload_in
from ..._schemas.forms import fill_form
from ..._sources.oauth.login import LoginRequest, log_in
from ..._store.tables import approvals, calls, pins
from ..._store.tables.approvals import Decision, Verdict
from ...actors import Context, Supervisor
from ..control import answer_owner, describe_replicas, store_error

Route = Callable[[Json], Awaitable[Json]]

_COUNT_SECONDS = 3
_LOG_LINES = 40
_MAX_CALLS = 200
_MAX_TOOLS = 200
_SUMMARY_CHARACTERS = 200
_DECISIONS: dict[str, Decision] = {"once": "once", "always": "always", "deny": "deny"}
_MAX_RESULT_CHARACTERS = 200_000


def routes(core: Core, parent: Supervisor) -> dict[str, Route]:
    """Return the routes by their names under `/api`. Logins run as children of `parent`."""
    logins = _Logins(core, parent)
    return {
        "pulse": partial(pulse, core),
        "tree": partial(tree, core),
        "tools": partial(tools, core),
        "calls": partial(history, core),
        "approvals": partial(waiting, core),
        "restart": partial(restart, core),
        "call": partial(call, core),
        "decide": partial(decide, core),
        "accept": partial(accept_change, core),
        "logins": logins.look,
        "login": logins.begin,
        "login-answer": logins.answer,
    }


# Views


async def tree(core: Core, params: Json) -> Json:
    log: list[str] = []
    if name := _text(params, "log", ""):
        with suppress(OSError):
            path = log_path(core.home, source_name(name))
            log = await trio.to_thread.run_sync(read_tail, path, _LOG_LINES)
    with_login = [it.server.name for it in core.sources.logins if not it.is_asleep]
    return await describe_replicas(core) | {
        "log": printable("\n".join(log)),
        "with_login": list(map(source_name, with_login)),
    }


async def tools(core: Core, params: Json) -> Json:
    words = _text(params, "search", "").casefold().split()
    changed = {pin.tool: pin for pin in await core.store.reader.run(pins.changed)}
    # The owner's own come first. The rest are those that only some other client has.
    by_key = {tool.key: tool for tool in core.catalog.tools()}
    by_key |= {tool.key: tool for tool in core.registry.tools() if tool.key not in by_key}
    every = [tool for tool in by_key.values() if not tool.offered.is_built_in]
    found = [
        tool
        for tool in every
        if all(word in f"{tool.key} {_description(tool)}".casefold() for word in words)
    ]
    chosen = by_key.get(name := _text(params, "chosen", "")) or core.catalog.find(name)
    return {
        "total": len(every),
        "found": len(found),
        "tools": [_summary(core, tool, tool.key in changed) for tool in found[:_MAX_TOOLS]],
        "chosen": chosen and _details(core, chosen, changed.get(chosen.key)),
    }


async def history(core: Core, params: Json) -> Json:
    parts = {field: _text(params, field, "").strip() for field in ("agent", "tool")}
    wanted = {field: [f"*{_as_glob(part)}*"] for field, part in parts.items() if part}
    for field in ("outcome", "session_id"):
        if whole := _text(params, field, ""):
            wanted[field] = [_as_glob(whole)]
    records = await core.store.history.run(calls.latest, _MAX_CALLS, calls.Wanted(globs=wanted))
    gaps = {record["request_id"]: _gap(record) for record in records}
    return {"calls": records, "gaps": gaps, "limit": _MAX_CALLS}


async def waiting(core: Core, params: Json) -> Json:
    """The page names the questions that it has `shown` as open, and is told how they ended."""
    questions = await core.store.reader.run(approvals.waiting)
    others = await core.store.reader.run(approvals.recent, time.time(), _texts(params, "shown"))
    return {
        "questions": [
            asdict(question, recurse=False)
            | {"project": question.project}
            | {"shown": _as_text(question.details), "left": question.expires_at - time.time()}
            for question in questions
        ],
        "decisions": {question.id: decision for question, decision in others},
    }


async def pulse(core: Core, params: Json) -> Json:
    """A store that cannot be read is reported and not raised, since other views still work."""
    count, error = 0, await store_error(core)
    with trio.move_on_after(_COUNT_SECONDS), suppress(GatewayError):
        count = len(await core.store.reader.run(approvals.waiting))
    return {"waiting": count, "trouble": error or core.store.home_error()}


def _as_text(value: object) -> str:
    return spelled_out(json.dumps(value, indent=2, ensure_ascii=False))


def _summary(core: Core, tool: Tool, has_changed: bool) -> Json:
    return {
        "address": tool.key,
        "summary": _description(tool)[:_SUMMARY_CHARACTERS],
        "tokens": tool.tokens,
        "breaker": core.calls.breakers.state_of(tool.address) or "closed",
        "warnings": tool.offered.warnings,
        "has_changed": has_changed,
    }


def _details(core: Core, tool: Tool, pin: pins.Pin | None) -> Json:
    plan = tool.plan
    tally = core.calls.recording.tallies.by_tool.get(tool.address) or Tally(tool.source)
    attempt = f", {plan.attempt_timeout:g} s an attempt" * math.isfinite(plan.attempt_timeout)
    repeats = "also after it may have run" if plan.is_idempotent else "only if it did not run"
    limits = {"this tool": plan.tool_limit, "its source": plan.source_limit}
    breaker = f"opens for {plan.breaker_cooldown:g} s after {plan.breaker_failures} failures"
    policy = {
        "Timeout": f"{plan.timeout:g} s{attempt}",
        "Retries": f"{plan.max_retries}, {repeats}" if plan.max_retries else "none",
        "Breaker": breaker,
        "At once": ", ".join(f"{n} for {whom}" for whom, n in limits.items() if n) or "no limit",
        "Approval": "required" if plan.needs_approval else "not required",
        "Mode": "in the background" if plan.is_async else "the caller waits",
    }
    return _summary(core, tool, pin is not None) | {
        "source": tool.source,
        "listed_name": tool.listed_name,
        "description": printable(_description(tool)),
        "schema": tool.definition["inputSchema"],
        "definition": _as_text(tool.definition),
        "policy": policy,
        "diff": pin and spelled_out(pin.diff()),
        "is_blocked": pin is not None and bool(pin.enforced),
        "outcomes": dict(tally.outcomes),
        "latencies": tally.latencies,
        "bounds": LATENCY_BOUNDS,
    }


def _gap(record: Json) -> str | None:
    """Why a record's arguments are not those of its call, if they are not."""
    if (arguments := record["arguments"]) is None or record["method"] != "tools/call":
        return "not recorded"
    if REDACTED in arguments:
        return "redacted"
    return "cut short" if record["arguments_cut"] else None


def _description(tool: Tool) -> str:
    return str(tool.definition.get("description") or "")


def _as_glob(plain: str) -> str:
    return "".join(f"[{char}]" if char in "*?[" else char for char in printable(plain))


# Actions


async def restart(core: Core, params: Json) -> Json:
    core.sources.restart(_text(params, "name"))
    return {}


async def call(core: Core, params: Json) -> Json:
    request = {"name": _text(params, "name"), "arguments": _for_a_tool(params, "arguments")}
    if core.catalog.find(request["name"]) is None:
        request |= _in_its_project(core, request["name"])
    result = all_opened(await answer_owner(core, None, "call", request | {"session": "console"}))
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    shown = "\n".join(describe_block(as_object(block)) for block in blocks)
    shown = shown or _as_text(result.get("structuredContent", result))
    if len(shown) > _MAX_RESULT_CHARACTERS:
        shown = f"{shown[:_MAX_RESULT_CHARACTERS]}\n(Cut off. `hermes-actors call` shows it all.)"
    return {"text": printable(shown), "is_error": bool(result.get("isError"))}


def _in_its_project(core: Core, key: str) -> Json:
    """A tool that only a local client has is called as a command in its project would call it."""
    for client in core.clients.local:
        for tool in client.catalog.tools():
            if tool.key == key and client.place is not None:
                place = {"folder": str(client.place.folder), "env": dict(client.place.environ)}
                return {"name": tool.address, **place}
    return {}


async def decide(core: Core, params: Json) -> Json:
    approval, store, answer = _text(params, "id"), core.store, None
    if (decision := _DECISIONS.get(_text(params, "decision"))) is None:
        raise GatewayError("`decision` must be once, always or deny")
    for question in await store.reader.run(approvals.waiting):
        if question.id == approval and question.kind != "call" and decision != "deny":
            answer = fill_form(
                question.details, opened(_for_a_tool(params, "content")), subject="That"
            )
    verdict = Verdict(decision, "the owner", answer)
    await store.writer.run(approvals.decide, approval, verdict)
    return {}


async def accept_change(core: Core, params: Json) -> Json:
    """The page sends back the diff that it showed, so no later change is accepted unseen."""
    address, seen = _text(params, "address"), _text(params, "diff")
    for pin in await core.store.reader.run(pins.changed):
        if pin.tool == address and spelled_out(pin.diff()) == seen:
            await core.store.writer.run(pins.accept_one, pin)
            return {}
    raise GatewayError("That is no longer the tool's change. Look at it again")


class _Logins:
    """The logins that the page has begun.

    Each is an actor, so it goes on while the person is away at the provider's page.
    """

    def __init__(self, core: Core, parent: Supervisor) -> None:
        self._core = core
        self._parent = parent
        self._waiting: dict[str, LoginRequest | None] = {}
        self._failures: dict[str, str] = {}

    async def begin(self, params: Json) -> Json:
        self._core.sources.credentials(name := _text(params, "name"))
        if name not in self._waiting:
            self._waiting[name] = None
            self._failures.pop(name, None)
            with trio.CancelScope(shield=True):
                await self._parent.spawn(self._log_in, name, restart="temporary")
        return {}

    async def answer(self, params: Json) -> Json:
        if (request := self._waiting.get(_text(params, "name"))) is None:
            raise GatewayError("No login is waiting for that server")
        if "address" not in params:
            request.skip()
            return {}
        try:
            request.submit(_text(params, "address").strip())
        except ValueError as error:
            raise GatewayError(str(error)) from None
        return {}

    async def look(self, params: Json) -> Json:
        urls = {name: request and request.url for name, request in self._waiting.items()}
        codes = {name: request and request.user_code for name, request in self._waiting.items()}
        return {"waiting": urls, "codes": codes, "failures": self._failures}

    async def _log_in(self, ctx: Context[Never], name: str) -> None:
        async def show(request: LoginRequest) -> None:
            self._waiting[name] = request

        ctx.ready()
        try:
            await self._core.sources.credentials(name).change(lambda it: log_in(it, show))
        except GatewayError as error:
            self._failures[name] = printable(str(error))
        finally:
            del self._waiting[name]


# Reading what the page sends


def _text(params: Json, key: str, default: str | None = None) -> str:
    if not isinstance(value := params.get(key, default), str):
        raise GatewayError(f"`{key}` must be text")
    return value


def _texts(params: Json, key: str) -> list[str]:
    values = params.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise GatewayError(f"`{key}` must be a list of texts")
    return values


def _for_a_tool(params: Json, key: str) -> Any:
    """A JSON object, as a payload. It comes as text, since JavaScript would round a large integer.

    The page shows redacted text in many places, from any of which it may have been copied.
    """
    try:
        value = payload_in(_text(params, key, "{}"))
    except ValueError as error:
        raise GatewayError(f"`{key}` is not valid JSON: {error}") from None
    if not is_object(value):
        raise GatewayError(f"`{key}` must hold a JSON object")
    if REDACTED in str(opened(value)):
        raise GatewayError(
            f"Nothing was sent: {REDACTED} stands for a value that was hidden, so put that in its "
            "place. To send the word itself, use the command line"
        )
    return value
