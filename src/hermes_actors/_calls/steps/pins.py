"""Noticing that a source no longer says what it did, and holding that back if it is pinned.

Lists are answered without waiting, so the accepted hashes of each pinned source are kept in memory.
They are read before the source starts, and again while anything of it is held back. Until they
have been read, all of it is held back.
"""

import logging
import math
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Never

import trio
from attrs import frozen

from ..._catalog.catalog import ListChanged, Registration, Registry
from ..._catalog.definitions import admit_entries
from ..._catalog.names import Rank
from ..._catalog.tools import Tool
from ..._errors import ToolChanged, Unavailable
from ..._observe.redaction import Redactor
from ..._observe.terminal import spelled_out
from ..._protocol.codec import Json
from ..._protocol.content import json_result
from ..._protocol.pages import read_pages
from ..._store.engines.connection import StoreError, storable
from ..._store.store import Store
from ..._store.tables import pins as table
from ..._store.tables.pins import hash_of
from ...actors import Context
from ..call import TOOLS_CALL, Call, Proceed, relayed
from ..outcome import Answered, Outcome, reply_of

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 5
_LAST_WRITE_SECONDS = 1
_MAX_DIFF_CHARACTERS = 4000


@frozen(eq=False)
class Sighting:
    """One list of a source's: its definitions, by the names of their rows in the store."""

    definitions: dict[str, object]

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {storable(name): hash_of(it) for name, it in self.definitions.items()}


class Pins:
    """What is accepted of each source, and the actor that keeps that in step with the store."""

    def __init__(self, store: Store, registry: Registry, redactor: Redactor) -> None:
        self._redactor = redactor
        self._store = store
        self._registry = registry
        self._accepted: dict[str, dict[str, str]] = {}
        # By source and kind of list, the first and the latest sighting that the store lacks.
        self._unrecorded: dict[tuple[str, str], list[Sighting]] = {}
        # By the same key, the latest sighting of each pinned source.
        self._latest: dict[tuple[str, str], Sighting] = {}
        self._turn = trio.Lock()
        self._has_work = trio.Event()
        registry.on_offer.append(self._see_tools)

    async def run(self, ctx: Context[Never]) -> None:
        """The actor that records what sources list, and looks out for the owner's acceptance."""
        ctx.ready()
        try:
            while True:
                with trio.move_on_after(_POLL_SECONDS if self._held_back() else math.inf):
                    await self._has_work.wait()
                self._has_work = trio.Event()
                try:
                    await self._catch_up()
                except StoreError:
                    await trio.sleep(_RETRY_SECONDS)
                    self._has_work.set()
        finally:
            with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True), suppress(StoreError):
                async with self._turn:  # A caller may be recording the same sightings.
                    await self._record()

    async def prepare(self, sources: Iterable[Registration]) -> None:
        """Call this before these sources start."""
        if unread := [
            it.scope for it in sources if it.entry.pin and it.scope not in self._accepted
        ]:
            with suppress(StoreError):
                await self._catch_up(unread)

    def refresh(self) -> None:
        """Take up a change in which sources are pinned."""
        pinned = {it.scope: it for it in self._registry.registrations() if it.entry.pin}
        self._latest = {key: it for key, it in self._latest.items() if key[0] in pinned}
        self._accepted = {name: it for name, it in self._accepted.items() if name in pinned}
        for name, source in pinned.items():
            if source.has_listed and (name, "tools") not in self._latest:
                self._see_tools(source)

    def holds_back(self, tool: Tool) -> bool:
        if not tool.entry.pin or tool.offered.rank is Rank.UTILITY:
            return False
        return self._accepted.get(tool.scope, {}).get(storable(tool.key)) != tool.offered.digest

    def instructions(self, source: Registration) -> str | None:
        offer = source.offer if source.has_listed else source.greeting or source.offer
        name, text = f"{source.scope}/instructions", offer.instructions
        return text if self._is_accepted(source, name, hash_of(text)) else None

    def prompts(self, source: Registration, entries: Iterable[Json]) -> list[Json]:
        """Return those that are not held back."""
        own = f"{source.scope}/prompts/"
        return [it for it in entries if self._is_accepted(source, own + it["name"], hash_of(it))]

    def see_prompts(self, source: Registration, entries: Iterable[Json]) -> None:
        if source.entry.pin:
            named = {f"{source.scope}/prompts/{it['name']}": it for it in entries}
            self._see(source, "prompts", Sighting({**named, f"{source.scope}/prompts": None}))

    async def check(self, tool: Tool) -> None:
        """Raise if `tool` is held back."""
        if not self.holds_back(tool):
            return
        try:
            await self._catch_up([tool.scope])
        except StoreError as error:
            raise Unavailable(
                f"The call was not sent, because its pin is unknown: {error}"
            ) from None
        if self.holds_back(tool):
            raise changed(f"The definition of {tool.key}")

    def guard_prompts(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        """The step that keeps a changed prompt back, whether it is asked for by a tool or not."""
        if call.method == "prompts/get" or call.tool.offered.rank is Rank.UTILITY:
            return self._guard_prompts(call, proceed)
        return proceed(call)

    async def _guard_prompts(self, call: Call, proceed: Proceed) -> Outcome:
        async def request_page(params: Json) -> Json:
            listing = relayed("prompts/list", params, call.in_one_piece().caller, call.tool)
            return reply_of(await proceed(listing.of_tool(call.tool, call.caller.agent)))

        def screened(listed: list[object]) -> list[Json]:
            entries, _ = admit_entries(listed, "name")
            if (source := call.registration) is None:
                return []
            self.see_prompts(source, entries)
            return self.prompts(source, entries)

        is_by_tool = call.method == TOOLS_CALL
        if call.method == "prompts/get" or (is_by_tool and call.tool.name == "get_prompt"):
            name = (call.arguments if is_by_tool else call.params)["name"]
            listed = await read_pages(request_page, "prompts", source=call.tool.source)
            if all(entry["name"] != name for entry in screened(listed)):
                raise changed(f"The prompt {name[:200]!r} of {call.tool.source}")
        outcome = await proceed(call)
        if call.tool.name == "list_prompts" and isinstance(outcome.reply, dict):
            listed = outcome.reply["structuredContent"]["prompts"]
            return Answered(json_result({"prompts": screened(listed)}))
        return outcome

    def _is_accepted(self, source: Registration, name: str, digest: str) -> bool:
        accepted = self._accepted.get(source.scope, {})
        return not source.entry.pin or accepted.get(storable(name)) == digest

    def _see_tools(self, source: Registration) -> None:
        seen: dict[str, object] = {
            f"{source.scope}.{tool.definition['name']}": tool.definition
            for tool in source.offer.tools
            if tool.rank is not Rank.UTILITY and not tool.is_built_in
        }
        if source.entry.pin or source.offer.instructions:
            seen[f"{source.scope}/instructions"] = source.offer.instructions
        self._see(source, "tools", Sighting(seen))
        if "prompts" not in source.offer.capabilities:
            self.see_prompts(source, [])

    def _see(self, source: Registration, kind: str, seen: Sighting) -> None:
        key = source.scope, kind
        self._unrecorded[key] = [*self._unrecorded.get(key, ())[:1], seen]
        self._has_work.set()
        if source.entry.pin:
            self._latest[key] = seen
            self._trust_first_sight(source.scope, seen)

    def _trust_first_sight(self, source: str, seen: Sighting) -> None:
        """The store will come to the same verdict, but a client's first list cannot wait."""
        if (accepted := self._accepted.get(source)) is not None:
            names = table.first_sight(source, seen.hashes, accepted)
            accepted |= {name: seen.hashes[name] for name in names}

    def _held_back(self) -> dict[tuple[str, str], set[str]]:
        held = {
            key: {name for name, _ in it.hashes.items() - self._accepted.get(key[0], {}).items()}
            for key, it in self._latest.items()
        }
        return {key: names for key, names in held.items() if names}

    async def _catch_up(self, wanted: Sequence[str] = ()) -> None:
        """Bring the store and our memory of it into step."""
        async with self._turn:
            if held := self._held_back():
                waiting = {pin.tool for pin in await self._store.reader.run(table.changed)}
                # Another process may have seen the old definition since, and cleared the change.
                for key in held.keys() & self._latest.keys():
                    if not held[key] <= waiting:
                        self._unrecorded.setdefault(key, [self._latest[key]])
            touched = await self._record() | held.keys()
            if sources := {*wanted, *(source for source, _ in touched & self._latest.keys())}:
                self._take_up(await self._store.reader.run(table.accepted_hashes, sources))

    def _take_up(self, accepted: dict[str, dict[str, str]]) -> None:
        before = self._held_back()
        self._accepted |= accepted
        for (source, _), sightings in self._unrecorded.items():  # These came during the read.
            self._trust_first_sight(source, sightings[0])
        after = self._held_back()
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                for it in self._registry.registrations():
                    if it.scope == key[0]:
                        it.announce(ListChanged(it.name, key[1]))

    async def _record(self) -> set[tuple[str, str]]:
        unrecorded, redact = dict(self._unrecorded), self._redactor.for_approver
        for key, sightings in unrecorded.items():
            is_pinned = key in self._latest
            for seen in (each.definitions for each in sightings if each.definitions):
                for pin in await self._store.writer.run(
                    table.note, key[0], seen, enforced=is_pinned, redact=redact
                ):
                    effect = ", and is held back until `pins` accepts that" if is_pinned else ""
                    diff = spelled_out(pin.diff())[:_MAX_DIFF_CHARACTERS]
                    logger.warning("%s has changed%s:\n%s", pin.tool, effect, diff)
            if self._unrecorded[key] is sightings:
                del self._unrecorded[key]
        return set(unrecorded)


def changed(what: str) -> ToolChanged:
    return ToolChanged(
        f"{what} is new or has changed, so it was not used. The owner can review that with "
        "`hermes-actors pins`, and accept it there."
    )
