"""Logins in PostgreSQL, for all replicas.

The lock on a login is a claim in its row. A lock of the database's own would end with a restart,
and let a second replica spend a refresh token whose successor the first has yet to store. A claim
ends when it is given up, or when its replica is gone.
"""

import json
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from attrs import define

from .connection import Connection, StoreError
from .database import Database
from .logins import LOCK_SECONDS, Login, Logins
from .sealing import Seal

_POLL_SECONDS = 0.1
_RELEASE_SECONDS = 1


@define(eq=False)
class _Claim:
    id: str
    is_in_use: bool = True
    # What could not be written. It may hold the only refresh token there is.
    unwritten: bytes | None = None


class SharedLogins(Logins):
    def __init__(self, database: Database, gateway: str, keys: Sequence[str]) -> None:
        self.database, self.gateway, self.seal = database, gateway, Seal(keys)
        self.claims: dict[str, _Claim] = {}

    def at(self, key: str) -> Login:
        return _SharedLogin(self, key)

    async def keys(self) -> list[str]:
        return await self.database.run(_keys)

    async def settle(self) -> None:
        for key, claim in list(self.claims.items()):
            if not claim.is_in_use:
                await self.database.run(_release, key, claim.id, claim.unwritten)
                if self.claims.get(key) is claim:
                    del self.claims[key]


class _SharedLogin(Login):
    def __init__(self, logins: SharedLogins, key: str) -> None:
        super().__init__(logins, key)
        self._shared, self._database = logins, logins.database

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        shared, claim = self._shared, _Claim(secrets.token_hex(8))
        shared.seal.require_a_key()
        deadline = trio.current_time() + LOCK_SECONDS
        try:
            while not await self._try(claim):
                if trio.current_time() > deadline:
                    raise StoreError("the login is locked by a replica that is stuck")
                await trio.sleep(_POLL_SECONDS)
            yield
        finally:
            claim.is_in_use = False
            with trio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(StoreError):
                await shared.settle()

    async def read(self) -> dict[str, Any]:
        self._shared.seal.require_a_key()
        claim = self._shared.claims.get(self.key)
        sealed = (claim and claim.unwritten) or await self._database.run(_read, self.key)
        return self._parse(self._shared.seal.open(self.key, sealed)) if sealed else {}

    async def write(self, content: dict[str, Any], *, is_irreplaceable: bool = False) -> None:
        sealed = self._shared.seal.close(self.key, json.dumps(self._versioned(content)).encode())
        claim = self._shared.claims[self.key]
        try:
            await self._replace(sealed)
        except StoreError:
            if not is_irreplaceable:
                raise
            claim.unwritten = sealed

    async def delete(self) -> None:
        await self._replace(None)

    async def _try(self, claim: _Claim) -> bool:
        await self._shared.settle()
        # Noted before it is made, since an attempt that fails may have taken effect.
        if self._shared.claims.setdefault(self.key, claim) is not claim:
            return False
        return await self._database.run(_take, self.key, claim.id, self._shared.gateway)

    async def _replace(self, sealed: bytes | None) -> None:
        claim = self._shared.claims[self.key]
        if not await self._database.run(_write, self.key, claim.id, sealed):
            raise StoreError("another replica took the login over while this one was cut off")


def _keys(db: Connection) -> list[str]:
    return [row["key"] for row in db.rows("SELECT key FROM logins WHERE sealed IS NOT NULL")]


def _read(db: Connection, key: str) -> bytes | None:
    rows = db.rows("SELECT sealed FROM logins WHERE key = ?", key)
    return rows[0]["sealed"] if rows else None


def _take(db: Connection, key: str, claim: str, gateway: str) -> bool:
    # One of our own is left over, since our tasks take turns before they come here.
    # A command is no replica, so its claim is good for a few seconds by its age alone.
    changed = db.execute(
        """INSERT INTO logins VALUES (?, NULL, ?, ?, now()) ON CONFLICT (key) DO UPDATE
        SET claim = excluded.claim, claimed_by = excluded.claimed_by, claimed_at = now()
        WHERE logins.claim IS NULL OR logins.claimed_by = excluded.claimed_by OR (
            logins.claimed_at < now() - INTERVAL '5 seconds'
            AND logins.claimed_by NOT IN (SELECT id FROM living)
        )""",
        *(key, claim, gateway),
    )
    return changed > 0


def _write(db: Connection, key: str, claim: str, sealed: bytes | None) -> bool:
    query = "UPDATE logins SET sealed = ? WHERE key = ? AND claim = ?"
    return db.execute(query, sealed, key, claim) > 0


def _release(db: Connection, key: str, claim: str, unwritten: bytes | None) -> None:
    db.execute(
        "UPDATE logins SET sealed = coalesce(?, sealed), claim = NULL WHERE key = ? AND claim = ?",
        *(unwritten, key, claim),
    )
