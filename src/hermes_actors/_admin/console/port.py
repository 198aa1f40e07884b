"""The port that a gateway opens for its console alone, and the name by which links lead there.

The next gateway opens the same port, so one that is forwarded goes on working. The home has a file
for each configuration that names it.

The name is new with each gateway. Another program may have had the port in between, and a browser
keeps what that has left at an origin, such as a service worker, which could read a link.
"""

import errno
import hashlib
import secrets
import socket
import sys
from contextlib import ExitStack, suppress

import trio

from ..._gateway.core import Core
from ..._home import replace_file

# Safari leaves a name under `localhost` to DNS, which may not know it.
_HAS_NAME = sys.platform != "darwin"


class OwnPort:
    """A home that cannot be written costs only the memory of the port."""

    def __init__(self, core: Core) -> None:
        name = hashlib.sha256(ascii(core.store.lease.config).encode()).hexdigest()[:16]
        path = core.home / "consoles" / name
        try:
            sockets = _bind(int(path.read_text()))
        except (OSError, ValueError, OverflowError):
            sockets = _bind(0)
        number = sockets[0].getsockname()[1]
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(path, str(number).encode())
        host = f"{secrets.token_hex(8)}.localhost" if _HAS_NAME else "127.0.0.1"
        self.url = f"http://{host}:{number}"
        self.listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(it)) for it in sockets]

    def close(self) -> None:
        for listener in self.listeners:
            listener.socket.close()


def _bind(number: int) -> list[socket.socket]:
    """A browser looks for the name at both loopback addresses, so neither may be another's."""
    with ExitStack() as on_failure:
        first = on_failure.enter_context(socket.create_server(("127.0.0.1", number)))
        try:
            others = [socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6)]
        except OSError as error:
            if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # There is no IPv6.
                others = []
            elif error.errno == errno.EADDRINUSE and number == 0:
                return _bind(0)
            else:
                raise
        on_failure.pop_all()
    return [first, *others]
