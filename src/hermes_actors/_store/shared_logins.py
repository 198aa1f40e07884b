"""Logins in PostgreSQL, for all replicas, encrypted with keys that the database never sees.

The lock on a login is a claim in its row. A lock of the database's own would end with a restart,
and let a second replica spend a refresh token whose successor the first has yet to store. A claim
ends when it is given up, or when its replica is gone.
"""

import hmac
import json
import os
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import trio
from attrs import define
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .._protocol.codec import Json
from .engines.connection import Connection, NewerSchema, Row, StoreError
from .engines.database import Database
from .logins import LOCK_SECONDS, Logins, UnreadableLogin
from .tables import replicas

_POLL_SECONDS = 0.1
_RELEASE_SECONDS = 1
# These match the view `living`.
_GONE_SECONDS, _GAP_SECONDS = 5, 2
_VERSION = 1
_NONCE_BYTES = 12


class Seal:
    """Encrypts logins with the first key, and decrypts them with any.

    A sealed value is a version byte, a 12-byte nonce and AES-256-GCM. The name of its row is
    authenticated with it, so it cannot be moved to the row of another server or URL.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = [AESGCM(_derive(key, b"hermes-actors logins")) for key in keys]
        # A mark tells one key from another without revealing it.
        self.marks = [_derive(key, b"hermes-actors mark")[:8].hex() for key in keys]

    def require_a_key(self) -> None:
        if not self._ciphers:
            raise StoreError(
                "logins in a shared store are encrypted, and HERMES_ACTORS_STORE_KEY is not set. "
                "Give every replica the same one, made with `openssl rand -hex 32`"
            )

    def close(self, row: str, plain: bytes) -> bytes:
        self.require_a_key()
        nonce = os.urandom(_NONCE_BYTES)
        return bytes([_VERSION]) + nonce + self._ciphers[0].encrypt(nonce, plain, row.encode())

    def open(self, row: str, sealed: bytes) -> bytes:
        if sealed[:1] > bytes([_VERSION]):
            raise NewerSchema("the stored login")
        nonce, body = sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :]
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                return cipher.decrypt(nonce, body, row.encode())
        raise UnreadableLogin(
            "the stored login does not open with this HERMES_ACTORS_STORE_KEY. Use the key of the "
            "other replicas or, if that is lost, `logout` and log in again"
        )


def _derive(key: str, purpose: bytes) -> bytes:
    return hmac.digest(os.fsencode(key), purpose, "sha256")


@define(eq=False)
class _Claim:
    """This process's lock on one login, kept until the store has heard of its release."""

    id: str
    is_in_use: bool = True
    # What could not be written. It may hold the only refresh token there is.
    unwritten: bytes | None = None


class SharedLogins(Logins):
    """The rows of the table `logins`, and the claims that this process has on them."""

    def __init__(self, database: Database, gateway: str, keys: Sequence[str]) -> None:
        self.seal = Seal(keys)
        self._database, self._gateway = database, gateway
        self._claims: dict[str, _Claim] = {}

    @property
    def unwritten(self) -> list[str]:
        """The keys of the logins whose latest content has yet to reach the store."""
        return [key for key, claim in self._claims.items() if claim.unwritten]

    async def keys(self) -> list[str]:
        return [row["key"] for row in await self._database.run(_stored)]

    @asynccontextmanager
    async def locked(self, key: str) -> AsyncIterator[None]:
        claim = _Claim(secrets.token_hex(8))
        self.seal.require_a_key()
        try:
            theirs = await self._database.run(replicas.key_marks)
            if theirs and self.seal.marks[0] not in theirs:
                raise StoreError(
                    "HERMES_ACTORS_STORE_KEY is not that of the replicas, so no login was changed"
                )
            await self._wait_for(key, claim)
            yield
        finally:
            claim.is_in_use = False
            with trio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(StoreError):
                await self.settle()

    async def read(self, key: str) -> bytes:
        self.seal.require_a_key()
        claim = self._claims.get(key)
        sealed = (claim and claim.unwritten) or await self._database.run(_read, key)
        return self.seal.open(key, sealed) if sealed else b""

    async def write(self, key: str, content: Json, *, is_irreplaceable: bool) -> None:
        sealed, claim = self.seal.close(key, json.dumps(content).encode()), self._claims[key]
        try:
            await self._database.run(_write, key, claim.id, sealed)
        except StoreError:
            if not is_irreplaceable:
                raise
            claim.unwritten = sealed

    async def delete(self, key: str) -> None:
        await self._database.run(_write, key, self._claims[key].id, None)

    async def reseal(self) -> None:
        """Put every login under the first key, so that the others can be dropped."""
        if len(self.seal.marks) > 1:
            await self._database.run(_reseal, self.seal)

    async def settle(self) -> None:
        """Finish what an outage of the store has left undone."""
        for key, claim in list(self._claims.items()):
            if not claim.is_in_use:
                await self._database.run(_release, key, claim.id, claim.unwritten)
                if self._claims.get(key) is claim:
                    del self._claims[key]

    async def _wait_for(self, key: str, claim: _Claim) -> None:
        """Take the claim. With no replica left to notice a dead holder, we watch it ourselves."""
        began = watched_since = looked_at = trio.current_time()
        while not await self._try(key, claim, looked_at > watched_since + _GONE_SECONDS):
            await trio.sleep(_POLL_SECONDS)
            before, looked_at = looked_at, trio.current_time()
            if looked_at > before + _GAP_SECONDS:
                watched_since = looked_at
            if looked_at > began + LOCK_SECONDS:
                raise StoreError(
                    f"other replicas have kept the login locked for {LOCK_SECONDS} s. Its provider "
                    "may not be answering, or one of them may be frozen"
                )

    async def _try(self, key: str, claim: _Claim, has_watched: bool) -> bool:
        await self.settle()
        # The claim is noted before it is made, since an attempt that fails may have taken effect.
        if self._claims.setdefault(key, claim) is not claim:
            return False
        return await self._database.run(_take, key, claim.id, self._gateway, has_watched)


def _stored(db: Connection) -> list[Row]:
    return db.rows("SELECT key, sealed FROM logins WHERE sealed IS NOT NULL")


def _read(db: Connection, key: str) -> bytes | None:
    rows = db.rows("SELECT sealed FROM logins WHERE key = ?", key)
    return rows[0]["sealed"] if rows else None


def _take(db: Connection, key: str, claim: str, gateway: str, has_watched: bool) -> bool:
    # A claim of our own is a stale one, since our tasks take turns before they come here.
    # A command is no replica, so its claim is good for a few seconds by its age alone.
    changed = db.execute(
        """INSERT INTO logins VALUES (?, NULL, ?, ?, now()) ON CONFLICT (key) DO UPDATE
        SET claim = excluded.claim, claimed_by = excluded.claimed_by, claimed_at = now()
        WHERE logins.claim IS NULL OR logins.claimed_by = excluded.claimed_by OR (
            logins.claimed_at < now() - INTERVAL '5 seconds'
            AND logins.claimed_by NOT IN (
                SELECT id FROM living JOIN replicas USING (id)
                WHERE is_present OR NOT ? OR seen_at > now() - INTERVAL '5 seconds'
                OR EXISTS (SELECT 1 FROM replicas WHERE id = excluded.claimed_by)
            )
        )""",
        *(key, claim, gateway, has_watched),
    )
    return changed > 0


def _write(db: Connection, key: str, claim: str, sealed: bytes | None) -> None:
    query = "UPDATE logins SET sealed = ? WHERE key = ? AND claim = ?"
    if not db.execute(query, sealed, key, claim):
        raise StoreError("another replica took the login over while this one was cut off")


def _release(db: Connection, key: str, claim: str, unwritten: bytes | None) -> None:
    db.execute(
        "UPDATE logins SET sealed = coalesce(?, sealed), claim = NULL WHERE key = ? AND claim = ?",
        *(unwritten, key, claim),
    )


def _reseal(db: Connection, seal: Seal) -> None:
    for row in _stored(db):
        with suppress(UnreadableLogin):
            fresh = seal.close(row["key"], seal.open(row["key"], row["sealed"]))
            query = "UPDATE logins SET sealed = ? WHERE key = ? AND sealed = ?"
            db.execute(query, fresh, row["key"], row["sealed"])
