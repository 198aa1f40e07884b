"""A result over an agent's `max_result_tokens` is kept, and `read_result` gives its parts."""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import trio
from msgspec.structs import replace

from ..._catalog.names import READ_RESULT
from ..._config.live import LiveConfig
from ..._errors import Repeated, Unavailable, ValidationError
from ..._observe.redaction import Redactor
from ..._protocol.codec import Json, as_object, encode
from ..._protocol.content import text_block
from ..._protocol.eras import RESULT_KEY, needs_input
from ..._protocol.payloads import all_opened, decode_result
from ..._protocol.tokens import BYTES_PER_TOKEN, measure
from ..._results.document import Document, Unreadable, as_text, excerpt, matches
from ..._results.previews import FRAME_BYTES, shortened
from ..._store.engines.connection import StoreError, storable
from ..._store.engines.database import Database
from ..._store.tables import results as table
from ..._store.tables.tasks import KEPT_SECONDS
from ..call import TOOLS_CALL, Call, Proceed
from ..outcome import Answered, Outcome
from .apps import may_be_for_a_page
from .built_in import BuiltIn

_STORE_SECONDS = 15
_HEADING_BYTES, _STATUS_BYTES = FRAME_BYTES + 120, 400

TOOL = BuiltIn(
    READ_RESULT,
    "Read a result that was cut short: a range of it, the lines that match, or a part of its JSON. "
    "These can be combined.",
    ["handle"],
    {
        "handle": {"type": "string", "maxLength": 100},
        "offset": {"type": "integer", "minimum": 0, "description": "The byte to start at"},
        "length": {"type": "integer", "minimum": 1, "description": "In bytes"},
        "pattern": {
            "type": "string",
            "maxLength": 1000,
            "description": "A regular expression. Each line that has it is given with its offset.",
        },
        "path": {
            "type": "string",
            "maxLength": 1000,
            "description": "Such as rows[3].name or rows[0:10]",
        },
        "part": {"type": "string", "enum": ["text", "structured", "whole"]},
    },
)


def without_output_schema(definition: Json) -> Json:
    """A client would reject a preview, which has no structured content."""
    return {key: it for key, it in definition.items() if key != "outputSchema"}


class Handles:
    """`answer` is a step before that of rights, and `shorten` one after a call's task is made."""

    def __init__(self, database: Database, live: LiveConfig, redactor: Redactor) -> None:
        self._database, self._live, self._redactor = database, live, redactor
        self._turns: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._in_memory = trio.CapacityLimiter(2)

    def answer(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if (limit := call.caller.agent.max_result_tokens) and TOOL.is_named_in(call):
            return self._read(call, limit * BYTES_PER_TOKEN)
        return proceed(call)

    def shorten(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if (limit := call.caller.agent.max_result_tokens) and _is_for_a_model(call):
            return self._shorten(call, proceed, limit * BYTES_PER_TOKEN)
        return proceed(call)

    async def _shorten(self, call: Call, proceed: Proceed, room: int) -> Outcome:
        outcome = await proceed(call)
        if call.plan.is_async:  # `task_status` adds to it, and must not shorten it once more.
            room = max(room - _STATUS_BYTES, room // 2)
        if isinstance(reply := outcome.reply, Repeated):
            reply.content = (await self._within(room, {"content": reply.content}, call))["content"]
        elif isinstance(reply, dict) and not needs_input(reply):
            return replace(outcome, reply=await self._within(room, reply, call))
        return outcome

    async def _within(self, room: int, result: Json, call: Call) -> Json:
        """If it cannot be stored, it goes on whole, since it would otherwise be lost."""

        def prepare() -> tuple[bytes, Json]:
            is_error = result.get("isError") is True  # It is kept as its caller would have seen it.
            whole = as_object(self._redactor.for_caller(all_opened(result))) if is_error else result
            return encode(whole), shortened(Document(whole), handle, room)

        if measure(result, least=room)[0] <= room:
            return result
        handle, limits = f"res_{secrets.token_hex(8)}", self._live.config.settings.limits
        # A task's result can be fetched for longer, and its handle must still hold then.
        seconds = max(limits.kept_result_ms / 1000, KEPT_SECONDS * bool(call.caller.on_task))
        why = f"the store has not answered in {_STORE_SECONDS} s"
        try:
            with trio.move_on_after(_STORE_SECONDS):
                async with self._turn_of(call):
                    body, preview = await trio.to_thread.run_sync(prepare)
                    row = handle, call.caller.agent.holder, body
                    await self._database.run(
                        table.save, *row, seconds, limits.max_kept_result_bytes
                    )
                call.note("handle", f"{len(body):,} bytes")
                return preview
        except StoreError as error:
            why = str(error)
        call.note("no handle", why)
        return result

    async def _read(self, call: Call, room: int) -> Outcome:
        given, holder = TOOL.arguments_of(call), call.caller.agent.holder
        try:
            async with self._turn_of(call):
                body = await self._database.run(table.load, storable(given["handle"]), holder)
                if body is None:
                    raise Unreadable(
                        "You have no result with this handle. It may have expired, or have made "
                        "room for newer ones."
                    )
                limit = None if call.caller.script else room - _HEADING_BYTES
                return Answered(await trio.to_thread.run_sync(_read, body, given, limit))
        except Unreadable as error:
            raise ValidationError(str(error)) from None
        except StoreError as error:
            raise Unavailable(f"Results cannot be read now. Try again later. {error}") from None

    @asynccontextmanager
    async def _turn_of(self, call: Call) -> AsyncIterator[None]:
        """Few results are opened at once, and no agent queues for that more than once."""
        async with self._turns[call.record.agent], self._in_memory:
            yield


def _is_for_a_model(call: Call) -> bool:
    if call.method != TOOLS_CALL or call.caller.script is not None:
        return False
    return call.found is None or not may_be_for_a_page(call)


def _read(body: str, given: Json, room: int | None) -> Json:
    """With no `room` it is for a script, which gets all that it asks for, and no heading."""
    data = Document(decode_result(body)).select(given.get("part"), given.get("path"))
    start, most = int(given.get("offset", 0)), room or 8 * len(data) + FRAME_BYTES
    length = int(given.get("length", len(data)))
    if "pattern" in given:
        lines, rest = matches(data[: start + length], given["pattern"], start, most)
        text, heading = "\n".join(lines), f"{len(lines)} matching lines, each after its offset."
        if room is None and rest is not None:
            raise Unreadable("The search has taken too long. Give a `length`, and search in parts.")
    else:
        first, last = excerpt(data, start, length, most)
        text, heading = as_text(data[first:last]), f"Bytes {first} to {last} of {len(data)}."
        # A range within one character is empty, and the next must still move on.
        rest = None if last == len(data) else last if text else start + length
    heading += " That is the end." if rest is None else f" Go on at offset {rest}."
    texts = [text] if room is None else filter(None, [heading, text])
    return {
        "content": [text_block(it) for it in texts],
        "_meta": {RESULT_KEY: {"size": len(data), "next_offset": rest}},
    }
