"""A client on HTTP that ends its bytes after its answer was written. It may not have read that."""

import os
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors._http import connection
from hermes_actors._protocol.receipts import Fate
from tests.chaos.rig import until
from tests.remote.conftest import authority  # noqa: F401
from tests.writes.blind import open_call, read_response
from tests.writes.mail import code_of

each_ending = pytest.mark.parametrize("headers", [{}, {"connection": "close"}])
on_linux = pytest.mark.skipif(not psutil.LINUX, reason="Only Linux tells what was acknowledged")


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
        self._settings = {"agents": {"ann": {"anonymous": True}}}
        self._connect = narrowly

    def use_tls(self, issuer, *, sends_close_notify):
        async def connect(host, port):
            plain, is_curt = await narrowly(host, port), not sends_close_notify
            return trio.SSLStream(plain, trust, server_hostname=host, https_compatible=is_curt)

        trust = ssl.create_default_context(cafile=issuer.file)
        cert, key = map(str, issuer.issue("127.0.0.1"))
        self._settings["tls"], self._connect = {"cert": cert, "key": key}, connect

    @asynccontextmanager
    async def serve(self):
        async def send():
            self.runs += 1
            return "x" * self._size

        config = load_config({"gateway": self._settings})
        async with open_gateway(config, tools=[send], listen="127.0.0.1:0") as gateway:
            self._ledger, self._port = gateway._core.calls.ledger, urlsplit(gateway.url).port
            yield

    @asynccontextmanager
    async def open(self, headers):
        """Yield the connection of a write whose answer has been written."""
        async with self.serve(), self.call(headers) as (http, stream):
            await until(lambda: [it.receipt.fate for it in self._writes()] == [Fate.WRITTEN])
            yield http, stream

    async def send_again(self):
        async with self.call({}) as call:
            self.told.append(code_of((await read_response(*call))["result"]))

    def call(self, headers):
        return open_call(self._port, {"name": "send"}, headers, self._connect)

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


@on_linux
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


@on_linux
@each_ending
@pytest.mark.parametrize("sends_close_notify", [False, True])
@pytest.mark.parametrize(("reads", "told", "runs"), [(False, "repeated", 1), (True, "ok", 2)])
async def test_a_reset_shows_through_tls(authority, headers, sends_close_notify, reads, told, runs):  # noqa: F811
    (desk := Desk(6000)).use_tls(authority, sends_close_notify=sends_close_notify)
    async with desk.open(headers) as (http, stream):
        if reads:
            await read_response(http, stream)
        await stream.aclose()
        await desk.send_again()
    assert (desk.told, desk.runs) == ([told], runs)


class HastyClient(trio.abc.Instrument):
    """Reads an answer over TLS and leaves, before any other step of the gateway."""

    def __init__(self, stream):
        self._stream, self._answer, self.has_left = stream, b"", trio.Event()

    def after_task_step(self, task):
        stream, descriptor = self._stream, self._stream.transport_stream.socket.fileno()
        with suppress(BlockingIOError, ssl.SSLWantReadError):
            stream._incoming.write(os.read(descriptor, 65536))
            while b'"result"' not in self._answer:
                self._answer += stream._ssl_object.read(65536)
            with suppress(ssl.SSLWantReadError):
                stream._ssl_object.unwrap()
            os.write(descriptor, stream._outgoing.read())
            trio.lowlevel.remove_instrument(self)
            self.has_left.set()


async def test_a_client_on_tls_that_leaves_the_moment_it_has_read_has_its_answer(authority):  # noqa: F811
    """Trio runs the gateway's reader and writer in either order, so this is tried many times."""
    (desk := Desk(1)).use_tls(authority, sends_close_notify=False)
    async with desk.serve():
        for _ in range(20):
            async with desk.call({}) as (_, stream):
                trio.lowlevel.add_instrument(client := HastyClient(stream))
                await client.has_left.wait()
    assert desk.runs == 20
