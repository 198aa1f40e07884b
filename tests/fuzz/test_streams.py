"""Lines and server-sent events, against readers that hold the whole stream."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._protocol.events import Event, EventParser
from hermes_actors._protocol.framing import Fragment, LineSplitter, bounded
from tests.fuzz.mutating import examples, in_chunks, joined

pytestmark = pytest.mark.slow

BULK = b"x" * 1100
FIELDS = [b"data: ", b"data: ", b"data:", b"data", b"event: ", b"id: ", b": ", b"other: ", b""]
LINES = st.tuples(
    st.sampled_from(FIELDS),
    joined([b"a", b" ", b":", b"\xff", b"7", BULK], 3),
    st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"\r\n\r\n"]),
).map(b"".join)
DECOYS = [{"id": 99}, {"a": 1, "id": 99}, {"method": "m"}, {"error": 1}, '","id":99}', "x" * 1100]


@examples(100)
@given(joined([b"\n", b"\r", b"a", b"\0", b"\xff", BULK], 12), st.integers(1, 2300), st.data())
def test_lines(stream, limit, data):
    splitter = LineSplitter(limit)
    lines = [line for chunk in data.draw(in_chunks(stream)) for line in splitter.feed(chunk)]
    *whole, rest = stream.split(b"\n")
    assert lines == [bounded(line, limit) for line in whole]
    assert splitter.flush() == ([bounded(rest, limit)] if rest else [])


def events_in(stream, limit):
    """As the HTML standard reads them, but for a name that is over the limit."""
    name, data = b"", []
    for line in re.split(rb"\r\n|\r|\n", stream)[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            if whole := b"\n".join(data):
                yield Event(name or b"message", bounded(whole, limit))
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event" and len(line) <= max(limit, 1024) + 9:
            name = value.removeprefix(b" ")


def in_brief(event):
    data = event.data
    is_cut = isinstance(data, Fragment)
    return event.name, (data.head[:1000], data.tail[-1000:], data.size) if is_cut else data


@examples(150)
@given(st.lists(LINES, max_size=8), st.sampled_from([10, 1099, 1100, 1101, 2300]), st.data())
def test_events(lines, limit, data):
    parser, stream = EventParser(limit), b"".join(lines) + b"\n\n"
    events = [event for chunk in data.draw(in_chunks(stream)) for event in parser.feed(chunk)]
    assert list(map(in_brief, events)) == list(map(in_brief, events_in(stream, limit)))


@examples(100)
@given(
    st.integers(-5, 10**18) | st.text(max_size=5),
    st.sampled_from(["result", "error", "params"]),
    st.lists(st.sampled_from(DECOYS), max_size=5),
    st.sampled_from([None, 0, 2]),
    st.randoms(),
)
def test_a_message_over_the_limit_names_its_own_request(request_id, kind, body, indent, chance):
    members = [("jsonrpc", "2.0"), ("id", request_id), (kind, {"items": body})]
    members += [("method", "m")] * (kind == "params")
    chance.shuffle(members)
    text = json.dumps(dict(members), indent=indent).encode()
    [event] = EventParser(20).feed(b"data: " + text.replace(b"\n", b"\ndata: ") + b"\n\n")
    for fragment in (Fragment.of(text), event.data):
        assert (fragment.id, fragment.is_response) == (request_id, kind != "params")
