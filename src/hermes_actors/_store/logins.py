"""The files that hold logins, one to a server.

They are kept out of the database, so that no token is near the call records, and so that a refresh
never waits behind the journal. The lock is the kernel's: a holder that is killed frees it at once.
"""

import hashlib
import json
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from .._home import make_private_folder, try_lock
from .database import StoreError

_VERSION = 1
# Longer than a living holder can need.
_LOCK_SECONDS = 60
_LOCK_POLL_SECONDS = 0.02


class LoginFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, home: Path, name: str, url: str) -> "LoginFile":
        """The URL is part of the key, so a token cannot follow an entry to another address."""
        return cls(home / "logins" / f"{_stem(name)}-{_digest(url)}.json")

    @classmethod
    def all_of(cls, home: Path, name: str) -> list["LoginFile"]:
        return [cls(path) for path in sorted((home / "logins").glob(f"{_stem(name)}-*.json"))]

    @property
    def adoptions(self) -> "LoginFile":
        """What has been taken over under this name. It outlasts a logout and an edit of the URL."""
        return LoginFile(self.path.with_name(f"{self.path.name.rpartition('-')[0]}.adopted"))

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Exclude every other writer, in this process or another."""
        with self._explaining():
            make_private_folder(self.path.parent)
            descriptor = os.open(self.path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            deadline = trio.current_time() + _LOCK_SECONDS
            with self._explaining():
                while not try_lock(descriptor):
                    if trio.current_time() > deadline:
                        raise StoreError(f"{self.path} is locked by a process that is stuck")
                    await trio.sleep(_LOCK_POLL_SECONDS)
            yield
        finally:
            os.close(descriptor)

    async def read(self) -> dict[str, Any]:
        """A file that is missing or damaged reads as empty."""
        with self._explaining():
            try:
                content = json.loads(await trio.Path(self.path).read_bytes())
            except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
                return {}
        version = content.pop("version", None) if isinstance(content, dict) else None
        if isinstance(version, int) and version > _VERSION:
            raise StoreError(f"{self.path} was written by a newer hermes-actors; upgrade this one")
        return content if version == _VERSION else {}

    async def write(self, content: dict[str, Any]) -> None:
        """Hold the lock for this. A reader, or a kill, sees the old content or the new."""
        with self._explaining():
            await trio.to_thread.run_sync(self._replace, {"version": _VERSION, **content})

    def delete(self) -> None:
        with self._explaining():
            for path in (self.path, self.path.with_suffix(".new")):
                path.unlink(missing_ok=True)

    def _replace(self, content: dict[str, Any]) -> None:
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(content, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
        folder = os.open(self.path.parent, os.O_RDONLY)
        with suppress(OSError):  # Some file systems cannot sync a folder.
            os.fsync(folder)
        os.close(folder)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"{self.path} cannot be used: {error.strerror}") from None


def _stem(name: str) -> str:
    return f"{re.sub('[^A-Za-z0-9_]', '_', name)[:40]}-{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
