"""A faulty server's process on the network."""

import json
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio

from ._listening import Listening

_HOST = "127.0.0.1"
_PATHS = {"http": "/mcp", "sse": "/sse", "websocket": "/ws"}


class RemoteServer:
    """A faulty server that listens on 127.0.0.1. `FaultyServer.listening` makes one."""

    def __init__(self, command: list[str], options: Listening, port: int) -> None:
        path = _PATHS[options.transport]
        scheme = ("ws" if options.transport == "websocket" else "http") + "s" * bool(options.tls)
        self.port = port
        self.url = f"{scheme}://{_HOST}:{port}{path}"
        orders = {"options": attrs.asdict(options), "port": port, "path": path}
        self._command = [*command, f"--listen={json.dumps(orders, default=os.fspath)}"]
        self._transport = options.transport
        self._process: trio.Process | None = None

    @property
    def pid(self) -> int:
        """The process of the latest start, which may have ended."""
        assert self._process is not None
        return self._process.pid

    def entry(self, **more_keys: Any) -> dict[str, Any]:
        """A server entry for a configuration: the `url`, and for SSE the `transport`."""
        transport = {"transport": "sse"} if self._transport == "sse" else {}
        return {"url": self.url, **transport, **more_keys}

    async def start(self) -> None:
        """Start again on the same port, and wait until it takes connections.

        Raises `RuntimeError` if the server still runs, or cannot listen.
        """
        if self._process is not None:
            # One that has just crashed closes its sockets a moment before it can be reaped.
            with trio.move_on_after(1):
                await self._process.wait()
            if self._process.returncode is None:
                raise RuntimeError(f"the server at {self.url} still runs: kill() it first")
            await self.kill()
        # The server exits when its stdin ends, so it cannot outlive this process.
        self._process = await trio.lowlevel.open_process(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdout is not None
        report = bytes(await self._process.stdout.receive_some()).decode().strip()
        if report != "listening":
            await self.kill()
            raise RuntimeError(f"cannot listen at {self.url}: {report or 'the server exited'}")

    async def kill(self) -> None:
        """Send SIGKILL, and wait until the port refuses connections. It may be gone already."""
        if (process := self._process) is None:
            return
        process.kill()
        # Reaps the process even when cancelled. SIGKILL bounds the wait.
        with trio.CancelScope(shield=True):
            await process.wait()
            for pipe in process.stdin, process.stdout:
                assert pipe is not None
                await pipe.aclose()


@asynccontextmanager
async def open_remote(command: list[str], options: Listening) -> AsyncIterator[RemoteServer]:
    # Bound but not listening: it keeps the port ours, and refusing, while the server is down.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind((_HOST, 0))
        remote = RemoteServer(command, options, reservation.getsockname()[1])
        try:
            await remote.start()
            yield remote
        finally:
            await remote.kill()
