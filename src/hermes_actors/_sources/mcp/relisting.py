"""Reading a running server's tools again, when it says that they have changed or they go stale.

A 2026-07-28 server that announces no changes says instead for how long its list is fresh. A stale
list is read again when a client needs it. Our clients count on us to announce changes, so it is
also read unasked, with the backoff and the jitter that the protocol demands for that.

None of this counts as use, so it neither wakes a server nor keeps one from being recycled.
"""

import logging
import random

import trio

from ..._catalog.catalog import Registration
from ..._errors import RpcError
from ..._protocol.requests import Looped, WireError
from .lifecycle import Event
from .listing import Listing
from .session import Session
from .subscriptions import Notices

logger = logging.getLogger(__name__)

# A server that announces a change whenever it is listed must not keep us both spinning.
_RELIST_SECONDS = 0.1
# The least time between unasked readings. It doubles while the list stays the same.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 2, 600
_JITTER = 0.25


class Relisting:
    """Keeps the list of one session current."""

    def __init__(
        self, session: Session, listing: Listing, notices: Notices, source: Registration
    ) -> None:
        self._session, self._listing, self._notices = session, listing, notices
        self._source = source
        self._read_at = trio.current_time()
        self._poll_seconds = _FIRST_POLL_SECONDS
        self._waiting = trio.CancelScope()
        self._is_needed = False

    async def run(self) -> None:
        session, source = self._session, self._source
        source.on_needed = self._read_if_stale
        try:
            while not session.retired:
                pause = max(self._listing.fresh_seconds, self._poll_seconds)
                self._waiting = trio.move_on_after(pause * random.uniform(1, 1 + _JITTER))
                with self._waiting:
                    if not self._is_needed:
                        await self._notices.wait_tools_doubted()
                is_doubted = self._notices.are_tools_doubted
                await self._read(is_news=is_doubted and source.is_expected)
                if is_doubted:
                    await trio.sleep(_RELIST_SECONDS)
        finally:
            source.on_needed = lambda: None
            if self._is_needed and session.ending is not Event.REPLACED:  # No list will follow.
                source.stop_expecting()

    def _read_if_stale(self) -> None:
        if trio.current_time() >= self._read_at + self._listing.fresh_seconds:
            self._is_needed = True
            self._source.expect()
            self._waiting.cancel()

    async def _read(self, *, is_news: bool) -> None:
        session, listing, source = self._session, self._listing, self._source
        self._notices.trust_tools()
        self._poll_seconds = min(2 * self._poll_seconds, _LONGEST_POLL_SECONDS)
        tools = None
        try:
            tools = await listing.read(session)
        except Looped as error:
            session.close(str(error))
        except (RpcError, WireError) as error:
            if not session.retired:
                why = session.clean(str(error))
                logger.warning("%s: keeping its old list of tools: %s", source.name, why)
        if tools is None and session.retired:
            return
        self._read_at, self._is_needed = trio.current_time(), False
        if tools is not None and (is_news or tools != listing.tools):
            self._poll_seconds = _FIRST_POLL_SECONDS
            listing.take(session, tools, is_news=is_news)
        else:
            source.stop_expecting()
