"""The port that a gateway opens for its console alone. The next gateway opens the same one.

So a forwarded port goes on working. The home has a file for each configuration that names it.
"""

import hashlib
import socket
from contextlib import suppress

import trio

from ..._gateway.core import Core
from ..._home import replace_file


def open_own_port(core: Core) -> trio.SocketListener:
    """A home that cannot be written costs only the memory of the port."""
    name = hashlib.sha256(ascii(core.store.lease.config).encode()).hexdigest()[:16]
    path = core.home / "consoles" / name
    try:
        bound = socket.create_server(("127.0.0.1", int(path.read_text())))
    except (OSError, ValueError, OverflowError):
        bound = socket.create_server(("127.0.0.1", 0))
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(path, str(bound.getsockname()[1]).encode())
    return trio.SocketListener(trio.socket.from_stdlib_socket(bound))
