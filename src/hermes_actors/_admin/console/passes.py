"""The tickets in links, and the tokens that tabs get for them. Neither opens anything else.

A pass is known only to the gateway that gave it, and ends with that gateway. Any local program can
take the port of a gateway that has gone, and would be sent what a tab holds.

A pass for the `public_url` is also in the store, so it holds at every replica. Each gateway
remembers those that it has seen, since the console is most needed when the store has failed.
"""

import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

import trio
from attrs import evolve

from ..._config.roster import digest_of
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import passes as table
from ..._store.tables.passes import Pass

T = TypeVar("T")

TICKET_SECONDS = 300
TAB_SECONDS = 12 * 3600

_TICKET, _BOUND_TICKET, _TOKEN = "hal_", "hab_", "hac_"
_PATIENCE_SECONDS = 2
# A tab that has signed out at another replica is still let in here for so long.
_TRUST_SECONDS = 2
_MAX_KNOWN = 10_000


class Passes:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By digest, each with the time until which the store need not be asked about it.
        self._known: dict[str, tuple[Pass, float]] = {}

    async def issue_ticket(self, holder: Pass, *, is_public: bool, is_bound: bool = False) -> str:
        """The tab that it lets in will expire with `holder`."""
        prefix = f"{_BOUND_TICKET if is_bound else _TICKET}{time.time() + TICKET_SECONDS:.0f}_"
        return await self._issue(prefix, holder, is_public)

    async def issue_token(self, holder: Pass, *, is_public: bool) -> str:
        return await self._issue(_TOKEN, holder, is_public)

    async def redeem(self, ticket: str) -> Pass | None:
        """A ticket names its own last moment, which its digest keeps from being changed."""
        found = await self.end(ticket) if ticket.startswith((_TICKET, _BOUND_TICKET)) else None
        return found if found and time.time() < int(ticket.split("_")[1]) else None

    async def find(self, token: str) -> Pass | None:
        """Raises `StoreError` if only the store could tell, and that does not answer."""
        if not token.startswith(_TOKEN):
            return None
        found, trusted_until = self._known.get(digest := digest_of(token), (None, 0))
        if found is None:
            stored = await _soon(self._store.reader.run(table.find, digest))
        elif trio.current_time() > trusted_until and not found.has_ended:
            stored = await _try(self._store.reader.run(table.find, digest))
        else:
            return _if_valid(found)
        if found := self._latest(digest, stored):
            self._remember(digest, found)
        return _if_valid(found)

    async def end(self, token: str) -> Pass | None:
        """Return it, if it was valid until now."""
        stored = await _try(self._store.writer.run(table.end, digest := digest_of(token)))
        if found := self._latest(digest, stored):
            self._remember(digest, evolve(found, has_ended=True))
        return _if_valid(found)

    async def _issue(self, prefix: str, holder: Pass, is_public: bool) -> str:
        self._remember(digest := digest_of(token := prefix + secrets.token_urlsafe(32)), holder)
        if is_public:
            await _try(self._store.writer.run(table.add, digest, holder))
        return token

    def _latest(self, digest: str, stored: Pass | None) -> Pass | None:
        """An end counts, whether we or the store know of it."""
        known, _ = self._known.get(digest, (None, 0))
        return known if stored is None or (known and known.has_ended) else stored

    def _remember(self, digest: str, found: Pass) -> None:
        self._known.pop(digest, None)
        self._known[digest] = found, trio.current_time() + _TRUST_SECONDS
        if len(self._known) > _MAX_KNOWN:
            del self._known[next(iter(self._known))]


def is_bound(ticket: str) -> bool:
    """Whether it is for the gateway's own account alone."""
    return ticket.startswith(_BOUND_TICKET)


async def _soon(query: Awaitable[T]) -> T:
    with trio.move_on_after(_PATIENCE_SECONDS):
        return await query
    raise StoreError(f"the store has not answered in {_PATIENCE_SECONDS} s")


async def _try(query: Awaitable[T]) -> T | None:
    with suppress(StoreError):
        return await _soon(query)
    return None


def _if_valid(found: Pass | None) -> Pass | None:
    return found if found and not found.has_ended and time.time() < found.expires_at else None
