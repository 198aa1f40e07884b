"""The actor that keeps the live roster in step with the store."""

import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Never

import trio

from .._config.live import LiveConfig, Principal
from .._config.models import OWNER, Config
from .._config.roster import Member, Roster, digest_of
from ..actors import Context
from .engines.connection import Connection, StoreError
from .engines.sqlite import state_path
from .store import Store
from .tables import agents

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 3
_USES_SECONDS = 5


class RosterKeeper:
    """Polls the store for the roster. With no agents and no roles configured, it never does."""

    def __init__(self, store: Store, live: LiveConfig) -> None:
        # It is given the roster that has just been replaced.
        self.on_change: Callable[[Roster], None] = lambda old: None
        self._store, self._live = store, live
        self._turn = trio.Lock()
        self._looks = 0
        self._has_warned = False
        # The configuration whose tokens the store has yet to be told of.
        self._to_hold: Config | None = None
        self._revoked: list[str] = []
        self._used_tokens: set[str] = set()
        self._used_by: set[str] = set()

    @property
    def _is_needed(self) -> bool:
        return bool(self._live.config.agents or self._live.config.roles or self._to_hold)

    async def look(self, *, is_wanted: bool = False) -> None:
        """Take up what the store says now. If that is away, the last roster stays in force."""
        asked_at = self._looks
        with trio.move_on_after(_PATIENCE_SECONDS):
            async with self._turn:
                # Those who wait together are all served by the first look that begins after them.
                if self._looks == asked_at and (is_wanted or self._is_needed):
                    self._looks += 1
                    await self._read()
        if self._is_needed and self._live.roster.revision is None and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The store cannot say who is suspended. No agent's token works until it can"
            )

    async def hold(self) -> list[str]:
        """For a gateway that listens: revoke for good the tokens that it no longer has.

        Return whose those are. A file with no `gateway` is likely a slip, and ends none.
        """
        config = self._live.config
        if config.has_gateway_section or config.version is not None:
            self._to_hold = config
        await self.look()
        for name, agent in config.agents.items():
            token = self._live.roster.tokens.get(digest_of(agent.token or ""))
            if token is not None and token.is_revoked:
                logger.warning("The token of the agent %s was revoked. Give it a new one", name)
        revoked, self._revoked = self._revoked, []
        return revoked

    async def enrol(self, person: Member, issued_at: float) -> None:
        """Store a person who has signed in. Raises `StoreError` or `Full`."""
        config = self._live.config
        configured = [OWNER.name, *config.agent_names, *config.roles]
        await self._store.writer.run(agents.enrol, person, issued_at, configured)
        await self.look()

    async def note_login(self, agent: str) -> None:
        """Have the other gateways look at this agent's logins."""
        with trio.move_on_after(_PATIENCE_SECONDS), suppress(StoreError):
            await self._store.writer.run(agents.note_login, agent)

    def note_use(self, principal: Principal) -> None:
        if principal.admitted.person:
            self._used_by.add(principal.admitted.name)
        elif principal.proof and principal.proof.digest:
            self._used_tokens.add(principal.proof.digest)

    async def store_uses(self) -> None:
        tokens, people = self._used_tokens, self._used_by
        self._used_tokens, self._used_by = set(), set()
        with trio.move_on_after(_PATIENCE_SECONDS), suppress(StoreError):
            if tokens or people:
                await self._store.history.run(agents.note_uses, tokens, people)

    async def run(self, ctx: Context[Never]) -> None:
        ctx.ready()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._repeat, self.store_uses, _USES_SECONDS)
            nursery.start_soon(self._repeat, self.look, _POLL_SECONDS)

    async def _repeat(self, work: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            while not self._is_needed:
                await self._live.wait_changed()
            await trio.sleep(seconds)
            await work()

    async def _read(self) -> None:
        store, old, to_hold = self._store, self._live.roster, self._to_hold
        with suppress(StoreError):
            if to_hold is not None:
                self._revoked = await store.writer.run(self._hold, to_hold)
                self._to_hold = None if self._to_hold is to_hold else self._to_hold
        try:
            new = await store.reader.run(agents.read, old.revision)
        except StoreError:
            has_none = not (store.is_shared or _has_file(store))
            new = Roster("") if has_none and old.revision is None else None
        # A file that was deleted under us must not take the suspensions with it.
        if new is not None and (old.revision is None or not store.reader.damage):
            self._live.replace(self._live.config, new)
            self.on_change(old)

    def _hold(self, db: Connection, config: Config) -> list[str]:
        """Store which tokens this gateway has, and return the agents that lose one. Blocks.

        A container's host name may change, so it names the gateway only in a shared store.
        """
        machine = (socket.gethostname(), self._store.home) if self._store.is_shared else ()
        holder = digest_of(ascii((machine, config.path)))
        digests = {k: digest_of(v.token) if v.token else "" for k, v in config.agents.items()}
        revoked = agents.hold(db, holder, digests, config.locked_out)
        if config.version is not None:
            revoked += agents.hold_version(db, config.version, config.agent_names)
        return revoked


def _has_file(store: Store) -> bool:
    return os.path.lexists(state_path(store.home))
