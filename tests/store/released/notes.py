"""The OAuth server of the released homes. It knows one client, and its tokens are dummies."""

import errno
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

# A login is filed under its server's URL, so the port can never change.
PORT = 18473
ORIGIN = f"http://127.0.0.1:{PORT}"
CLIENT, REFRESH_TOKEN = "dummy-client", "dummy-refresh-token"
FIRST_TOKEN, LATER_TOKEN = "dummy-access-token-1", "dummy-access-token-2"
DOCUMENTS = {
    "/.well-known/oauth-protected-resource/mcp": {
        "resource": f"{ORIGIN}/mcp",
        "authorization_servers": [ORIGIN],
    },
    "/.well-known/oauth-authorization-server": {
        "issuer": ORIGIN,
        "authorization_endpoint": f"{ORIGIN}/authorize",
        "token_endpoint": f"{ORIGIN}/token",
        "registration_endpoint": f"{ORIGIN}/register",
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    },
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "a private note"}]},
    "ping": {},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            answer = urlencode({"code": "dummy-code", "state": query["state"]})
            self.reply(302, {}, location=f"{query['redirect_uri']}?{answer}")
        else:
            self.reply(200 if url.path in DOCUMENTS else 405, DOCUMENTS.get(url.path, {}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/register":
            self.reply(201, json.loads(body) | {"client_id": CLIENT})
        elif self.path == "/token":
            self.issue(dict(parse_qsl(body)))
        elif self.headers["authorization"] != f"Bearer {self.server.good_token}":
            self.reply(401, {}, **{"www-authenticate": "Bearer"})
        else:
            self.answer(json.loads(body))

    def issue(self, form):
        is_first = form["grant_type"] == "authorization_code"
        if form["client_id"] == CLIENT and (is_first or form["refresh_token"] == REFRESH_TOKEN):
            tokens = {"access_token": FIRST_TOKEN if is_first else LATER_TOKEN}
            self.reply(200, tokens | {"token_type": "Bearer", "refresh_token": REFRESH_TOKEN})
        else:
            self.reply(400, {"error": "invalid_grant"})

    def answer(self, message):
        outcome = {"error": {"code": -32601, "message": "Method not found"}}
        if message["method"] in RESULTS:
            outcome = {"result": RESULTS[message["method"]]}
        if "id" in message:
            self.reply(200, {"jsonrpc": "2.0", "id": message["id"], **outcome})
        else:
            self.reply(202, None)

    def reply(self, status, content, **headers):
        body = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        headers |= {"content-type": "application/json", "content-length": len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def open_notes():
    """Tests that run side by side take turns at the port."""
    while True:
        try:
            server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            time.sleep(0.1)
    server.good_token = FIRST_TOKEN
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
