"""A client on HTTP that ends its bytes after its answer was written. It may not have read that."""

import socket
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors._http import connection
from hermes_actors._protocol.receipts import Fate
from tests.chaos.rig import until
from tests.writes.blind import open_call, read_response
from tests.writes.mail import code_of

each_ending = pytest.mark.parametrize("headers", [{}, {"connection": "close"}])


async def narrowly(host, port):
    """Connect with room for only a few kilobytes that have not been read."""
    sock = trio.socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    await sock.connect((host, port))
    return trio.SocketStream(sock)


class Desk:
    """A gateway in the test's own thread, so it sees nothing between two of a client's steps."""

    def __init__(self, size):
        self.runs, self.told, self._size = 0, [], size

    @asynccontextmanager
    async def open(self, headers):
        """Yield the connection of a write whose answer has been written."""

        async def send():
            self.runs += 1
            return "x" * self._size

        config = load_config({"gateway": {"agents": {"ann": {"anonymous": True}}}})
        async with open_gateway(config, tools=[send], listen="127.0.0.1:0") as gateway:
            self._ledger, self._port = gateway._core.calls.ledger, urlsplit(gateway.url).port
            async with open_call(self._port, {"name": "send"}, headers, narrowly) as (http, stream):
                await until(lambda: [it.receipt.fate for it in self._writes()] == [Fate.WRITTEN])
                yield http, stream

    async def send_again(self):
        async with open_call(self._port, {"name": "send"}) as call:
            self.told.append(code_of((await read_response(*call))["result"]))

    def has_seen_both(self):
        return self.told or len(self._writes()) == 2

    def _writes(self):
        return self._ledger._every_party()


async def test_a_reset_right_after_the_end_of_its_bytes_loses_the_answer():
    async with (desk := Desk(1)).open({}) as (_, stream):
        stream.socket.shutdown(socket.SHUT_WR)
        stream.socket.close()
        await desk.send_again()
    assert (desk.told, desk.runs) == (["repeated"], 1)


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux tells what a peer has acknowledged")
@each_ending
@pytest.mark.parametrize(("reads_on", "told", "runs"), [(False, "repeated", 1), (True, "ok", 2)])
async def test_an_end_that_crosses_the_answer_proves_nothing(headers, reads_on, told, runs):
    """The answer is larger than the client's buffer, so a part of it is still on its way."""
    async with (desk := Desk(6000)).open(headers) as (http, stream):
        await stream.send_eof()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(desk.send_again)
            await until(desk.has_seen_both)
            await trio.sleep(0.05)  # Time alone must settle nothing.
            await (read_response(http, stream) if reads_on else stream.aclose())
    assert (desk.told, desk.runs) == ([told], runs)


async def test_a_reset_is_waited_for_where_the_system_tells_nothing(monkeypatch):
    monkeypatch.setattr(connection, "has_unacknowledged_bytes", lambda _: None)
    monkeypatch.setattr(connection, "_SURE_PAUSE_SECONDS", 60)
    async with (desk := Desk(1)).open({}) as (_, stream):
        await stream.send_eof()
        await trio.sleep(0.05)  # The reset comes after the first look for it.
        await stream.aclose()
        await desk.send_again()
    assert (desk.told, desk.runs) == (["repeated"], 1)


@each_ending
async def test_an_answer_that_was_read_before_the_close_has_arrived(headers):
    async with (desk := Desk(1)).open(headers) as (http, stream):
        await read_response(http, stream)
        await stream.aclose()
        await desk.send_again()
    assert (desk.told, desk.runs) == (["ok"], 2)
