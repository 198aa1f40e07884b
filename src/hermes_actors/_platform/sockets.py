"""Sockets, by the standard library alone, so that a command need not import Trio."""

import fcntl
import os
import select
import socket
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._home import draft_of


def has_unacknowledged_bytes(descriptor: int) -> bool | None:
    """Whether some of what was written has yet to reach the TCP peer. `None` off Linux."""
    with suppress(OSError):
        return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
    return None


def listen_unix(path: Path) -> socket.socket:
    """Listen at `path`, for our own user alone. Raises `OSError`.

    An earlier socket is replaced in one step, since `connect` takes a missing path for our end.
    """
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    with ExitStack() as on_failure, short_path(draft) as address:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        draft.chmod(0o600)
        listener.listen()
        draft.rename(path)
        on_failure.pop_all()
    return listener


def connect_unix(path: Path, timeout: float | None) -> socket.socket:
    """Raises `OSError`. With a `timeout` of 0 this never blocks, but fails if the queue is full."""
    with ExitStack() as on_failure, short_path(path) as address:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(address)
        on_failure.pop_all()
    return connection


def is_readable(descriptor: int) -> bool:
    """Whether a socket has data or has closed. `select` would refuse a descriptor above 1023."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Yield a way to `path` that fits in a socket's address, which holds about 100 bytes."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    # `tempfile` would take 1 MB of a link's memory. Making a symlink never follows another.
    os.symlink(path.parent, shortcut := f"/tmp/hermes-actors-{os.urandom(8).hex()}")
    try:
        yield f"{shortcut}/{path.name}"
    finally:
        os.unlink(shortcut)


def notify_systemd(state: str) -> None:
    """Tell systemd of our state, if it has started us as a service of the type `notify`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            # A leading @ stands for Linux's abstract namespace.
            manager.sendto(state.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
