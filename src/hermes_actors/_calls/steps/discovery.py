"""The three tools that an agent with `discovery: search` sees in place of all the others."""

from collections.abc import Awaitable
from itertools import zip_longest

from msgspec.structs import replace

from ..._catalog.names import CALL, DESCRIBE, READ_RESULT, RUN_SCRIPT, SEARCH
from ..._catalog.overview import overview
from ..._catalog.tools import Tool
from ..._errors import Misfit, UnknownTool, ValidationError
from ..._protocol.codec import Json, encode
from ..._protocol.content import json_result, tool_error
from ..._protocol.eras import SEARCH_KEY
from ..._protocol.tokens import BYTES_PER_TOKEN
from ..._schemas.signatures import signature
from ..._search.ranking import Ranking
from ..call import Call, Caller, Proceed
from ..outcome import Answered, Outcome
from .built_in import BuiltIn
from .pins import changed
from .recording import Recording
from .rights import Rights

_LISTING_TOKENS = 4000
_USUAL_LIMIT = 5
_SUMMARY_CHARACTERS = 200
_MAX_SCHEMA_BYTES = 16_000
# Claude Code cuts a tool's description at 2,048 characters, but passes its schema on whole. Codex
# does the opposite: it drops the descriptions within a large schema.
_CUTS_DESCRIPTIONS = "claude-code"
_NAME = {"type": "string", "description": f"SERVER.TOOL, or as {SEARCH} gives it"}
_QUERY_CHARACTERS = 4000

_SEARCH = BuiltIn(
    SEARCH,
    f"Find the tools for a job, with their signatures, to call them with {CALL}. Give a query for "
    "each step of the job, or tools' names. An ellipsis marks what a signature leaves out.",
    (),
    {
        "query": {"type": "string"},
        "queries": {"type": "array", "items": {"type": "string"}, "maxItems": 20},
        "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": _USUAL_LIMIT},
    },
)
_DESCRIBE = BuiltIn(
    DESCRIBE, "Get a tool's whole description and its input schema.", ["name"], {"name": _NAME}
)
_CALL = BuiltIn(
    CALL,
    f"Call one of the tools that {SEARCH} names. Wrong arguments are answered with its schema.",
    ["name"],
    {"name": _NAME, "arguments": {"type": "object"}},
    is_read_only=False,
)


class Discovery:
    """The step that answers two of the three tools, and finds the real call within the third."""

    def __init__(self, rights: Rights, recording: Recording, ranking: Ranking) -> None:
        self._rights, self._recording, self._ranking = rights, recording, ranking

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if call.caller.agent.discovery != "search" or call.found is not None:
            return proceed(call)
        if _SEARCH.is_named_in(call):
            return self._search(_SEARCH.arguments_of(call), call.caller)
        if _DESCRIBE.is_named_in(call):
            return self._describe(_DESCRIBE.arguments_of(call)["name"], call.caller)
        return self._call(call, proceed)

    def definitions(self, caller: Caller, host: object) -> list[Json]:
        """Models do not search for what they cannot see, so the first names the caller's tools."""

        def with_names(names: str) -> list[Json]:
            search, text = _SEARCH.definition, f"The tools, by server:\n{names}"
            if host == _CUTS_DESCRIPTIONS:
                schema, pointer = (
                    search["inputSchema"],
                    "The description of `query` names them all.",
                )
                query = {"query": {"type": "string", "description": text}}
                search = search | {
                    "inputSchema": schema | {"properties": schema["properties"] | query}
                }
                text = pointer
            search = search | {"description": f"{search['description']}\n\n{text}"}
            return [search, _DESCRIBE.definition, _CALL.definition]

        tools = list(self._visible(caller))
        self._ranking.expect(tools)
        room = _LISTING_TOKENS * BYTES_PER_TOKEN - len(encode(with_names("")))
        return with_names(overview(tools, room) or "(none)")

    def _visible(self, caller: Caller) -> dict[Tool, Json]:
        return {tool: shown for tool, shown in self._rights.tools(caller) if tool.is_for_models}

    async def _call(self, call: Call, proceed: Proceed) -> Outcome:
        if _CALL.is_named_in(call):
            given = _CALL.arguments_of(call)
            inner = {"name": given["name"], "arguments": given.get("arguments", {})}
            self._recording.describe(call := replace(call, params=call.params | inner))
            await self._find(given["name"], call.caller)
        try:
            return await proceed(call)
        except Misfit as error:
            if tool := call.caller.catalog.find(call.record.tool):
                error.message += f"\n{_schema_of(tool)}"
            raise

    async def _describe(self, name: str, caller: Caller) -> Outcome:
        await _wait_for_lists(caller)
        try:
            tool = await self._find(name, caller)
        except UnknownTool as error:
            return Answered(tool_error(error.message))
        if not self._rights.shows(caller.agent, tool):
            raise changed(f"The definition of {tool.address}")
        return Answered(json_result(dict(self._rights.tools(caller)).get(tool, tool.definition)))

    async def _find(self, name: str, caller: Caller) -> Tool:
        problem = f"Unknown tool: {name[:200]}"
        try:
            if (tool := await self._rights.find(name, caller)).is_for_models:
                return tool
        except UnknownTool as error:
            problem = error.message
        raise UnknownTool(
            f"{problem}. Use {SEARCH} to find its name, or call a listed tool directly."
        )

    async def _search(self, given: Json, caller: Caller) -> Outcome:
        queries = [given["query"]] if "query" in given else []
        if not (queries := list(dict.fromkeys([*queries, *given.get("queries", ())]))):
            raise ValidationError(f"{SEARCH} needs a `query`, or a list of `queries`.")
        await _wait_for_lists(caller)
        shown, limit = self._visible(caller), int(given.get("limit", _USUAL_LIMIT))
        queries = [query[:_QUERY_CHARACTERS] for query in queries]
        ranked, method = await self._ranking.best(queries, list(shown), caller.catalog, limit)
        # The best for each query come first.
        found = dict.fromkeys(tool for row in zip_longest(*ranked) for tool in row if tool)
        answer: Json = {"tools": [_summary(tool, shown[tool], caller) for tool in found]}
        if len(queries) > 1 and (
            misses := [q[:100] for q, it in zip(queries, ranked, strict=True) if not it]
        ):
            answer["nothing_found_for"] = misses
        return Answered(json_result(answer) | {"_meta": {SEARCH_KEY: {"by": method}}})


async def _wait_for_lists(caller: Caller) -> None:
    caller.catalog.refresh_stale()
    await caller.catalog.wait_settled()


def _summary(tool: Tool, definition: Json, caller: Caller) -> Json:
    text = " ".join(definition.get("description", "")[: 2 * _SUMMARY_CHARACTERS].split())
    cut = text if len(text) <= _SUMMARY_CHARACTERS else f"{text[:_SUMMARY_CHARACTERS]}…"
    is_taken = tool.listed_name in (SEARCH, DESCRIBE, CALL, READ_RESULT, RUN_SCRIPT)
    # Only a script has to know a result's shape before it has seen one.
    gives = definition.get("outputSchema") if caller.agent.scripts else None
    return {
        "name": tool.shown_address if is_taken else tool.listed_name,
        "description": cut,
        "signature": signature(definition["inputSchema"], gives),
    }


def _schema_of(tool: Tool) -> str:
    if len(text := encode(schema := tool.definition["inputSchema"])) <= _MAX_SCHEMA_BYTES:
        return f"Its input schema: {text.decode()}"
    return f"It takes {signature(schema)}. {DESCRIBE} has its whole schema, which is long."
