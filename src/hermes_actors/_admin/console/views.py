"""What the console shows. Each is asked for once a second while it is on the screen."""

import json
import math
import time
from contextlib import suppress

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
from ..._protocol.codec import Json
from ..._store.tables import approvals, calls, pins
from ..control import describe_replicas, store_error
from .params import text, texts

_COUNT_SECONDS = 3
_LOG_LINES = 40
_MAX_CALLS = 200
_MAX_TOOLS = 200
_SUMMARY_CHARACTERS = 200


async def tree(core: Core, params: Json) -> Json:
    log: list[str] = []
    if name := text(params, "log", ""):
        with suppress(OSError):
            path = log_path(core.home, source_name(name))
            log = await trio.to_thread.run_sync(read_tail, path, _LOG_LINES)
    with_login = [credentials.server.name for credentials in core.sources.logins]
    return await describe_replicas(core) | {
        "log": printable("\n".join(log)),
        "with_login": list(map(source_name, with_login)),
    }


async def tools(core: Core, params: Json) -> Json:
    words = text(params, "search", "").casefold().split()
    changed = {pin.tool: pin for pin in await core.store.reader.run(pins.changed)}
    every = [tool for tool in core.catalog.tools() if not tool.offered.is_built_in]
    found = [
        tool
        for tool in every
        if all(word in f"{tool.address} {_description(tool)}".casefold() for word in words)
    ]
    chosen = core.catalog.find(text(params, "chosen", ""))
    return {
        "total": len(every),
        "found": len(found),
        "tools": [_summary(core, tool, tool.address in changed) for tool in found[:_MAX_TOOLS]],
        "chosen": chosen and _details(core, chosen, changed.get(chosen.address)),
    }


async def history(core: Core, params: Json) -> Json:
    parts = {field: text(params, field, "").strip() for field in ("agent", "tool")}
    wanted = {field: f"*{_as_glob(part)}*" for field, part in parts.items() if part}
    for field in ("outcome", "session_id"):
        if whole := text(params, field, ""):
            wanted[field] = _as_glob(whole)
    records = await core.store.history.run(calls.latest, _MAX_CALLS, wanted)
    gaps = {record["request_id"]: _gap(record["arguments"]) for record in records}
    return {"calls": records, "gaps": gaps, "limit": _MAX_CALLS}


async def waiting(core: Core, params: Json) -> Json:
    """The page names the questions that it has `shown` as open, and is told how they ended."""
    questions = await core.store.reader.run(approvals.waiting)
    others = await core.store.reader.run(approvals.recent, time.time(), texts(params, "shown"))
    return {
        "questions": [
            asdict(question, recurse=False)
            | {"shown": as_text(question.details), "left": question.expires_at - time.time()}
            for question in questions
        ],
        "decisions": {question.id: decision for question, decision in others},
    }


async def pulse(core: Core, params: Json) -> Json:
    """The rest of the console is of use even if the store cannot be read."""
    count, error = 0, await store_error(core)
    with trio.move_on_after(_COUNT_SECONDS), suppress(GatewayError):
        count = len(await core.store.reader.run(approvals.waiting))
    return {"waiting": count, "trouble": error or core.store.home_error()}


def as_text(value: object) -> str:
    return spelled_out(json.dumps(value, indent=2, ensure_ascii=False))


def _summary(core: Core, tool: Tool, has_changed: bool) -> Json:
    breaker = core.calls.breakers.by_tool.get(tool.address)
    return {
        "address": tool.address,
        "summary": _description(tool)[:_SUMMARY_CHARACTERS],
        "tokens": tool.tokens,
        "breaker": breaker.state(trio.current_time()) if breaker else "closed",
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
        "definition": as_text(tool.definition),
        "policy": policy,
        "diff": pin and spelled_out(pin.diff()),
        "is_blocked": pin is not None and bool(pin.enforced),
        "outcomes": dict(tally.outcomes),
        "latencies": tally.latencies,
        "bounds": LATENCY_BOUNDS,
    }


def _gap(arguments: str | None) -> str | None:
    """Why a record's arguments are not those of its call, if they are not."""
    if arguments is None:
        return "not recorded"
    if REDACTED in arguments:
        return "redacted"
    return "cut short" if arguments.endswith("…") else None


def _description(tool: Tool) -> str:
    return str(tool.definition.get("description") or "")


def _as_glob(plain: str) -> str:
    return "".join(f"[{char}]" if char in "*?[" else char for char in printable(plain))
