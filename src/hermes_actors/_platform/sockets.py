"""Sockets, by the standard library alone, so that a command need not import Trio."""

import fcntl
import os
import select
import socket
import struct
import sys
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._home import draft_of

# Linux's NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST and LOOPBACK_IFINDEX.
_SOCK_DIAG, _BY_FAMILY, _REQUEST, _LOOPBACK = 4, 20, 1, 1


def has_unacknowledged_bytes(descriptor: int) -> bool | None:
    """Whether some of what was written has yet to reach the TCP peer. `None` off Linux."""
    with suppress(OSError):
        return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
    return None


def account_at(peer: tuple[str, int], own: tuple[str, int]) -> int | None:
    """The uid that has opened a TCP connection to us on loopback. Only Linux tells."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET6 if ":" in peer[0] else socket.AF_INET
    ends = struct.pack(
        "!HH16s16s", peer[1], own[1], *(socket.inet_pton(family, it[0]) for it in (peer, own))
    )
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        # This is the request of sock_diag(7) for one socket, in any state and with no cookie.
        query = struct.pack("=BBxxi36sIq", family, socket.IPPROTO_TCP, -1, ends, _LOOPBACK, -1)
        kernel.send(struct.pack("=IHH8x", 16 + len(query), _BY_FAMILY, _REQUEST) + query)
        kind, account = struct.unpack_from("=4xH74xI", kernel.recv(4096))
        return int(account) if kind == _BY_FAMILY else None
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
