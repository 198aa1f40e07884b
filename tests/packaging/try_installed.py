"""Run by `check`, under the installed package's Python, in a folder that has calc.js."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import hermes_actors

PROGRAM = Path(sys.executable).with_name("hermes-actors")
CONFIG = "gateway: {tools: [{name: calc, type: local, entry: calc.js}]}"
PATIENCE_SECONDS = 60
WEB = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(*arguments):
    command = [PROGRAM, *arguments]
    return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)


@contextmanager
def running_gateway():
    command = [PROGRAM, "run", "--config", "gateway.yaml", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as gateway:
        try:
            assert gateway.stdout.readline().startswith(b"Listening on ")
            yield
        finally:
            gateway.terminate()
            gateway.communicate(timeout=PATIENCE_SECONDS)
    assert gateway.returncode == 0


def fetch(url, body=None, token=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"authorization": f"Bearer {token}"} if token else {}
    with WEB.open(urllib.request.Request(url, data, headers), timeout=PATIENCE_SECONDS) as response:
        return response.read().decode()


def fetch_page(address):
    """Follow what the page and its scripts load, and return the names."""
    waiting, seen = [""], set()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            text = fetch(urljoin(address, name))
            waiting += re.findall(r'(?:src=|href=|from )"(?:\./)?([\w-]+\.\w+)"', text)
    return seen - {""}


def try_console():
    link = urlsplit(json.loads(run("console", "--json"))["url"])
    address, ticket = f"http://127.0.0.1:{link.port}/", link.fragment.removeprefix("enter=")
    files = fetch_page(address)
    assert {"main.js", "api.js", "style.css", "icon.svg"} <= files, files
    token = json.loads(fetch(f"{address}api/enter", {"ticket": ticket}))["token"]
    tools = json.loads(fetch(f"{address}api/tools", {}, token))["tools"]
    assert [tool["key"] for tool in tools] == ["calc.calc_mean"], tools
    print(f"the console serves its page and {len(files)} files, and its link lets the owner in")


def main():
    package = Path(hermes_actors.__file__).parent
    assert package.is_relative_to(sys.prefix), package
    assert (package / "py.typed").exists()
    for name in [name for name in os.environ if name.startswith("HERMES_")]:
        del os.environ[name]
    os.environ["HERMES_ACTORS_HOME"] = str(Path("home").absolute())

    assert "none left running" in run("demo")
    print("demo runs")
    Path("gateway.yaml").write_text(CONFIG)
    with running_gateway():
        result = json.loads(run("call", "calc_mean", '{"numbers": [1, 2]}', "--json"))
        assert result["structuredContent"] == {"mean": 1.5}, result
        print("a Node plugin answers")
        try_console()


if __name__ == "__main__":
    main()
