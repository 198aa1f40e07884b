"""An HTTP server that notes each request, and answers as the test says."""

import json
from urllib.parse import urlsplit

import h11
import trio

from tests.support.peers import serve_on_loopback


class ApiServer:
    def __init__(self):
        self.requests = []
        # By path: (status, headers, body), "drop" to hang up, "hang", or an event to wait for.
        self.answers = {}

    async def start(self, nursery):
        self.url = f"http://127.0.0.1:{await serve_on_loopback(nursery, self._serve)}"
        return self

    @property
    def last(self):
        return self.requests[-1]

    async def _serve(self, stream):
        connection, body = h11.Connection(h11.SERVER), b""
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                if not (data := await stream.receive_some()):
                    return
                connection.receive_data(data)
            elif isinstance(event, h11.Request):
                request = event
            else:
                body += event.data
        headers = {name.decode(): value.decode() for name, value in request.headers}
        target = request.target.decode()
        self.requests.append((f"{request.method.decode()} {target}", headers, body))
        usual = 200, {"content-type": "application/json"}, json.dumps({"ok": True}).encode()
        answer = self.answers.get(urlsplit(target).path, usual)
        if isinstance(answer, trio.Event):
            await answer.wait()
            answer = usual
        if answer == "hang":
            await trio.sleep_forever()
        if answer != "drop":
            status, fields, content = answer
            fields = {**fields, "content-length": len(content), "connection": "close"}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            await stream.send_all(f"HTTP/1.1 {status} X\r\n{head}\r\n".encode() + content)
