"""The tools of every client and project, and the changes that wait to be accepted."""

import json
import math

from ..._catalog.tools import Tool
from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.terminal import first_line, printable, spelled_out
from ..._protocol.codec import Json, encode
from ..._store.tables import pins
from .spellings import Search, names_of
from .visit import Visit, unless_the_store_fails

PAGE = 100

_SUMMARY_CHARACTERS = 200


async def tools(visit: Visit, *, search: str = "", page: int = 0, chosen: str = "") -> Json:
    """What has changed comes first. It may be no tool, but a server's instructions or a prompt."""
    core, wanted, changed = visit.core, Search(search), {}
    with unless_the_store_fails():
        changed = {pin.tool: pin for pin in await core.store.reader.run(pins.changed)}
    by_key = every_tool(core)

    def fits(key: str) -> bool:
        if (tool := by_key.get(key)) is None:
            return wanted.fits(key)
        return wanted.fits(*names_of(tool, core.config), about=_description(tool))

    keys = list(dict.fromkeys([*sorted(changed), *by_key]))
    found = list(filter(fits, keys)) if search else keys
    page = max(0, min(page, (len(found) - 1) // PAGE))
    shown = found[page * PAGE : (page + 1) * PAGE]
    chosen = it.key if chosen not in by_key and (it := core.catalog.find(chosen)) else chosen
    is_known = chosen in by_key or chosen in changed
    return {
        "total": len(by_key),
        "found": len(found),
        "page": page,
        "pages": math.ceil(len(found) / PAGE),
        "tools": [_summary(core, key, by_key.get(key), changed.get(key)) for key in shown],
        "chosen": is_known and _details(core, chosen, by_key.get(chosen), changed.get(chosen)),
    }


async def accept_change(visit: Visit, *, key: str, diff: str) -> Json:
    """The page sends back the diff that it showed, so no later change is accepted unseen."""
    store = visit.core.store
    for pin in await store.reader.run(pins.changed):
        if pin.tool == key and spelled_out(pin.diff()) == diff:
            await store.writer.run(pins.accept_one, pin)
            return {}
    raise GatewayError("That is no longer the tool's change. Look at it again")


def every_tool(core: Core) -> dict[str, Tool]:
    """By key. The owner's own come first, and then those that only some other client has."""
    found: dict[str, Tool] = {}
    for tool in (*core.catalog.tools(), *core.registry.tools()):
        if not tool.offered.is_built_in:
            found.setdefault(tool.key, tool)
    return found


def _summary(core: Core, key: str, tool: Tool | None, pin: pins.Pin | None) -> Json:
    return {
        "key": key,
        "summary": first_line(printable(_description(tool)), _SUMMARY_CHARACTERS) if tool else "",
        "tokens": tool and tool.tokens,
        "breaker": (tool and core.calls.breakers.state_of(tool.address)) or "closed",
        "warnings": tool.offered.warnings if tool else [],
        "has_changed": pin is not None,
        "is_held_back": pin is not None and bool(pin.enforced),
    }


def _details(core: Core, key: str, tool: Tool | None, pin: pins.Pin | None) -> Json:
    summary = _summary(core, key, tool, pin) | {"diff": pin and spelled_out(pin.diff())}
    if tool is None:
        return summary
    return summary | {
        "address": tool.address,
        "listed_name": tool.listed_name,
        "description": printable(_description(tool)),
        # As text, since JavaScript would round a large number in it.
        "schema": encode(tool.definition["inputSchema"]).decode(),
        "definition": spelled_out(json.dumps(tool.definition, indent=2, ensure_ascii=False)),
        "policy": _policy(tool),
    }


def _policy(tool: Tool) -> dict[str, str]:
    plan = tool.plan
    attempt = f", {plan.attempt_timeout:g} s an attempt" * math.isfinite(plan.attempt_timeout)
    repeats = "also after it may have run" if plan.is_idempotent else "only if it did not run"
    limits = {"this tool": plan.tool_limit, "its source": plan.source_limit}
    breaker = f"Opens for {plan.breaker_cooldown:g} s after {plan.breaker_failures} failures"
    return {
        "Kind": "A read" if plan.is_idempotent else "A write, which is recorded before it is sent",
        "Timeout": f"{plan.timeout:g} s{attempt}",
        "Retries": f"{plan.max_retries}, {repeats}" if plan.max_retries else "None",
        "Breaker": "None" if plan.breaker_failures is None else breaker,
        "At once": ", ".join(f"{n} for {whom}" for whom, n in limits.items() if n) or "No limit",
        "Approval": "Required" if plan.needs_approval else "Not required",
        "Mode": "In the background" if plan.is_async else "The caller waits",
    }


def _description(tool: Tool) -> str:
    return str(tool.definition.get("description") or "")
