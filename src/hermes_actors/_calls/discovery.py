"""The three tools that an agent with `discovery: search` sees in place of all the others."""

from collections.abc import Sequence
from itertools import islice

import trio

from .._catalog.search import build_index, rank
from .._catalog.source import Tool
from .._config.models import Agent
from .._errors import UnknownTool, ValidationError
from .._protocol.codec import Json, as_object, decode, encode
from .._protocol.content import text_result, tool_error
from .._schemas.validation import Schema, TooCostly
from .lookup import Lookup
from .pins import changed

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
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._schemas = {name: Schema(each["inputSchema"]) for name, each in DEFINITIONS.items()}
        self._indexed: tuple[Sequence[Tool], bytes] | None = None
        self._indexing = trio.Lock()

    def unwrap(self, params: Json) -> tuple[str, Json]:
        """Return the name and the params of the real call within one of `call_tool`."""
        given = self._checked(CALL, params["arguments"])
        return given["name"], params | {"arguments": as_object(given.get("arguments"))}

    async def answer(self, name: str, arguments: Json, agent: Agent) -> Json:
        arguments = self._checked(name, arguments)
        await self._lookup.catalog.wait_settled()
        if name == SEARCH:
            limit = int(arguments.get("limit", _USUAL_LIMIT))
            answer: Json = {"tools": await self._search(arguments["query"], limit, agent)}
        else:
            try:
                tool = await self._lookup.find(arguments["name"], agent)
            except UnknownTool as error:
                return tool_error(f"{error}. Use {SEARCH} to find its name.")
            if not self._lookup.shows(agent, tool):
                raise changed(f"The definition of {tool.address}")
            answer = dict(self._lookup.tools(agent)).get(tool, tool.definition)
        return text_result(encode(answer).decode()) | {"structuredContent": answer}

    async def _search(self, query: str, limit: int, agent: Agent) -> list[Json]:
        async with self._indexing:
            tools = self._lookup.catalog.tools()
            if self._indexed is None or self._indexed[0] is not tools:
                self._indexed = tools, await trio.to_thread.run_sync(build_index, tools)
            index = self._indexed[1]
        ranked = [tools[place] for place in await trio.to_thread.run_sync(rank, index, query)]
        ranked.sort(key=lambda tool: query not in (tool.name, tool.listed_name, tool.address))
        permitted = (tool for tool in ranked if self._lookup.shows(agent, tool))
        return list(map(_summary, islice(permitted, limit)))

    def _checked(self, name: str, arguments: Json) -> Json:
        given = {key: value for key, value in arguments.items() if value is not None}
        if name == CALL and isinstance(given.get("arguments"), str):
            try:  # Models often write an object out as text.
                given["arguments"] = decode(given["arguments"])
            except ValueError as error:
                raise ValidationError(f"The `arguments` cannot be read: {error}") from None
        # These schemas do not look inside an object, so its size must not count against them.
        shallow: Json = {key: {} if isinstance(it, dict) else it for key, it in given.items()}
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
