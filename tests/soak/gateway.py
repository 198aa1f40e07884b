"""The gateway under test, from outside: its process, its configuration and its sockets."""

import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from hermes_actors._platform.sockets import short_path
from tests.support.client import Client
from tests.support.gateway import ANONYMOUS
from tests.support.peers import ROOT

from .launcher import CONFIG, ORDERS
from .lines import each_message, line_sender
from .processes import running
from .records import JOURNAL

PROGRAMS = Path(__file__).with_name("programs")
AGENT_TOKEN = "token-of-the-attached-agent"
SESSION_IDLE_SECONDS = 6


class Gateway:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / CONFIG
        self.log = folder / "stderr.log"
        self.editing = trio.Lock()
        self.sources = []
        self.settings = {
            "host": "127.0.0.1",
            "port": 0,
            "agents": ANONYMOUS | {"agent": {"token": AGENT_TOKEN, "can_provide": True}},
            "resources": {"pen": "tools.py:open_pen"},
            # Or the sessions of the clients that we drop would stay for half an hour.
            "limits": {"session_idle_ms": SESSION_IDLE_SECONDS * 1000},
            "journal": JOURNAL,
            # Other calls keep their 300 s, so that no timeout can hide one that hangs.
            "policies": [
                {"match": "*", "breaker": {"cooldown_ms": 200}},
                {"match": "*.echo", "timeout_ms": 200, "retry": {"max_retries": 0}},
            ],
        }
        self.env = environment(folder)
        shutil.copytree(PROGRAMS, folder)

    def write_config(self, text=None):
        listed = [source for source in self.sources if source.entry and not source.is_removed]
        entries = [{"name": source.name, **source.entry} for source in listed]
        servers = [entry for entry in entries if "type" not in entry]
        tools = [entry for entry in entries if "type" in entry]
        whole = {"mcp_servers": servers, "gateway": self.settings | {"tools": tools}}
        (draft := self.folder / "draft").write_text(text or json.dumps(whole, default=str))
        draft.replace(self.config)

    @asynccontextmanager
    async def running(self):
        self.write_config()
        command = [sys.executable, "-P", "-m", "tests.soak.launcher"]
        with self.log.open("wb") as log:
            async with running(command, cwd=self.folder, env=self.env, stderr=log) as program:
                self.process = program.process
                async with line_client(self.process.stdio) as self.stdio:
                    await self.stdio.shake_hands()
                    async with await self._dial_orders() as stream, line_client(stream) as orders:
                        self.orders = orders
                        addresses = await orders.request("addresses")
                        self.port, self.control = addresses["port"], Path(addresses["control"])
                        self.url = f"http://127.0.0.1:{self.port}/mcp"
                        yield

    def last_words(self):
        return self.log.read_text()[-3000:] if self.log.exists() else ""

    async def _dial_orders(self):
        while True:
            assert self.process.returncode is None, "the gateway ended as it started"
            try:
                return await dial(self.folder / ORDERS)
            except OSError:
                await trio.sleep(0.05)


def environment(folder):
    """For a gateway whose homes are in this folder, and which reaches nothing beyond loopback."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("HERMES_") and not name.lower().endswith("_proxy")
    }
    return env | {
        "HERMES_ACTORS_HOME": str(folder / "home"),
        "HERMES_ACTORS_OSV_URL": "off",
        "HERMES_HOME": str(folder / "hermes"),
        "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(ROOT)])),
    }


async def dial(path):
    with short_path(path) as address:
        return await trio.open_unix_socket(address)


@asynccontextmanager
async def line_client(stream, **options):
    async def read():
        async for message in each_message(stream):
            client.receive(message)
        client.end("the gateway hung up")

    async with trio.open_nursery() as nursery:
        client = Client(line_sender(stream), nursery, **options)
        nursery.start_soon(read)
        yield client
        nursery.cancel_scope.cancel()
