import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_actors._protocol.codec import decode, encode

TEXT = st.text() | st.text().map(lambda text: text + "\ud800")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: TEXT | st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@settings(max_examples=50)
@given(VALUES)
def test_any_value_survives_on_one_line(value):
    data = encode(value)
    assert b"\n" not in data
    assert json.loads(data.decode()) == decode(data) == value
    assert decode(json.dumps(value).encode()) == value


@pytest.mark.parametrize(
    "data", [b"%d" % (2**64 + 1), b"%d" % -(10**400), b"1.0", b'"\\ud800"', b'{"b":1,"a":2}']
)
def test_awkward_values_come_back_byte_for_byte(data):
    assert encode(decode(data)) == data


def test_a_byte_order_mark_does_not_lose_the_message():
    assert decode(b'\xef\xbb\xbf{"a":"caf\xc3\xa9"}') == {"a": "café"}


@pytest.mark.parametrize("company", ["plain", "\ud800"], ids=["plain", "surrogate"])
def test_numbers_that_json_lacks_are_never_sent(company):
    value = decode(b'{"a":[NaN,-Infinity,"NaN"]}') | {"b": company}
    assert json.loads(encode(value)) == {"a": [None, None, "NaN"], "b": company}


@pytest.mark.parametrize(
    "data",
    [b"", b"{", b"{'a':1}", b"{} {}", b"\xff\xfe", b"[" * 1_000_000, b"9" * 100_000],
    ids=lambda data: repr(data[:8]),
)
def test_whatever_cannot_be_parsed_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"\w"):
        decode(data)
