"""The socket on which `connect` links reach a shared gateway. Only the owner can open it.

A link sends one line that names its agent, and gets one back. After that it is MCP, as on stdio.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Never

import trio

from .._config.live import Principal
from .._errors import ConfigError
from .._in_flight import InFlight
from .._platform.pipes import Stdio, read_line, write_all
from .._protocol.codec import as_object, decode, encode
from ..actors import Context
from .backend import Backend
from .stdio import serve_pipes
from .unix import serve_unix

_GREETING_SECONDS = 10
_ADVICE = "If the file was just edited, run `hermes-actors reload`."


class LinkFront:
    def __init__(self, backend: Backend, find_principal: Callable[[str | None], Principal]) -> None:
        self.links = InFlight()
        self.arrivals = 0
        self._backend = backend
        self._find_principal = find_principal

    async def run(self, ctx: Context[Never], path: Path) -> None:
        await serve_unix(ctx, path, self._serve)

    async def _serve(self, connection: trio.socket.SocketType) -> None:
        self.arrivals += 1
        with self.links:
            if (principal := await self._greet(connection.fileno())) is not None:
                pipes = Stdio(connection.fileno(), connection.fileno())
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(serve_pipes, self._backend, principal, pipes)
                    await pipes.ended.wait()
                    nursery.cancel_scope.cancel()

    async def _greet(self, descriptor: int) -> Principal | None:
        with trio.move_on_after(_GREETING_SECONDS), suppress(ValueError):
            agent = as_object(decode(await read_line(descriptor))).get("agent")
            try:
                principal = self._find_principal(None if agent is None else str(agent))
            except ConfigError as error:
                await write_all(descriptor, encode({"error": f"{error} {_ADVICE}"}) + b"\n")
            else:
                await write_all(descriptor, b"{}\n")
                return principal
        return None
