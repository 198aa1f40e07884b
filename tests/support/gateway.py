"""The gateway as users run it: a process of its own."""

import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import trio

from . import forking
from .client import Client

ANONYMOUS = {"local": {"anonymous": True}}
PROGRAM = [sys.executable, "-m", "hermes_actors"]


def write_config(folder, servers=None, **gateway):
    path = folder / "gateway.json"
    path.write_text(json.dumps({"mcp_servers": servers or {}, "gateway": gateway}, default=str))
    return path


@asynccontextmanager
async def _open_process(arguments, **options):
    arguments = [*map(str, arguments)]
    if forking.servers and forking.servers.can_start(arguments, options):
        process = await forking.servers.start(arguments, **options)
    else:
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = await trio.lowlevel.open_process([*PROGRAM, *arguments], **pipes | options)
    try:
        yield process
    finally:
        process.kill()
        with trio.CancelScope(shield=True), suppress(trio.BrokenResourceError):
            await process.wait()
            for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
                await pipe.aclose()


async def run_command(*arguments, stdin=b"", **options):
    """Run `hermes-actors` to its end. Its output comes back as text."""

    async def read(name):
        chunks = [chunk async for chunk in getattr(process, name)]
        setattr(done, name, b"".join(chunks).decode())

    done = subprocess.CompletedProcess(arguments, None)
    if not isinstance(stdin, bytes):
        options["stdin"] = stdin
    async with _open_process(arguments, **options) as process, trio.open_nursery() as nursery:
        nursery.start_soon(read, "stdout")
        nursery.start_soon(read, "stderr")
        if process.stdin:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(stdin)
            await process.stdin.aclose()
        done.returncode = await process.wait()
    return done


async def report(*arguments):
    """What a command that must succeed prints with --json."""
    done = await run_command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class RunningGateway:
    def __init__(self, process, nursery):
        self.process = process
        self.pid = process.pid
        self.stderr = ""
        self._nursery = nursery
        self._said = trio.Event()
        self._silent = False
        nursery.start_soon(self._read_text, process.stderr)

    async def wait_stderr(self, pattern):
        while not (match := re.search(pattern, self.stderr)):
            assert not self._silent, f"it ended without saying {pattern!r}:\n{self.stderr}"
            await self._said.wait()
        return match

    def stdio_client(self, **options):
        """Start reading stdout. Anything there but JSON lines fails the test."""
        lock = trio.Lock()

        async def send(message):
            line = message if isinstance(message, bytes) else json.dumps(message).encode()
            async with lock:
                await self.process.stdin.send_all(line + b"\n")

        client = Client(send, self._nursery, **options)
        self._nursery.start_soon(self._read_stdout, client)
        return client

    async def _read_stdout(self, client):
        unfinished = bytearray()
        async for chunk in self.process.stdout:
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    client.receive(json.loads(line))
        client.end(f"the gateway closed its stdout. Its stderr:\n{self.stderr}")

    async def wait_listening(self, *, beside_stdio=False):
        """Set and return `url`. What it prints on stdout is added to `stderr`."""
        if not beside_stdio:
            self._nursery.start_soon(self._read_text, self.process.stdout)
        self.url = (await self.wait_stderr(r"Listening on (\S+) "))[1]
        self.port = int(re.search(r":(\d+)/", self.url)[1])
        return self.url

    async def _read_text(self, pipe):
        async for chunk in pipe:
            self.stderr += chunk.decode(errors="replace")
            self._said.set()
            self._said = trio.Event()
        self._silent = True
        self._said.set()


def open_run(config, *flags, **options):
    return open_program("run", "--config", config, *flags, **options)


@asynccontextmanager
async def open_program(*arguments, **options):
    """Run `hermes-actors` for the length of the block. A traceback fails the test."""
    async with _open_process(arguments, **options) as process, trio.open_nursery() as nursery:
        gateway = RunningGateway(process, nursery)
        yield gateway
        process.terminate()
        await process.wait()
        nursery.cancel_scope.cancel()
    assert "Traceback" not in gateway.stderr, gateway.stderr


@asynccontextmanager
async def open_stdio_gateway(config, *flags, **client_options):
    """Yield the gateway, and a client that has shaken hands with it."""
    async with open_run(config, "--stdio", *flags) as gateway:
        client = gateway.stdio_client(**client_options)
        await client.shake_hands()
        yield gateway, client


@asynccontextmanager
async def open_web_gateway(folder, servers, **settings):
    """Yield a gateway that listens on a free port, by default for clients with no token."""
    config = write_config(folder, servers, **{"agents": ANONYMOUS, **settings})
    async with open_run(config, "--listen", "127.0.0.1:0") as gateway:
        await gateway.wait_listening()
        yield gateway
