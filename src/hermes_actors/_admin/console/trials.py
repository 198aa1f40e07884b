"""The calls that a page has made.

Each is an actor under an id that its press has chosen. So a request that the browser sends again
makes no second call, and a held call keeps no connection, of which a browser has only six.
"""

from typing import Any, Never

import trio

from ..._addresses import project_label
from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.stories import text_of
from ..._observe.terminal import printable
from ..._protocol.codec import Json
from ..._protocol.payloads import all_opened
from ...actors import Context, Supervisor
from ..control import answer_owner
from .visit import Visit, for_a_tool

MAX_CHARACTERS = 200_000

_KEPT_OUTCOMES = 100


class Trials:
    def __init__(self, core: Core, parent: Supervisor) -> None:
        self._core, self._parent = core, parent
        self._running: set[str] = set()
        self._outcomes: dict[str, Json] = {}

    async def begin(self, press: str, request: Json) -> None:
        if press not in self._running and press not in self._outcomes:
            self._running.add(press)
            with trio.CancelScope(shield=True):
                await self._parent.spawn(self._call, press, request, restart="temporary")

    def outcome(self, press: str) -> Json | None:
        if press not in self._running and press not in self._outcomes:
            raise GatewayError(
                "The gateway that had this call has ended. It may have run: see what Calls says"
            )
        return self._outcomes.get(press)

    async def _call(self, ctx: Context[Never], press: str, request: Json) -> None:
        ctx.ready()
        text, is_error = "The call was cut off. It may have run: see what Calls says.", True
        try:
            result = all_opened(await answer_owner(self._core, None, "call", request))
            text, is_error = text_of(result), result.get("isError") is True
        except GatewayError as error:
            text = str(error)
        finally:
            if len(text) > MAX_CHARACTERS:
                text = f"{text[:MAX_CHARACTERS]}\n(Cut off. `hermes-actors call` shows it all.)"
            self._outcomes[press] = {"text": printable(text), "is_error": is_error}
            self._running.remove(press)
            if len(self._outcomes) > _KEPT_OUTCOMES:
                del self._outcomes[next(iter(self._outcomes))]


async def begin(visit: Visit, *, press: str, name: str, arguments: str, project: str = "") -> Json:
    """`name` is a tool's key. With the label of a `project`, it is an address there."""
    request: dict[str, Any] = {"name": name, "arguments": for_a_tool(arguments)}
    if project or visit.core.catalog.find(name) is None:
        request |= _in_its_project(visit.core, name, project)
    await visit.trials.begin(press, request | {"session": "console"})
    return {}


async def outcome(visit: Visit, *, press: str) -> Json:
    return {"outcome": visit.trials.outcome(press)}


def _in_its_project(core: Core, name: str, project: str) -> Json:
    """The call is made as a command in that project would make it."""
    for client in core.clients.local:
        if client.place and client.project and project in ("", project_label(client.project)):
            for tool in client.catalog.tools():
                if name == (tool.address if project else tool.key):
                    place = {"folder": str(client.place.folder), "env": dict(client.place.environ)}
                    return {"name": tool.address, **place}
    if project:
        raise GatewayError(
            f"Nothing was sent, since no client in {project} has that tool now, and elsewhere the "
            "call could mean something else. Run `hermes-actors call` in that project"
        )
    return {}
