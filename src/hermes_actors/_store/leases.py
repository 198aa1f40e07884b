"""Which gateways in a home are alive.

Each holds a lock on a file of its own. The kernel drops it when the process ends, however that
happens, and never before: a gateway that is suspended or busy is not taken for dead.
"""

import fcntl
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import asdict, field, frozen

from .._home import make_private_folder


@frozen(kw_only=True)
class Lease:
    id: str = field(factory=lambda: secrets.token_hex(4))
    pid: int = field(factory=os.getpid)
    started_at: float = field(factory=time.time)
    config: str | None = None
    # The URL of a shared store. With no `config`, the configuration comes from there too.
    store: str | None = field(default=None, repr=False)


class Leases:
    def __init__(self, home: Path) -> None:
        self._folder = home / "run"

    def socket_path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.sock"

    def link_path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.link"

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[None]:
        """Raises `OSError` if the home cannot be written."""
        self.living()  # To clear away the dead.
        descriptor, draft = tempfile.mkstemp(dir=make_private_folder(self._folder))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps({"version": 1, **asdict(lease)}).encode())
            os.rename(draft, self._path(lease.id))  # Only now, or it would look dead for a moment.
            yield
        finally:
            with suppress(OSError):
                os.unlink(draft)
            self._clear(lease.id)
            os.close(descriptor)

    def is_alive(self, gateway: str) -> bool:
        try:
            with self._path(gateway).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError:
            return True
        self._clear(gateway)
        return False

    def living(self) -> list[Lease]:
        """Oldest first."""
        leases = []
        for path in self._folder.glob("*.lease"):
            with suppress(OSError, ValueError, KeyError):
                if self.is_alive(path.stem):
                    saved = json.loads(path.read_bytes())
                    leases.append(Lease(**{key: saved[key] for key in asdict(Lease())}))
        return sorted(leases, key=lambda lease: lease.started_at)

    def _path(self, gateway: str) -> Path:
        return self._folder / f"{gateway}.lease"

    def _clear(self, gateway: str) -> None:
        for path in (self.socket_path(gateway), self.link_path(gateway), self._path(gateway)):
            with suppress(OSError):
                path.unlink()
