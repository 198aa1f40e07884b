"""The port that a gateway opens for its console alone. The next gateway opens the same one.

A file in the home, one for each configuration, names the port and the gateway that has it. It also
says until when a tab can be open there.
"""

import hashlib
import socket
import time
from contextlib import suppress
from typing import NamedTuple

import trio

from ..._gateway.core import Core
from ..._home import replace_file
from ..._platform.locks import locking_folder

_POLL_SECONDS = 1


class _Note(NamedTuple):
    port: int = 0
    gateway: str = ""
    wanted_until: float = 0


class OwnPort:
    """A home that cannot be written costs only the memory of the port."""

    def __init__(self, core: Core) -> None:
        name = hashlib.sha256(ascii(core.store.lease.config).encode()).hexdigest()[:16]
        self._path, self._store = core.home / "consoles" / name, core.store

    @property
    def may_have_tabs(self) -> bool:
        return time.time() < self._read().wanted_until

    async def wait_orphaned(self) -> bool:
        """Wait until no gateway has the port. Return whether a tab may still want it then."""
        while self.may_have_tabs and self._is_held(self._read()):  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS)
        return self.may_have_tabs

    def open(self) -> tuple[trio.SocketListener, int | None]:
        """Return a listener, and the former port if another program has taken that."""
        with suppress(OSError), locking_folder(self._path.parent):
            if not self._is_held(former := self._read()):
                port = (listener := _listen(former.port)).socket.getsockname()[1]
                self._write(former._replace(port=port, gateway=self._store.lease.id))
                return listener, None if former.port in (0, port) else former.port
        return _listen(0), None

    def keep_until(self, moment: float) -> None:
        if (note := self._read()).gateway == self._store.lease.id:
            self._write(note._replace(wanted_until=moment))

    def _is_held(self, note: _Note) -> bool:
        return bool(note.gateway) and self._store.leases.is_alive(note.gateway)

    def _read(self) -> _Note:
        with suppress(OSError, ValueError):
            port, gateway, wanted_until = self._path.read_text().split()
            return _Note(int(port), gateway, float(wanted_until))
        return _Note()

    def _write(self, note: _Note) -> None:
        with suppress(OSError):
            replace_file(self._path, " ".join(map(str, note)).encode())


def _listen(port: int) -> trio.SocketListener:
    """Take any port if this one cannot be had."""
    try:
        bound = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        bound = socket.create_server(("127.0.0.1", 0))
    return trio.SocketListener(trio.socket.from_stdlib_socket(bound))
