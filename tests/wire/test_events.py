import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from hermes_actors._protocol.events import Event, EventParser
from hermes_actors._protocol.headers import decode_value, routing_headers

STREAM = (
    b"\xef\xbb\xbfid: 1\nretry: 250\ndata:\n\n"
    b": note\nevent: e\ndata: a\ndata:b\n\ndata: c\n\nid: 2\n"
)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_events_are_the_same_however_they_are_cut(newline, size):
    parser, stream = EventParser(100), STREAM.replace(b"\n", newline)
    events = [e for at in range(0, len(stream), size) for e in parser.feed(stream[at : at + size])]
    assert events == [Event(b"e", b"a\nb"), Event(b"message", b"c")]
    assert (parser.last_id, parser.retry) == ("1", 0.25)


@pytest.mark.parametrize("filler", [b"1," * 100, b"1,\ndata: " * 100])
def test_an_event_over_the_limit_still_names_its_request(filler):
    large, small = EventParser(100).feed(b'data: {"id":7,"result":[%s1]}\n\ndata: x\n\n' % filler)
    assert (large.data.id, large.data.is_response, small.data) == (7, True, b"x")


@given(st.text() | st.just("=?base64?YQ==?="))
def test_a_name_is_encoded_as_the_sdk_does_it(name):
    header = routing_headers("tools/call", {"name": name})["mcp-name"]
    assert header == inbound.encode_header_value(name)
    assert decode_value(header) == name
