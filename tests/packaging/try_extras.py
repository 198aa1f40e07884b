"""Run by `check --matrix`, with the installed extras as arguments, beside a copy of postgres.py.

The feature of each of those must work, and that of each other extra must say what to install.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import trio

from hermes_actors import CallError, load_config, open_gateway

PROGRAM = Path(sys.executable).with_name("hermes-actors")
PATIENCE_SECONDS = 120
MODEL = "Xenova/all-MiniLM-L6-v2"


def forecast() -> str:
    """Tells tomorrow's weather in a city"""
    return "sunny"


def open_for(agent, **settings):
    config = load_config({"gateway": {"tools": [], "agents": {"ann": agent}, **settings}})
    return open_gateway(config, tools=[forecast])


async def run(*arguments, **variables):
    options = {"capture_stdout": True, "capture_stderr": True, "check": False}
    done = await trio.run_process([PROGRAM, *arguments], env=os.environ | variables, **options)
    assert b"Traceback" not in done.stderr, done.stderr
    return done


async def try_scripts(is_installed):
    async with open_for({"scripts": True}) as gateway:
        try:
            code = {"code": "(await call('forecast', {})).upper()"}
            answer = (await gateway.call("run_script", code, agent="ann")).text
        except CallError as error:
            answer = str(error)
    assert ("SUNNY" if is_installed else "hermes-actors[scripts]") in answer, answer


async def try_search(is_installed):
    async with open_for({"discovery": "search"}, search=MODEL) as gateway:

        async def finds(query):
            result = await gateway.call("search_tools", {"query": query}, agent="ann")
            return bool(result.structured["tools"])

        assert await finds("weather")
        [actor] = [it for it in gateway.statistics().children if it.name == "search"]
        while not (await finds("will it rain") or actor.last_error):
            await trio.sleep(0.1)
            [actor] = [it for it in gateway.statistics().children if it.name == "search"]
    error = actor.last_error
    assert error is None if is_installed else "hermes-actors[search]" in error, error


async def try_postgres(is_installed):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    Path("pushed.yaml").write_text("gateway: {tools: []}")  # noqa: ASYNC240

    def push(url):
        store = {"HERMES_ACTORS_STORE": url, "HERMES_ACTORS_STORE_KEY": "0123456789abcdef" * 4}
        return run("config", "push", "pushed.yaml", **store)

    if is_installed:
        from postgres import open_postgres, sql

        with open_postgres(port, fsync="off") as server:
            done = await push(url := server.new_database())
            assert sql(url, "SELECT version FROM configs") == [(1,)], done
    else:
        done = await push(f"postgresql://127.0.0.1:{port}/absent")
        assert done.returncode != 0
        assert b"hermes-actors[postgres]" in done.stderr, done


async def try_otel(is_installed):
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.end_headers()

    posts = []
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "absent"}}
    Path("traced.yaml").write_text("gateway: {tools: []}")  # noqa: ASYNC240
    command = [PROGRAM, "run", "--stdio", "--config", "traced.yaml"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.05], daemon=True).start()
        env = os.environ | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"
        }
        gateway = await trio.lowlevel.open_process(command, env=env, **pipes)
        await gateway.stdin.send_all(json.dumps(call).encode() + b"\n")
        await gateway.stdout.receive_some()
        await gateway.stdin.aclose()
        said = b"".join([chunk async for chunk in gateway.stderr])
        assert await gateway.wait() == 0, said
        collector.shutdown()
    assert (b"tools/call" in b"".join(posts)) is is_installed, (posts, said)
    assert (b"hermes-actors[otel]" in said) is not is_installed, said


async def main():
    for name in list(os.environ):
        if name.startswith(("HERMES_", "OTEL_")):
            del os.environ[name]
    trials = {
        "otel": try_otel,
        "postgres": try_postgres,
        "scripts": try_scripts,
        "search": try_search,
    }
    for extra, trial in trials.items():
        with tempfile.TemporaryDirectory() as home, trio.fail_after(PATIENCE_SECONDS):
            os.environ["HERMES_ACTORS_HOME"] = home
            await trial(extra in sys.argv)
    print(*(f"{it} {'works' if it in sys.argv else 'is asked for'}" for it in trials), sep=", ")


if __name__ == "__main__":
    trio.run(main)
