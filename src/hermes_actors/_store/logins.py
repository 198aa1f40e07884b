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

import trio
from attrs import frozen

from .._home import draft_of, replace_file
from .._platform.locks import open_lock, try_lock
from .._protocol.codec import Json, as_object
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


class Logins(ABC):
    """A place that keeps logins, each under a key. `Login` says what its operations promise."""

    def at(self, key: str) -> "Login":
        return Login(self, key)

    def of(self, name: str, url: str, holder: str | None = None) -> "Login":
        """The URL is part of the key, so a token cannot follow an entry to another address.

        A login with a `holder` is that agent's own.
        """
        own = "" if holder is None else f"@{_digest(holder)}"
        return self.at(f"{_stem(name)}{own}-{_digest(url)}.json")

    async def all_held_by(self, holder: str) -> list["Login"]:
        keys = sorted(await self.keys())
        return [
            self.at(key) for key in keys if f"@{_digest(holder)}-" in key and key.endswith(".json")
        ]

    async def all_of(self, name: str) -> list["Login"]:
        keys = sorted(await self.keys())
        return [self.at(key) for key in keys if key.startswith(f"{_stem(name)}-")]

    @abstractmethod
    async def keys(self) -> list[str]: ...

    @abstractmethod
    def locked(self, key: str) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    async def read(self, key: str) -> bytes: ...

    @abstractmethod
    async def write(self, key: str, content: Json, *, is_irreplaceable: bool) -> None: ...

    @abstractmethod
    async def delete(self, key: str) -> None: ...


@frozen
class Login:
    """One stored login. Its methods raise `StoreError`. Hold the lock to write or delete it."""

    _place: Logins
    key: str

    @property
    def adoptions(self) -> "Login":
        """The note of which logins were adopted for this server. It outlasts logouts and edits."""
        return self._place.at(f"{self.key.rpartition('-')[0]}.adopted")

    def locked(self) -> AbstractAsyncContextManager[None]:
        """Exclude every other writer, in this process or another."""
        return self._place.locked(self.key)

    async def read(self) -> Json:
        """A login that is missing or damaged reads as empty."""
        data = await self._place.read(self.key)
        try:
            content = as_object(json.loads(data))
        except (ValueError, RecursionError):
            return {}
        version = content.pop("version", None)
        if isinstance(version, int) and version > _VERSION:
            raise NewerSchema(f"the login {self.key}")
        return content if version == _VERSION else {}

    async def write(self, content: Json, *, is_irreplaceable: bool = False) -> None:
        """The write is atomic. If it `is_irreplaceable`, a store that is away is waited for."""
        versioned = {"version": _VERSION, **content}
        await self._place.write(self.key, versioned, is_irreplaceable=is_irreplaceable)

    async def delete(self) -> None:
        await self._place.delete(self.key)


def _stem(name: str) -> str:
    return f"{re.sub('[^A-Za-z0-9_]', '_', name)[:40]}-{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class LoginFiles(Logins):
    """The logins of the gateways in one home. Each is a JSON file, with a lock file beside it."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "logins"

    async def keys(self) -> list[str]:
        paths = await trio.Path(self._folder).glob("*")
        return [path.name for path in paths if path.suffix in (".json", ".adopted")]

    @asynccontextmanager
    async def locked(self, key: str) -> AsyncIterator[None]:
        with ExitStack() as stack:
            with self._using(key) as path:
                descriptor = stack.enter_context(open_lock(path.with_suffix(".lock")))
                deadline = trio.current_time() + LOCK_SECONDS
                while not try_lock(descriptor):
                    if trio.current_time() > deadline:
                        raise StoreError(f"{path} is locked by a process that is stuck")
                    await trio.sleep(_LOCK_POLL_SECONDS)
            yield

    async def read(self, key: str) -> bytes:
        with self._using(key) as path, suppress(FileNotFoundError, NotADirectoryError):
            return await trio.Path(path).read_bytes()
        return b""

    async def write(self, key: str, content: Json, *, is_irreplaceable: bool) -> None:
        for _ in range(_RETRIES if is_irreplaceable else 0):
            with suppress(StoreError):
                return await self.write(key, content, is_irreplaceable=False)
            await trio.sleep(_RETRY_SECONDS)
        with self._using(key) as path:
            data = json.dumps(content, indent=2).encode()
            return await trio.to_thread.run_sync(replace_file, path, data)

    async def delete(self, key: str) -> None:
        with self._using(key) as path:
            for each in (path, draft_of(path)):
                await trio.Path(each).unlink(missing_ok=True)

    @contextmanager
    def _using(self, key: str) -> Iterator[Path]:
        """Yield a login's path. An `OSError` in the block becomes a `StoreError` that names it."""
        try:
            yield (path := self._folder / key)
        except OSError as error:
            raise StoreError(f"{path} cannot be used: {error.strerror}") from None
