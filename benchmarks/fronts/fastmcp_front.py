"""FastMCP as a gateway, in its own environment. The argument is a file of settings.

Each server is mounted by itself and kept alive: the one-line form starts servers for every call.
"""

import json
import sys
from pathlib import Path

import uvloop
from fastmcp import FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import ProxyClient

settings = json.loads(Path(sys.argv[1]).read_text())
gateway = FastMCP("gateway")
for name, (program, *arguments) in settings["servers"].items():
    transport = StdioTransport(program, arguments, keep_alive=True)
    limits = dict.fromkeys(["timeout", "init_timeout"], settings["timeout"])
    gateway.mount(create_proxy(ProxyClient(transport, mode="legacy", **limits)), namespace=name)

if port := settings["port"]:
    quiet = {"log_level": "warning", "uvicorn_config": {"access_log": False}}
    uvloop.run(gateway.run_http_async(host="127.0.0.1", port=port, json_response=True, **quiet))
else:
    uvloop.run(gateway.run_stdio_async())
