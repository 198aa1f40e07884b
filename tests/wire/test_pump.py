import os
import socket
import tracemalloc
from contextlib import contextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors._platform.pipes import open_pump, read_some, write_all, write_lines
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._protocol.requests import Request

LARGE = 2**24


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.setblocking(False)
        yield ours.fileno(), theirs


@contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


async def skip(fd, count):
    while count > 0:
        count -= len(await read_some(fd))


async def test_a_large_line_is_written_without_a_copy(ends, nursery):
    (ours, theirs), line = ends, b"x" * LARGE
    with tracing():
        nursery.start_soon(write_lines, ours, [b"small", line])
        await skip(theirs.fileno(), len(b"small\n\n") + LARGE)
        assert tracemalloc.get_traced_memory()[1] < LARGE / 10


async def test_a_large_line_is_read_into_memory_once(ends, nursery):
    (ours, theirs), line, sizes = ends, b"x" * LARGE + b"\n", []

    async def send():
        await write_all(theirs.fileno(), line)
        theirs.close()

    with tracing():
        nursery.start_soon(send)
        async with open_pump(ours, ours, Outbox(), LARGE) as pump:
            await pump.read(lambda line: sizes.append(len(line)))
        assert tracemalloc.get_traced_memory()[1] < LARGE * 1.3
    assert sizes == [LARGE]


async def test_a_large_message_is_freed_once_it_is_written(ends):
    (ours, theirs), outbox = ends, Outbox()
    with tracing():
        async with open_pump(ours, ours, outbox, 100):
            outbox.send({"a": "x" * LARGE})
            await skip(theirs.fileno(), len(b'{"a":""}\n') + LARGE)
            assert tracemalloc.get_traced_memory()[0] < LARGE / 10


@pytest.mark.parametrize(("size", "was_read"), [(1, False), (LARGE, False), (LARGE, True)])
async def test_a_request_counts_as_sent_only_if_some_of_it_was_written(ends, size, was_read):
    (ours, theirs), outbox, request, broken = ends, Outbox(), Request("m"), trio.Event()
    async with open_pump(ours, ours, outbox, 100, on_broken=broken.set):
        outbox.send({"method": "x" * size}, request)
        if was_read:
            await read_some(theirs.fileno())
        theirs.close()
        await broken.wait()
    assert request.sent is was_read


async def test_what_is_queued_as_the_block_is_cancelled_is_flushed(ends):
    (ours, theirs), outbox = ends, Outbox()
    with trio.CancelScope() as scope:
        async with open_pump(ours, ours, outbox, 100, flush_seconds=60):
            scope.cancel()
            outbox.send({"id": 1})
    assert os.read(theirs.fileno(), 100) == b'{"id":1}\n'


@pytest.mark.parametrize("taken", [0, 1, 10, "all but the newline", "all"])
async def test_a_line_that_is_written_at_once_arrives_whole_and_first(ends, nursery, taken):
    def write_part(line):
        count = {"all but the newline": len(line), "all": len(line) + 1}.get(taken, taken)
        return os.write(ours, (line + b"\n")[:count])

    (ours, theirs), outbox, request = ends, Outbox(), Request("one")
    async with open_pump(ours, ours, outbox, 100):
        await wait_all_tasks_blocked()
        outbox.shortcut = write_part
        outbox.send({"method": "one"}, request)
        assert request.sent == bool(taken)
        outbox.send({"method": "two"})
        await wait_all_tasks_blocked()
    assert theirs.recv(100) == b'{"method":"one"}\n{"method":"two"}\n'
