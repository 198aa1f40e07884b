"""What the console's buttons do."""

from typing import Never

import trio

from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.terminal import printable, spelled_out
from ..._protocol.codec import Json, as_object
from ..._protocol.content import describe_block
from ..._protocol.payloads import all_opened, opened
from ..._schemas.forms import fill_form
from ..._sources.oauth.login import LoginRequest, log_in
from ..._store.tables import approvals, pins
from ..._store.tables.approvals import Decision, Verdict
from ...actors import Context, Supervisor
from ..control import answer_owner
from .params import for_a_tool, text
from .views import as_text

_DECISIONS: dict[str, Decision] = {"once": "once", "always": "always", "deny": "deny"}
_MAX_RESULT_CHARACTERS = 200_000


async def restart(core: Core, params: Json) -> Json:
    core.sources.restart(text(params, "name"))
    return {}


async def call(core: Core, params: Json) -> Json:
    request = {"name": text(params, "name"), "arguments": for_a_tool(params, "arguments")}
    result = all_opened(await answer_owner(core, None, "call", request | {"session": "console"}))
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    shown = "\n".join(describe_block(as_object(block)) for block in blocks)
    shown = shown or as_text(result.get("structuredContent", result))
    if len(shown) > _MAX_RESULT_CHARACTERS:
        shown = f"{shown[:_MAX_RESULT_CHARACTERS]}\n(Cut off. `hermes-actors call` shows it all.)"
    return {"text": printable(shown), "is_error": bool(result.get("isError"))}


async def decide(core: Core, params: Json) -> Json:
    approval, store, answer = text(params, "id"), core.store, None
    if (decision := _DECISIONS.get(text(params, "decision"))) is None:
        raise GatewayError("`decision` must be once, always or deny")
    for question in await store.reader.run(approvals.waiting):
        if question.id == approval and question.kind != "call" and decision != "deny":
            answer = fill_form(
                question.details, opened(for_a_tool(params, "content")), subject="That"
            )
    verdict = Verdict(decision, "the owner", answer)
    await store.writer.run(approvals.decide, approval, verdict)
    return {}


async def accept_change(core: Core, params: Json) -> Json:
    """The diff that was read comes back, so that a later change is not accepted unseen."""
    address, seen = text(params, "address"), text(params, "diff")
    for pin in await core.store.reader.run(pins.changed):
        if pin.tool == address and spelled_out(pin.diff()) == seen:
            await core.store.writer.run(pins.accept_one, pin)
            return {}
    raise GatewayError("That is no longer the tool's change. Look at it again")


class Logins:
    """The logins that the page has begun.

    Each is an actor, so it goes on while the person is away at the provider's page.
    """

    def __init__(self, core: Core, parent: Supervisor) -> None:
        self._core = core
        self._parent = parent
        self._waiting: dict[str, LoginRequest | None] = {}
        self._failures: dict[str, str] = {}

    async def begin(self, params: Json) -> Json:
        self._core.sources.credentials(name := text(params, "name"))
        if name not in self._waiting:
            self._waiting[name] = None
            self._failures.pop(name, None)
            with trio.CancelScope(shield=True):
                await self._parent.spawn(self._log_in, name, restart="temporary")
        return {}

    async def answer(self, params: Json) -> Json:
        if (request := self._waiting.get(text(params, "name"))) is None:
            raise GatewayError("No login is waiting for that server")
        if "address" not in params:
            request.skip()
            return {}
        try:
            request.submit(text(params, "address").strip())
        except ValueError as error:
            raise GatewayError(str(error)) from None
        return {}

    async def look(self, params: Json) -> Json:
        urls = {name: request and request.url for name, request in self._waiting.items()}
        return {"waiting": urls, "failures": self._failures}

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
