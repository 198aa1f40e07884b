"""A faulty server on the network: its options there, and its process."""

import json
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import attrs
import trio
from attrs.validators import deep_mapping, gt, in_, instance_of, matches_re, optional

Transport = Literal["http", "sse", "websocket"]
Expired = Literal["404", "400_text", "400_json", "200_error"]

_HOST = "127.0.0.1"
_PATHS = {"http": "/mcp", "sse": "/sse", "websocket": "/ws"}
_ONE_LINE = matches_re(r"[^\r\n]*")
_HTTP_ONLY = ("json_replies", "stateless", "get_stream", "requests_on_get_stream", "resumable")
_TRANSPORTS_OF: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_HTTP_ONLY, ("http",)),
    "session_idle": ("http", "sse"),
    "expired": ("http", "sse"),
    "sse_endpoint": ("sse",),
}


def _file(path: str | os.PathLike[str] | None) -> Path | None:
    if path is not None and not os.path.isfile(path):
        raise FileNotFoundError(f"no certificate or key at {os.fspath(path)!r}")
    return None if path is None else Path(path).absolute()


def _certificate_and_key(
    paths: Sequence[str | os.PathLike[str]] | None,
) -> tuple[Path, Path] | None:
    if paths is None:
        return None
    if isinstance(paths, list | tuple) and len(paths) == 2:
        certificate, key = map(_file, paths)
        if certificate and key:
            return certificate, key
    raise TypeError(f"'tls' must be the paths (certificate, key) (got {paths!r})")


@attrs.frozen(kw_only=True)
class Listening:
    """The arguments of `FaultyServer.listening`, which docs/testing.md describes."""

    transport: Transport = attrs.field(validator=in_(get_args(Transport)))

    json_replies: bool = False
    stateless: bool = False
    get_stream: bool = True
    requests_on_get_stream: bool = False
    resumable: bool = False
    session_idle: float | None = attrs.field(default=None, validator=optional(gt(0)))
    expired: Expired = attrs.field(default="404", validator=in_(get_args(Expired)))
    sse_endpoint: str = attrs.field(default="/messages?session={session}", validator=_ONE_LINE)

    require_headers: dict[str, str] = attrs.field(
        factory=dict, converter=dict, validator=deep_mapping(instance_of(str), instance_of(str))
    )
    tls: tuple[Path, Path] | None = attrs.field(default=None, converter=_certificate_and_key)
    client_ca: Path | None = attrs.field(default=None, converter=_file)
    web_page: bool = False
    redirect_to: str | None = attrs.field(default=None, validator=optional(_ONE_LINE))

    def __attrs_post_init__(self) -> None:
        fields = attrs.fields_dict(Listening)
        for name, transports in _TRANSPORTS_OF.items():
            if self.transport not in transports and getattr(self, name) != fields[name].default:
                raise ValueError(f"{name} is for {' and '.join(transports)}, not {self.transport}")
        if self.client_ca is not None and self.tls is None:
            raise ValueError("client_ca needs tls=(certificate, key)")
        for name in "requests_on_get_stream", "resumable":
            if getattr(self, name) and (self.stateless or not self.get_stream):
                raise ValueError(f"{name} needs the GET stream of a server with sessions")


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
