"""An HTTP API on which a POST is a write. It prints its port, and ends with its stdin."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._answer(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with open(given["path"], "a") as ledger:
            ledger.write(f"{given['line']}\n")
        self._answer(given)

    def _answer(self, given):
        time.sleep(float(given["seconds"]))
        line = given["line"].encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: %d\r\n\r\n"
        self.wfile.write(head % len(line) + line)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
