"""A running gateway, ours or a rival, and its client."""

import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.clients import Client, HttpClient, StdioClient, text_of
from benchmarks.processes import wait_for
from benchmarks.routes import MODERN_HTTP, STDIO, Route, Setup, environment
from tests.support.peers import free_port


class Gateway:
    """Start one inside `scratch()`, which ends it. Calls go to the first of its servers."""

    def __init__(
        self, route: Route, servers: dict, scratch: Path, timeout: float | None = None
    ) -> None:
        self.route, self._first = route, next(iter(servers))
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self._port = None if route.front == STDIO else free_port()
        command = [*map(str, route.command(Setup(servers, self.folder, self._port, timeout)))]
        if not Path(command[0]).exists():
            raise SystemExit(f"{command[0]} is missing. Run `make peers` and benchmarks/install.")
        with open(self.folder / "output", "wb") as output:
            self.process = subprocess.Popen(
                command,
                bufsize=1 << 16,
                cwd=self.folder,
                env=environment(self.folder),
                stdin=subprocess.PIPE,
                stdout=output if self._port else subprocess.PIPE,
                stderr=output,
                start_new_session=True,
            )
        self.usage = psutil.Process(self.process.pid)

    def wait_ready(self, tools: int = 1) -> None:
        """Until it lists `echo`, and at least so many tools."""

        def is_listed() -> bool:
            names = self.client.list_tools()
            return self.tool("echo") in names and len(names) >= tools

        try:
            self.client = self.connect()
            wait_for(is_listed, pause=0.05)
        except ConnectionError as error:
            output = (self.folder / "output").read_text(errors="replace")[-1000:]
            error.add_note(f"{self.route} ended its output with {output!r}")
            raise

    def connect(self, server: str | None = None) -> Client:
        if not self._port:
            return StdioClient(self.process)
        wait_for(self._is_listening)
        token = (self.folder / "ours/owner-token").read_text() if self.route.is_ours else ""
        path = self.route.path.format(server=server or self._first)
        is_modern = self.route.front == MODERN_HTTP
        return HttpClient(self._port, path, is_modern=is_modern, token=token.strip())

    def tool(self, name: str, server: str | None = None) -> str:
        return self.route.naming.format(server=server or self._first, tool=name)

    def start_call(self, name: str, **arguments: object) -> int:
        return self.client.start_call(self.tool(name), **arguments)

    def call(self, name: str, **arguments: object) -> dict:
        response = self.client.response_to(self.start_call(name, **arguments))
        if response.get("status") in (400, 404):  # The session is gone, so a client opens another.
            self.client = self.connect()
            response = self.client.response_to(self.start_call(name, **arguments))
        return response

    def echoes(self) -> bool:
        return "alive" in (text_of(self.call("echo", text="alive")) or "")

    def wait_recovered(self) -> None:
        """The pauses grow fast, since a breaker would hold hasty calls against the gateway."""
        pause = 0.1
        while not self.echoes():
            time.sleep(pause)
            pause = min(4 * pause, 2)

    def cpu_seconds(self) -> float:
        return sum(self.usage.cpu_times()[:2])

    def _is_listening(self) -> bool:
        if self.process.poll() is not None:
            raise ConnectionError("the gateway ended")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
