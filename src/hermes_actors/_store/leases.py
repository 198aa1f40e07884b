"""Which gateways in a home are alive.

Each holds a lock on a file of its own. The kernel drops it when the process ends, however that
happens, and never before: a gateway that is suspended or busy is not taken for dead.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._platform.locks import holders_of_deleted, holding_file, is_held
from .._version import __version__


class Lease:
    """What a gateway says of itself, so that commands can find it."""

    # It is no attrs class, since a `connect` link reads leases with the standard library alone.
    def __init__(self, *, config: str | None = None, store: str | None = None) -> None:
        self.id = os.urandom(4).hex()
        self.pid = os.getpid()
        self.started_at = time.time()
        self.config = config
        # The URL of a shared store. With no `config`, the configuration comes from there too.
        self.store = store
        self.release = __version__


class Leases:
    """The folder `run` of a home, with each gateway's lease and sockets."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "run"

    def socket_path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.sock"

    def link_path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.link"

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[None]:
        """Raises `OSError` if the home cannot be written."""
        self.living()  # This clears away the dead.
        content = json.dumps({"version": 1, **vars(lease)}).encode()
        with holding_file(self._path(lease.id), content):
            try:
                yield
            finally:
                self._clear(lease.id)

    def is_alive(self, gateway: str) -> bool:
        """The files of one that is found dead are removed."""
        try:
            if is_held(self._path(gateway)):
                return True
        except FileNotFoundError:
            return False
        self._clear(gateway)
        return False

    def living(self) -> list[Lease]:
        """Return the leases of the living, oldest first, and remove the files of the dead."""
        leases = []
        for path in self._folder.glob("*.lease"):
            with suppress(OSError, ValueError, KeyError):
                if self.is_alive(path.stem):
                    saved, lease = {"release": "0.1.0"} | json.loads(path.read_bytes()), Lease()
                    vars(lease).update({key: saved[key] for key in vars(lease)})
                    leases.append(lease)
        return sorted(leases, key=lambda lease: lease.started_at)

    def stranded(self) -> list[int]:
        """Return the pids of gateways that run on though their lease was deleted with the home."""
        return holders_of_deleted(self._folder.resolve(), ".lease")

    def _path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.lease"

    def _clear(self, gateway: str) -> None:
        for path in (self.socket_path(gateway), self.link_path(gateway), self._path(gateway)):
            with suppress(OSError):
                path.unlink()
