"""Encrypting logins for a database that others may read, with keys that it never sees.

A sealed value is a version byte, a 12-byte nonce and AES-256-GCM. The name of its row is
authenticated with it, so it cannot be moved to the row of another server or URL.
"""

import hmac
import os
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .engines.connection import NewerSchema, StoreError
from .logins import UnreadableLogin

_VERSION = 1
_NONCE_BYTES = 12


class Seal:
    """The first key seals, and any of them opens."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = [AESGCM(_derive(key, b"hermes-actors logins")) for key in keys]
        # They tell keys apart, and give none away.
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
