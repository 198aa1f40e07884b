"""Replicas, each a process with a home of its own, and the documented HAProxy in front of them."""

import json
import os
import re
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import trio

from tests.support.gateway import ANONYMOUS, open_program, run_command, write_config
from tests.support.outside import require
from tests.support.peers import ROOT, free_port, serving
from tests.support.web import open_http

# What comes through the balancer is never anonymous.
TOKEN = "the-token-of-the-balancers-clients"


async def push(url, folder, servers, *, status=0, **settings):
    agents = ANONYMOUS | {"remote": {"token": TOKEN}}
    usual = {"agents": agents, "limits": {"shutdown_notice_ms": 0}}
    config = write_config(folder, servers, **usual | settings)
    done = await run_command("config", "push", config, "--store", url, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@asynccontextmanager
async def open_replicas(url, folder, count, **variables):
    """They start together. `variables` are given to the first alone."""
    async with AsyncExitStack() as stack:
        replicas = []
        for number in range(count):
            env = os.environ | {"HERMES_ACTORS_HOME": str(folder / f"home-{number}")}
            env |= variables if number == 0 else {}
            command = ["run", "--store", url, "--listen", "127.0.0.1:0"]
            replicas.append(await stack.enter_async_context(open_program(*command, env=env)))
            replicas[-1].env = env
        for replica in replicas:
            await replica.wait_listening()
            replica.id = await wait_ready(replica)
        yield replicas


async def wait_ready(gateway):
    """Return the id of the replica that answers."""
    async with open_http() as http:
        response = await eventually(
            lambda: http.get(gateway.url.replace("/mcp", "/readyz")), lambda it: it.is_success
        )
    return response.headers["hermes-actors-replica"]


async def eventually(look, is_so=bool):
    with trio.fail_after(40):
        while not is_so(seen := await look()):  # noqa: ASYNC110
            await trio.sleep(0.05)
    return seen


@asynccontextmanager
async def open_balancer(folder, replicas, port=None):
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "HAProxy is not installed")
    ports = [port := port or free_port(), *(replica.port for replica in replicas)]
    documented = (ROOT / "docs/haproxy.cfg").read_text()
    text = re.sub(r":890(\d)", lambda it: f":{ports[int(it[1]) % len(ports)]}", documented)
    lines = text.splitlines(keepends=True)
    (config := folder / "haproxy.cfg").write_text("".join(lines[: len(lines) - 3 + len(replicas)]))
    async with serving([program, "-db", "-n", "500", "-f", str(config)], port):
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/mcp", port=port)
