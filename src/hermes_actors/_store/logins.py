"""Where logins are kept, one to a server and URL: the interface, and the files of a home.

Files keep logins out of SQLite, so that no token is near the call records, and so that a refresh
never waits behind the journal. Their lock is the kernel's, so a holder that is killed frees it.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from typing import Any

import trio

from .._home import draft_of, replace_file
from .._platform.locks import open_lock, try_lock
from .engines.connection import NewerSchema, StoreError

# How long a token endpoint has. The answer to a refresh may hold the only refresh token there is,
# so this outlasts the 60 s or 100 s after which the proxies in front of a provider give up.
TOKEN_SECONDS = 120
# How long we wait for a login's lock, which is longer than a living holder can need it.
LOCK_SECONDS = TOKEN_SECONDS + 30

_VERSION = 1
_LOCK_POLL_SECONDS = 0.02
_RETRIES, _RETRY_SECONDS = 20, 0.5


class UnreadableLogin(StoreError):
    """The login is stored, but this process lacks the key that decrypts it."""


class Login(ABC):
    """One stored login. Its methods raise `StoreError`. Hold the lock to write or delete it."""

    def __init__(self, logins: "Logins", key: str) -> None:
        self.key = key
        self._logins = logins

    @property
    def adoptions(self) -> "Login":
        """The note of which logins were adopted for this server. It outlasts logouts and edits."""
        return self._logins.at(f"{self.key.rpartition('-')[0]}.adopted")

    @abstractmethod
    def locked(self) -> AbstractAsyncContextManager[None]:
        """Exclude every other writer, in this process or another."""

    @abstractmethod
    async def read(self) -> dict[str, Any]:
        """One that is missing or damaged reads as empty."""

    @abstractmethod
    async def write(self, content: dict[str, Any], *, is_irreplaceable: bool = False) -> None:
        """A reader, or a kill, sees the old content or the new.

        If it `is_irreplaceable`, a store that is away is waited for.
        """

    @abstractmethod
    async def delete(self) -> None: ...

    def _versioned(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"version": _VERSION, **content}

    def _parse(self, data: bytes) -> dict[str, Any]:
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            return {}
        version = content.pop("version", None) if isinstance(content, dict) else None
        if isinstance(version, int) and version > _VERSION:
            raise NewerSchema(f"the login {self.key}")
        return content if version == _VERSION else {}


class Logins(ABC):
    """A place that keeps logins, each under a key."""

    @abstractmethod
    def at(self, key: str) -> Login: ...

    @abstractmethod
    async def keys(self) -> list[str]: ...

    def of(self, name: str, url: str) -> Login:
        """The URL is part of the key, so a token cannot follow an entry to another address."""
        return self.at(f"{_stem(name)}-{_digest(url)}.json")

    async def all_of(self, name: str) -> list[Login]:
        keys = sorted(await self.keys())
        return [self.at(key) for key in keys if key.startswith(f"{_stem(name)}-")]


def _stem(name: str) -> str:
    return f"{re.sub('[^A-Za-z0-9_]', '_', name)[:40]}-{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class LoginFiles(Logins):
    """The logins of the gateways in one home."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "logins"

    def at(self, key: str) -> Login:
        return LoginFile(self, self._folder / key)

    async def keys(self) -> list[str]:
        paths = await trio.Path(self._folder).glob("*")
        return [path.name for path in paths if path.suffix in (".json", ".adopted")]


class LoginFile(Login):
    """A login as a JSON file, with a lock file beside it."""

    def __init__(self, logins: LoginFiles, path: Path) -> None:
        super().__init__(logins, path.name)
        self._path = path

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        with ExitStack() as stack:
            with self._explaining():
                descriptor = stack.enter_context(open_lock(self._path.with_suffix(".lock")))
                deadline = trio.current_time() + LOCK_SECONDS
                while not try_lock(descriptor):
                    if trio.current_time() > deadline:
                        raise StoreError(f"{self._path} is locked by a process that is stuck")
                    await trio.sleep(_LOCK_POLL_SECONDS)
            yield

    async def read(self) -> dict[str, Any]:
        with self._explaining(), suppress(FileNotFoundError, NotADirectoryError):
            return self._parse(await trio.Path(self._path).read_bytes())
        return {}

    async def write(self, content: dict[str, Any], *, is_irreplaceable: bool = False) -> None:
        for _ in range(_RETRIES if is_irreplaceable else 0):
            with suppress(StoreError):
                return await self.write(content)
            await trio.sleep(_RETRY_SECONDS)
        with self._explaining():
            data = json.dumps(self._versioned(content), indent=2).encode()
            return await trio.to_thread.run_sync(replace_file, self._path, data)

    async def delete(self) -> None:
        with self._explaining():
            for path in (self._path, draft_of(self._path)):
                await trio.Path(path).unlink(missing_ok=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"{self._path} cannot be used: {error.strerror}") from None
