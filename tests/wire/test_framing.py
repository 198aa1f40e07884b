import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._protocol.framing import Fragment, LineSplitter

BULK = b"x" * 5000


def split(chunks, limit):
    splitter = LineSplitter(limit)
    return [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.flush()


@given(st.lists(st.integers(0, 4000), max_size=5), st.integers(7, 5000))
def test_lines_do_not_depend_on_where_the_stream_is_cut(lengths, chunk_size):
    lines = [(b"0123456789abc" * 400)[:length] for length in lengths]
    stream = b"".join(line + b"\n" for line in lines)
    chunks = [stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size)]
    assert split(chunks, 2000) == [x if len(x) <= 2000 else Fragment.of(x) for x in lines]


def test_the_limit_is_inclusive_and_the_last_line_needs_no_newline():
    assert split([b"abc\nab", b"cd\nab", b"c"], 3) == [b"abc", Fragment.of(b"abcd"), b"abc"]


@pytest.mark.parametrize("limit", [2**26, 2**20], ids=["within", "over"])
def test_a_long_line_in_small_pieces_is_one_line(limit):
    [line] = split([b"x" * 512] * 2**16 + [b"\n"], limit)
    assert (len(line) if limit > 2**25 else line.size) == 2**25


def test_an_oversized_line_is_not_held_in_memory():
    tracemalloc.start()
    try:
        [fragment] = split((b"x" * 2**16 for _ in range(1000)), 2**16)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert fragment.size == 1000 * 2**16
    assert peak < 2**22


@pytest.mark.parametrize(
    ("template", "request_id", "is_response"),
    [
        (b'{"jsonrpc":"2.0","id":7,"result":{"a":"%s"}}', 7, True),
        (b'{"result":{"id":1,"a":"%s"},"jsonrpc":"2.0","id":7}', 7, True),
        (b' { "error" : {"message":"%s"} , "id" : -7 , "jsonrpc" : "2.0" }\r', -7, True),
        (b'{"id":"a\\"b","method":"m","params":{"result":"%s"}}', 'a"b', False),
        (b'{"method":"m","params":{"id":1,"a":"%s","id":2}}', None, False),
        (b'{"result":[{"a":"%s","id":2}]}', None, True),
        (b'{"id":"\\q","result":"%s"}', None, True),
        (b'log: {"id":7,"result":"%s"}', None, False),
    ],
)
def test_a_fragment_gives_only_the_messages_own_id(template, request_id, is_response):
    fragment = Fragment.of(template % BULK)
    assert (fragment.id, fragment.is_response) == (request_id, is_response)
