"""Stands in for Grafana on PORT. Each list has one item, which tells what was asked for."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        item = {"uid": "one", **dict.fromkeys(["title", "name", "text"], self.path)}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({} if "settings" in self.path else [item]).encode())


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
