"""One agent that takes all it can of every limit at once, on bare sockets."""

import itertools
import json
from collections import Counter
from contextlib import suppress

import trio

from tests.support.client import MODERN
from tests.teams.people import ENVELOPE

AGES = 100_000
_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, EOFError)


def request(token, method, params, *, is_modern=True):
    headers = {
        "host": "localhost",
        "content-type": "application/json",
        "accept": "application/json",
    }
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    if is_modern:
        params = params | {"_meta": ENVELOPE}
        headers |= {"mcp-protocol-version": MODERN, "mcp-method": method}
        headers |= {"mcp-name": params["name"]} if "name" in params else {}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    lines = (f"{name}: {it}\r\n" for name, it in (headers | {"content-length": len(body)}).items())
    return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def tool_call(token, name, **arguments):
    return request(token, "tools/call", {"name": name, "arguments": arguments})


async def exchange(stream, data):
    """Return the whole answer."""
    await stream.send_all(data)
    answer = b""
    while not _is_whole(answer):
        if not (chunk := await stream.receive_some()):
            raise EOFError
        answer += chunk
    return answer


async def _leave_unread(stream, data):
    """Only a refusal is read. The gateway drops a client that stalls, so it then starts over."""
    await stream.send_all(data)
    if b"overloaded" not in (start := await stream.receive_some(2000)):
        await trio.sleep(25)
        raise EOFError
    return start


def _is_whole(answer):
    head, gap, body = answer.partition(b"\r\n\r\n")
    if b"content-length: " not in head:
        return body.endswith(b"\r\n0\r\n\r\n")
    return bool(gap) and len(body) >= int(head.partition(b"content-length: ")[2].split()[0])


class Flood:
    """The gateway needs the servers `slow`, `tasks` in async mode, and `own0` and so on.

    `refused` counts the refusals by the key of their limit.
    """

    def __init__(self, port, token, limits, *, result_bytes):
        self.refused = Counter()
        self._port, self._token, self._limits, self._result_bytes = (
            port,
            token,
            limits,
            result_bytes,
        )

    async def run(self):
        token, limits = self._token, self._limits
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "f"}}
        owns = [tool_call(token, f"own{it}.echo", text="") for it in range(limits["max_instances"])]
        big = tool_call(token, "slow.big", size=self._result_bytes)
        async with trio.open_nursery() as nursery:

            async def fill(key, count, *requests, reads=True):
                for _ in range(count):
                    nursery.start_soon(self.repeat, requests, reads)
                while not self.refused[key]:  # noqa: ASYNC110
                    await trio.sleep(0.05)

            await fill(
                "max_instances",
                1,
                tool_call(token, "slow.echo", text=""),
                tool_call(token, "tasks.echo", text=""),
                *owns,
            )
            await fill("max_tasks", 4, tool_call(token, "tasks.sleep", seconds=AGES))
            await fill("max_sessions", 4, request(token, "initialize", hello, is_modern=False))
            unread = limits["max_bytes_in_flight"] // self._result_bytes
            await fill("max_bytes_in_flight", unread, big, reads=False)
            await fill(
                "max_bytes_in_flight",
                1,
                tool_call(token, "slow.echo", text="x" * self._result_bytes),
            )
            await fill(
                "max_calls_in_flight",
                limits["max_calls_in_flight"],
                tool_call(token, "slow.sleep", seconds=AGES),
            )
            await fill(
                "max_connections", limits["max_connections"], tool_call(token, "slow.echo", text="")
            )
            for _ in range(limits["max_connections"] // 4):
                nursery.start_soon(self._loiter)
            await trio.sleep_forever()

    async def repeat(self, requests, reads):
        """It sends the next as soon as it has an answer, and comes back when it is thrown out."""
        while True:
            with suppress(*_BROKEN):
                async with await trio.open_tcp_stream("127.0.0.1", self._port) as stream:
                    for data in itertools.cycle(requests):
                        start = (await (exchange if reads else _leave_unread)(stream, data))[:2000]
                        self.refused.update(key for key in self._limits if key.encode() in start)
                        if b"connection: close" in start:
                            break
            await trio.lowlevel.checkpoint()

    async def _loiter(self):
        with suppress(*_BROKEN):
            async with await trio.open_tcp_stream("127.0.0.1", self._port) as stream:
                await stream.receive_some()


def servers_for(server, limits):
    """`own0` and the others are one server on the network, so that an instance is cheap."""
    owns = {f"own{it}": server.entry(protocol="legacy") for it in range(limits["max_instances"])}
    return {"tasks": server.entry(mode="async", protocol="legacy"), **owns}
