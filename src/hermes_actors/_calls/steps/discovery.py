"""The three tools that an agent with `discovery: search` sees in place of all the others."""

from collections.abc import Awaitable, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

import trio
from msgspec.structs import replace

from ..._catalog.catalog import Catalog
from ..._catalog.search import build_index, rank
from ..._catalog.tools import Tool
from ..._errors import UnknownTool, ValidationError
from ..._protocol.codec import Json, is_object
from ..._protocol.content import json_result, tool_error
from ..._protocol.payloads import members_of, opened, payload_in
from ..._schemas.validation import Schema, TooCostly
from ..call import Call, Caller, Proceed
from ..outcome import Answered, Outcome
from .pins import changed
from .recording import Recording
from .rights import Rights

SEARCH, DESCRIBE, CALL = "search_tools", "describe_tool", "call_tool"

_USUAL_LIMIT = 5
_SUMMARY_CHARACTERS = 200
_NAME = {"type": "string", "description": f"As {SEARCH} gives it"}


def _definition(name: str, description: str, needed: str, /, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": [needed]}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema | {"additionalProperties": False},
        "annotations": {"readOnlyHint": name != CALL},
    }


DEFINITIONS = {
    SEARCH: _definition(
        SEARCH,
        "Find the tools for a job, by keywords. There are many more than are listed here.",
        "query",
        query={"type": "string"},
        limit={"type": "integer", "minimum": 1, "maximum": 50, "default": _USUAL_LIMIT},
    ),
    DESCRIBE: _definition(
        DESCRIBE, "Get a tool's whole description and its input schema.", "name", name=_NAME
    ),
    CALL: _definition(
        CALL,
        f"Call a tool, with arguments that fit what {DESCRIBE} says of it.",
        "name",
        name=_NAME,
        arguments={"type": "object"},
    ),
}


class Discovery:
    """The step that answers two of the three tools, and finds the real call within the third."""

    def __init__(self, rights: Rights, recording: Recording) -> None:
        self._rights = rights
        self._recording = recording
        self._schemas = {name: Schema(each["inputSchema"]) for name, each in DEFINITIONS.items()}
        self._indexes: WeakKeyDictionary[Catalog, tuple[Sequence[Tool], bytes]]
        self._indexes = WeakKeyDictionary()
        self._indexing = trio.Lock()

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        is_ours = call.found is None and call.params["name"] in DEFINITIONS
        if is_ours and call.caller.agent.discovery == "search":
            return self._serve(call, proceed)
        return proceed(call)

    async def _serve(self, call: Call, proceed: Proceed) -> Outcome:
        name, caller = call.params["name"], call.caller
        given = self._checked(name, call.params["arguments"])
        if name == CALL:
            inner = {"name": given["name"], "arguments": given.get("arguments", {})}
            self._recording.describe(call := replace(call, params=call.params | inner))
            await self._find(given["name"], caller)
            return await proceed(call)
        caller.catalog.refresh_stale()
        await caller.catalog.wait_settled()
        if name == SEARCH:
            limit = int(given.get("limit", _USUAL_LIMIT))
            answer: Json = {"tools": await self._search(given["query"], limit, caller)}
        else:
            try:
                tool = await self._find(given["name"], caller)
            except UnknownTool as error:
                return Answered(tool_error(f"{error}. Use {SEARCH} to find its name."))
            if not self._rights.shows(caller.agent, tool):
                raise changed(f"The definition of {tool.address}")
            answer = dict(self._rights.tools(caller)).get(tool, tool.definition)
        return Answered(json_result(answer))

    async def _find(self, name: str, caller: Caller) -> Tool:
        if not (tool := await self._rights.find(name, caller)).is_for_models:
            raise UnknownTool(f"Unknown tool: {name[:200]}")
        return tool

    async def _search(self, query: str, limit: int, caller: Caller) -> list[Json]:
        async with self._indexing:
            tools, (indexed, index) = (
                caller.catalog.tools(),
                self._indexes.get(caller.catalog, ((), b"")),
            )
            if indexed is not tools:
                index = await trio.to_thread.run_sync(build_index, tools)
                self._indexes[caller.catalog] = tools, index
        ranked = [tools[place] for place in await trio.to_thread.run_sync(rank, index, query)]
        ranked.sort(key=lambda tool: query not in (tool.name, tool.listed_name, tool.address))
        permitted = (
            tool for tool in ranked if tool.is_for_models and self._rights.shows(caller.agent, tool)
        )
        return list(map(_summary, islice(permitted, limit)))

    def _checked(self, name: str, arguments: object) -> Json:
        """The `arguments` of a call within stay as they came."""
        given = {
            key: it if is_object(it) else opened(it) for key, it in members_of(arguments).items()
        }
        given = {key: value for key, value in given.items() if value is not None}
        if name == CALL and isinstance(given.get("arguments"), str):
            try:  # Models often write an object out as text.
                given["arguments"] = payload_in(given["arguments"])
            except ValueError as error:
                raise ValidationError(f"The `arguments` cannot be read: {error}") from None
        # These schemas do not look inside an object, so its size must not count against them.
        shallow: Json = {key: {} if is_object(it) else opened(it) for key, it in given.items()}
        try:
            problems = self._schemas[name].problems(shallow)
        except TooCostly:
            problems = ["they are far too large"]
        if problems:
            raise ValidationError(f"The arguments do not fit {name}: {'; '.join(problems)}")
        return given


def _summary(tool: Tool) -> Json:
    text = " ".join(tool.definition.get("description", "")[: 2 * _SUMMARY_CHARACTERS].split())
    cut = text if len(text) <= _SUMMARY_CHARACTERS else f"{text[:_SUMMARY_CHARACTERS]}…"
    # Its address, if its name is one of the three.
    name = tool.address if tool.listed_name in DEFINITIONS else tool.listed_name
    return {"name": name, "description": cut}
