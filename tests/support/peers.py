"""The real programs that `make peers` installs. Asking for a missing one skips the test."""

import atexit
import itertools
import json
import os
import shutil
import socket
import subprocess
import sysconfig
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from .outside import require

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".peers"
DEVTOOLS_ENV = {"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"}


def _installed(path, what):
    require((PEERS / path).exists(), f"{what} is not installed: run `make peers`")
    return str(PEERS / path)


def node():
    return _installed("bin/node", "Node 22 or newer")


def _npm_program(package):
    path = f"npm/node_modules/@modelcontextprotocol/{package}/dist/index.js"
    on_loopback = ["--require", str(ROOT / "tests/peers/loopback.cjs")]
    return [node(), *on_loopback, _installed(path, f"@modelcontextprotocol/{package}")]


def filesystem_server(*folders):
    return [*_npm_program("server-filesystem"), *map(str, folders)]


def memory_server():
    """Give it MEMORY_FILE_PATH, or it keeps its graph among the installed packages."""
    return _npm_program("server-memory")


def everything_server(mode="stdio"):
    """The other modes take PORT. Never call its gzip tool, which fetches a public URL."""
    return [*_npm_program("server-everything"), mode]


def time_server():
    return [_installed("python/bin/mcp-server-time", "mcp-server-time")]


def git_server():
    require(shutil.which("git"), "git is not installed")
    return [_installed("servers/bin/mcp-server-git", "mcp-server-git")]


def sqlite_server(database):
    program = _installed("sqlite/bin/mcp-server-sqlite", "mcp-server-sqlite")
    return [program, "--db-path", str(database)]


def stateful_server(database):
    python = _installed("servers/bin/python", "FastMCP")
    return [python, str(ROOT / "tests/peers/stateful.py"), str(database)]


def _agents_program(path):
    return [node(), _installed(f"agents/node_modules/{path}", "/".join(path.split("/")[:2]))]


def chromium():
    """It calls home, so run it in `namespace`."""
    require(program := shutil.which("chromium"), "Chromium is not installed")
    return program


def playwright_server():
    """Its browser calls home, so run it in `namespace`."""
    flags = ["--headless", "--isolated", "--no-sandbox", "--executable-path", chromium()]
    return [*_agents_program("@playwright/mcp/cli.js"), *flags]


def _more_program(name):
    return [node(), _installed(f"more/node_modules/.bin/{name}", name)]


def thinking_server():
    return _more_program("mcp-server-sequential-thinking")


def basic_app_server():
    return [*_more_program("mcp-server-basic-vanillajs"), "--stdio"]


def monitor_app_server():
    """An MCP App with a tool that only its page may call."""
    return [*_more_program("mcp-system-monitor-server"), "--stdio"]


def devtools_server():
    """Give it DEVTOOLS_ENV. Its browser calls home, so run it in `namespace`."""
    flags = ["--headless", "--isolated", "--chrome-arg=--no-sandbox", "--no-usage-statistics"]
    return [*_more_program("chrome-devtools-mcp"), *flags, "--executable-path", chromium()]


def grafana_server():
    """Give it GRAFANA_URL."""
    return [_installed("grafana/bin/mcp-grafana", "mcp-grafana"), "--usage-stats=disabled"]


def claude_code():
    """It calls home, so run it in `namespace`."""
    return _agents_program("@anthropic-ai/claude-code/cli-wrapper.cjs")


def codex():
    """It calls home, so run it in `namespace`."""
    return _agents_program("@openai/codex/bin/codex.js")


def bubblewrap():
    require(shutil.which("bwrap"), "bubblewrap is not installed")


def namespace(home):
    """The words to put before a command, so that it has no network but a loopback of its own.

    It gets none of our variables, can write only in `home`, and leaves no process behind.
    """
    bubblewrap()
    words = [
        *("bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--clearenv"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
        *("--tmpfs", "/tmp", "--tmpfs", "/run"),
        *("--ro-bind", ROOT, ROOT, "--bind", home, home, "--chdir", ROOT),
        *("--setenv", "HOME", home, "--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin"),
    ]
    trial = subprocess.run([*words, "true"], capture_output=True, text=True)
    require(trial.returncode == 0, f"A network namespace cannot be had: {trial.stderr.strip()}")
    return [*map(str, words)]


def container_image():
    image = "localhost/hermes-actors-test"
    is_there = shutil.which("podman") and not subprocess.call(["podman", "image", "exists", image])
    require(is_there, "Podman or its test image is not installed: install it, and run `make peers`")
    return image


def fastapi_shop(port):
    return [
        _installed("python/bin/python", "FastAPI"),
        str(ROOT / "tests/peers/shop.py"),
        str(port),
    ]


def hermes(program="hermes"):
    """The real Hermes's command, or with "python" its interpreter."""
    return _installed(f"hermes/bin/{program}", "hermes-agent")


def frameworks_python():
    """It has three agent frameworks, and then what our own has. Run it in `namespace`."""
    python = _installed("frameworks/bin/python", "The agent frameworks")
    [theirs] = PEERS.glob("frameworks/lib/*/site-packages")
    folders = [theirs, ROOT / "src", sysconfig.get_path("purelib")]
    return ["env", f"PYTHONPATH={os.pathsep.join(map(str, folders))}", python]


def promtool():
    return _installed("bin/promtool", "promtool")


def oauth_servers():
    """oidc-provider, and an MCP server that it protects. See peers/oauth.mjs."""
    _installed("npm/node_modules/oidc-provider", "oidc-provider")
    return [node(), str(ROOT / "tests/peers/oauth.mjs")]


def identity_provider():
    """oidc-provider, for people to sign in at. See peers/issuer.mjs."""
    return [*oauth_servers()[:1], str(ROOT / "tests/peers/issuer.mjs")]


def nginx(folder, text):
    """`text` goes in its `http` block. The rest only keeps it in its folder, and in one process."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    require(program, "nginx is not installed")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    http = "access_log off;" + "".join(f"{kind}_temp_path {kind};" for kind in kinds) + text
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {http} }}")
    return [program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]


def axe_core():
    return Path(_installed("page/node_modules/axe-core/axe.min.js", "axe-core")).read_text()


def conformance_suite():
    return _npm_program("conformance")


def conformance_fixture(port):
    """Serves http://127.0.0.1:PORT/mcp."""
    program = _installed("python/bin/mcp-everything-server", "The conformance fixture")
    return [program, "--port", str(port)]


async def serve_on_loopback(nursery, handler):
    """Hand each connection to `handler`, and return the port."""
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, handler, listeners)
    return listeners[0].socket.getsockname()[1]


def _own_ports():
    """Yield ports that the system gives to no one unasked, from a block that this process holds.

    A port from the system's own range could be given out again before a test has come to use it.
    """
    for first in range(20_000, 32_000, 200):
        with suppress(OSError), socket.create_server(("127.0.0.1", first)):
            yield from itertools.cycle(range(first + 1, first + 200))


atexit.register((_PORTS := _own_ports()).close)


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no block of ports is free")


@asynccontextmanager
async def serving(command, port):
    """Run a server for the length of the block, which begins when it listens on `port`."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    process = await trio.lowlevel.open_process(
        command, env=os.environ | {"PORT": str(port)}, **quiet
    )
    try:
        while True:
            assert process.poll() is None, f"{command} ended before it listened"
            try:
                await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
                break
            except OSError:
                await trio.sleep(0.05)
        yield process
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


def entry(command, **more_keys):
    """A configuration's server entry for one of the commands above."""
    return {"command": command[0], "args": command[1:], **more_keys}


def typescript_client(sdk):
    """The driver of an official client, "v1" or "v2". Add a server's command or URL."""
    _installed("npm/installed", "The TypeScript SDK")
    return [node(), str(ROOT / "tests/peers/client.mjs"), sdk]


async def run_typescript_client(sdk, target, steps, *, env=None, headers=None):
    """Run steps against a command (a list) or a URL. client.mjs describes steps and report."""
    command = typescript_client(sdk)
    for name, value in (headers or {}).items():
        command += ["--header", f"{name}: {value}"]
    command += [target] if isinstance(target, str) else target
    finished = await trio.run_process(
        command, stdin=json.dumps(steps).encode(), capture_stdout=True, env=os.environ | (env or {})
    )
    return json.loads(finished.stdout)


def call_step(tool, /, **arguments):
    return {"method": "callTool", "params": {"name": tool, "arguments": arguments}}
