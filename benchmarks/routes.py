"""The ways to reach a server: directly, through us, and through each rival at its best."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers"
RIVALS = PEERS / "rivals"
OUR_NAME = "hermes-actors"
OUR_COMMAND = str(Path(sys.executable).with_name(OUR_NAME))
ECHO_SERVER = [sys.executable, "-I", "-S", str(HERE / "echo_server.py")]


@dataclass(frozen=True)
class Setup:
    servers: dict[str, list[str]]
    folder: Path
    port: int | None
    timeout: float | None
    """Seconds for a call and for a server's start, in a gateway that has such settings."""

    def file(self, content: object) -> Path:
        (path := self.folder / "config.json").write_text(json.dumps(content))
        return path

    def entries(self) -> dict[str, dict]:
        keys = ["timeout", "connect_timeout"] if self.timeout else []
        return {
            name: {"command": program, "args": arguments} | dict.fromkeys(keys, self.timeout)
            for name, (program, *arguments) in self.servers.items()
        }

    def only_server(self) -> list[str]:
        (command,) = self.servers.values()
        return command


def ours(setup: Setup) -> list:
    front = ["--listen", f"127.0.0.1:{setup.port}"] if setup.port else ["--stdio"]
    return [OUR_COMMAND, "run", *front, "--config", setup.file({"mcp_servers": setup.entries()})]


def ours_for_writes(setup: Setup) -> list:
    servers = {name: it | {"idempotent": False} for name, it in setup.entries().items()}
    return [OUR_COMMAND, "run", "--stdio", "--config", setup.file({"mcp_servers": servers})]


def ours_on_asyncio(setup: Setup) -> list:
    config = setup.file({"mcp_servers": setup.entries()})
    return [sys.executable, HERE / "fronts/asyncio_front.py", config]


def fastmcp(setup: Setup) -> list:
    settings = setup.file({"servers": setup.servers, "port": setup.port, "timeout": setup.timeout})
    return [RIVALS / "fastmcp/bin/python", HERE / "fronts/fastmcp_front.py", settings]


def hermes(setup: Setup) -> list:
    settings = setup.file(setup.entries())
    return [PEERS / "hermes/bin/python", HERE / "fronts/hermes_front.py", settings]


def mcp_proxy(setup: Setup) -> list:
    settings = setup.file({"mcpServers": setup.entries()})
    options = ["--host", "127.0.0.1", "--port", setup.port, "--log-level", "WARNING"]
    return [RIVALS / "mcp-proxy/bin/mcp-proxy", *options, "--named-server-config", settings]


def supergateway(setup: Setup) -> list:
    # It has no option for the host.
    node = [PEERS / "bin/node", "--require", HERE.parent / "tests/peers/loopback.cjs"]
    script = RIVALS / "supergateway/node_modules/supergateway/dist/index.js"
    options = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    server = f"exec {shlex.join(setup.only_server())}"
    return [*node, script, *options, "--port", setup.port, "--stdio", server]


def mcp_hangar(setup: Setup) -> list:
    servers = {name: {"mode": "subprocess", "command": it} for name, it in setup.servers.items()}
    caller = {"id": "bench", "tenant_id": "bench", "roles": ["viewer"]}
    settings = {
        "mcp_servers": servers,
        "tool_access": {"mode": "front_door"},
        "rate_limit": {"rps": 1000, "burst": 1000},
        "auth": {"stdio": {"principal": caller}},
    }
    return [RIVALS / "mcp-hangar/bin/mcp-hangar", "serve", "--config", setup.file(settings)]


@dataclass(frozen=True)
class Route:
    gateway: str
    front: str
    command: Callable[[Setup], list]
    naming: str = "{tool}"
    path: str = "/mcp"
    takes_many_servers: bool = True

    def __str__(self) -> str:
        return f"{self.gateway}, {self.front}"

    @property
    def is_ours(self) -> bool:
        return self.gateway.startswith(OUR_NAME)


STDIO, HTTP, MODERN_HTTP = "stdio", "HTTP 2025-11-25", "HTTP 2026-07-28"

DIRECT = Route("No gateway", STDIO, Setup.only_server, takes_many_servers=False)
OURS = {
    front: Route(OUR_NAME, front, ours, "mcp__{server}__{tool}")
    for front in (STDIO, HTTP, MODERN_HTTP)
}
WRITES = Route(f"{OUR_NAME}, writes", STDIO, ours_for_writes, "mcp__{server}__{tool}")
AIO = Route(f"{OUR_NAME}.aio", STDIO, ours_on_asyncio, "mcp__{server}__{tool}")
FASTMCP = {front: Route("FastMCP", front, fastmcp, "{server}_{tool}") for front in OURS}
HERMES = Route("Hermes", STDIO, hermes, "mcp__{server}__{tool}")
MCP_PROXY = Route("mcp-proxy", HTTP, mcp_proxy, path="/servers/{server}/mcp")
SUPERGATEWAY = Route("supergateway", HTTP, supergateway, takes_many_servers=False)
MCP_HANGAR = Route("mcp-hangar", STDIO, mcp_hangar)


def environment(folder: Path) -> dict[str, str]:
    """Nothing of the user's is read or written, and nothing calls home."""
    return {
        "PATH": "/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "HERMES_ACTORS_HOME": str(folder / "ours"),
        "HERMES_HOME": str(folder / "hermes"),
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_SHOW_SERVER_BANNER": "false",
        "FASTMCP_TELEMETRY_MODE": "off",
        "FASTMCP_LOG_LEVEL": "WARNING",
        "MCP_TRACING_ENABLED": "false",
        "NODE_ENV": "production",
    }
