"""Logins in files, for the gateways of one home.

They are kept out of SQLite, so that no token is near the call records, and so that a refresh
never waits behind the journal. The lock is the kernel's: a holder that is killed frees it at once.
"""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from .._home import draft_of, replace_file
from .._platform.locks import open_lock, try_lock
from .engines.connection import StoreError
from .logins import LOCK_SECONDS, Login, Logins

_LOCK_POLL_SECONDS = 0.02
_RETRIES, _RETRY_SECONDS = 20, 0.5


class LoginFiles(Logins):
    def __init__(self, home: Path) -> None:
        self._folder = home / "logins"

    def at(self, key: str) -> Login:
        return LoginFile(self, self._folder / key)

    async def keys(self) -> list[str]:
        paths = await trio.Path(self._folder).glob("*")
        return [path.name for path in paths if path.suffix in (".json", ".adopted")]


class LoginFile(Login):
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
