"""A server whose write leaves a line, so that a test can count how often it has run."""

from collections import Counter

from attrs import frozen

from hermes_actors.testing import FaultyServer
from tests.support.client import failure_of

KEY, REPLAY = "hermes-actors/idempotency-key", "hermes-actors/replay"


@frozen
class Mail:
    path: object
    server: FaultyServer

    def servers(self, **keys):
        return {"mail": self.server.entry(keeps_state=False, **keys)}

    def arguments(self, line="hello", seconds=0):
        return {"path": str(self.path), "line": line, "seconds": seconds}

    def params(self, line="hello", seconds=0, key=None):
        meta = {"_meta": {KEY: key}} if key else {}
        return {"name": "mail.write", "arguments": self.arguments(line, seconds), **meta}

    def hold(self):
        """No write is answered until `release`."""
        self.server.hold_while.touch()

    def release(self):
        self.server.hold_while.unlink(missing_ok=True)

    def runs(self):
        return Counter(self.path.read_text().splitlines() if self.path.exists() else ())

    async def send(self, client, *args, **options):
        return await client.request("tools/call", **self.params(*args, **options))

    async def begin(self, client, *args, **options):
        """Return the id of a write once it has run. Its answer is still to come."""
        request_id = await client.start(
            "tools/call", progress=True, **self.params(*args, **options)
        )
        await client.wait_for(lambda: client.progress(request_id))
        return request_id


def code_of(result):
    return failure_of(result)["code"] if result.get("isError") else "ok"
