"""Any result can be cut short, and `read_result` gives a part of it or a reason."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._calls.steps.handles import _read
from hermes_actors._protocol.codec import encode
from hermes_actors._protocol.payloads import decode_result
from hermes_actors._results.document import Document, Unreadable
from hermes_actors._results.previews import shortened
from tests.fuzz.mutating import ODD_TEXTS, examples, joined, mutations

pytestmark = pytest.mark.slow

ROWS = {"rows": [{"name": "é" * 400, "inner": '{"a": ["\\ud800"]}'}, {"name": "\udcff"}]}
RESULT = {
    "content": [
        {"type": "text", "text": json.dumps(ROWS)},
        {"type": "image", "data": "AA==", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "AA=="}},
    ],
    "structuredContent": ROWS,
    "isError": True,
}
STEPS = [
    *("rows", "rows[0]", "/rows/1", ".name", ".inner", ".a", "[0]", "[-1]", "[0:9]", "[:]", "[]"),
    *("content", "$", "['rows']", "/", "~1", "[-]", "[", "[٣]", f"[{'9' * 20}]", "\ud800"),
]
READINGS = st.fixed_dictionaries(
    {},
    optional={
        "part": st.sampled_from(["text", "structured", "whole"]),
        "path": joined(STEPS, 4),
        "pattern": st.sampled_from([*ODD_TEXTS, "(a*)*b", "a{99999}", "(?=a)", "\\p{L}"]),
        "offset": st.sampled_from([0, 1, 23, 2.0, 10**30, 1e300]),
        "length": st.sampled_from([1, 2, 900, 10**30]),
    },
)


@examples(200)
@given(mutations([RESULT], most=2), READINGS, st.sampled_from([None, 200, 4000]))
def test_a_changed_result(result, reading, room):
    body = json.dumps(result)
    preview = shortened(Document(decode_result(body)), "res_0123456789abcdef", 400)
    assert "res_0123456789abcdef" in json.loads(encode(preview))["content"][0]["text"]
    with suppress(Unreadable):
        [*_, last] = json.loads(encode(_read(body, reading, room)))["content"]
        assert room is None or len(encode(last["text"])) <= room + 2
