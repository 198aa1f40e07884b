"""Hermes's MCP client and tool registry behind the thinnest stdio front, in its own environment.

Hermes is an agent and has no such front. This one does what its agent loop would: it calls from
threads, interrupts a thread to cancel, and shuts the servers down at the end.
"""

import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.interrupt import set_interrupt
from tools.mcp_tool import register_mcp_servers, shutdown_mcp_servers
from tools.registry import registry

writing = threading.Lock()
thread_of_call = {}


def reply(request, result):
    line = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
    with writing:
        print(line, flush=True)


def call(request):
    thread_of_call[request["id"]] = threading.get_ident()
    text = registry.dispatch(request["params"]["name"], request["params"]["arguments"])
    del thread_of_call[request["id"]]
    set_interrupt(False)
    is_error = text.startswith('{"error"')
    reply(request, {"content": [{"type": "text", "text": text}], "isError": is_error})


def serve(threads):
    for request in map(json.loads, sys.stdin.buffer):
        match request["method"]:
            case "tools/call":
                threads.submit(call, request)
            case "initialize":
                reply(request, {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
            case "tools/list":
                names = registry.get_all_tool_names()
                reply(request, {"tools": [{"name": name} for name in names]})
            case "notifications/cancelled" if request["params"]["requestId"] in thread_of_call:
                set_interrupt(True, thread_of_call[request["params"]["requestId"]])


servers = json.loads(Path(sys.argv[1]).read_text())
# In the background, so that a slow server does not hold up the front.
threading.Thread(target=register_mcp_servers, args=[servers], daemon=True).start()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    serve(ThreadPoolExecutor(32))
finally:
    shutdown_mcp_servers()
    os._exit(0)  # Calls may still hold threads.
