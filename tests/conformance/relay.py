"""The suite's client command. It hands its scenario to the test, which plays it in its process.

A gateway takes seconds to import, and the suite starts fifty clients at once.
"""

import json
import os
import socket
import sys

port, url = sys.argv[1:]
with socket.create_connection(("127.0.0.1", int(port))) as test:
    orders = {key: value for key, value in os.environ.items() if key.startswith("MCP_CONF")}
    test.sendall(json.dumps([url, orders]).encode())
    test.shutdown(socket.SHUT_WR)
    sys.exit(test.makefile().read() or 0)
