"""Noticing that a tool is no longer what it was."""

import logging
from typing import Never

import trio

from .._catalog.catalog import Catalog, ListChanged, Notice
from .._catalog.names import Rank
from .._catalog.source import OfferedTool, Tool
from .._errors import ToolChanged, Unavailable
from .._observe.redaction import Redactor
from .._observe.terminal import printable
from .._store import pins as table
from .._store.connection import StoreError
from .._store.pins import hash_of
from .._store.store import Store
from .._wire.codec import Json
from ..actors import Context

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_LAST_WRITE_SECONDS = 1
_MAX_DIFF_CHARACTERS = 4000


class Pins:
    def __init__(self, store: Store, catalog: Catalog, redactor: Redactor) -> None:
        self._redactor = redactor
        self._store = store
        self._catalog = catalog
        # What we first saw of each pinned tool, in case that could not be stored at once.
        self._first_seen: dict[str, Json] = {}
        self._verified: dict[str, OfferedTool] = {}
        self._stale: set[str] = set()
        self._has_work = trio.Event()

    async def run(self, ctx: Context[Never]) -> None:
        with self._catalog.watching(self._on_news):
            ctx.ready()
            try:
                while True:
                    await self._has_work.wait()
                    self._has_work = trio.Event()
                    if not await self._record():
                        await trio.sleep(_RETRY_SECONDS)
                        self._has_work.set()
            finally:
                with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                    await self._record()

    async def check(self, tool: Tool) -> None:
        """For a tool whose source is pinned."""
        if self._verified.get(tool.address) is tool.offered or tool.offered.rank is Rank.UTILITY:
            return
        now = tool.offered.definition
        try:
            accepted = await self._store.reader.run(table.accepted_hash, tool.address)
        except StoreError as error:
            raise Unavailable(
                f"The call was not sent, because its pin is unknown: {error}"
            ) from None
        if hash_of(now) != (accepted or hash_of(self._first_seen.setdefault(tool.address, now))):
            # Another process may have seen the old definition since, and cleared the change.
            self._stale.add(tool.source.name)
            self._has_work.set()
            raise ToolChanged(
                f"The definition of {tool.address} has changed, so it was not called. The owner "
                "can review that with `hermes-actors pins`, and accept it there."
            )
        self._verified[tool.address] = tool.offered

    def _on_news(self, news: ListChanged | Notice) -> None:
        source = self._catalog.sources.get(news.source or "")
        if isinstance(news, ListChanged) and news.kind == "tools" and source is not None:
            for address, now in self._definitions(source.name).items() if source.is_pinned else ():
                self._first_seen.setdefault(address, now)
            own = f"{source.name}."
            self._verified = {k: v for k, v in self._verified.items() if not k.startswith(own)}
            self._stale.add(source.name)
            self._has_work.set()

    def _definitions(self, source: str) -> dict[str, Json]:
        own = (
            tool
            for tool in self._catalog.offers(source)
            if tool.rank is not Rank.UTILITY and not tool.is_built_in
        )
        return {f"{source}.{tool.definition['name']}": tool.definition for tool in own}

    async def _record(self) -> bool:
        for name in list(self._stale):
            self._stale.remove(name)
            is_pinned = name in self._catalog.sources and self._catalog.sources[name].is_pinned
            seen = {
                address: (self._first_seen.get(address, now), now)
                for address, now in self._definitions(name).items()
            }
            try:
                changes = (
                    await self._store.writer.run(
                        table.note, name, seen, enforced=is_pinned, redact=self._redactor.json
                    )
                    if seen
                    else []
                )
            except BaseException as error:
                self._stale.add(name)
                if isinstance(error, StoreError):
                    return False
                raise
            for address in seen:
                self._first_seen.pop(address, None)
            for pin in changes:
                effect = ", and is blocked until `pins` accepts that" if pin.enforced else ""
                diff = printable(pin.diff())[:_MAX_DIFF_CHARACTERS]
                logger.warning("%s has changed%s:\n%s", pin.tool, effect, diff)
        return True
