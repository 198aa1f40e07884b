"""Reading what a link must know of a line. Nothing that a line carries is ever encoded again."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .._protocol.jsonrpc import RequestId
from .._protocol.unreadable import parse_with
from .._protocol.values import MAX_NESTING, TooDeep, encode_plainly, nests_deeper

# How the gateway starts every response.
_RESPONSE = re.compile(
    rb'\{"jsonrpc":"2\.0","id":(?:(\d{1,18})|("(?:[^"\\]|\\.)*+")),"(?:(result)|error)":'
)
_PUNCTUATION = re.compile(r"[ \t\r\n:,]*")
# Python refuses to convert more. Such a number is valid all the same, and we never use its value.
_MAX_DIGITS = 4300
_DECODER = json.JSONDecoder(parse_int=lambda it: int(it) if len(it) <= _MAX_DIGITS else None)


def parse_client_line(line: bytes) -> Any:
    """Raises `RpcError` for a line that the gateway would refuse."""
    return parse_with(_decode_if_not_too_deep, line)


def decode(line: bytes) -> Any:
    return _DECODER.decode(_text_of(line))


def peek_response(line: bytes) -> tuple[RequestId, bool] | None:
    """Return a response's id and whether it has a result, from the start of the gateway's line."""
    if (match := _RESPONSE.match(line)) is None:
        return None
    return int(match[1]) if match[1] else json.loads(match[2]), match[3] is not None


def split_batch(line: bytes) -> list[bytes]:
    """Return the messages of a batch that is known to be valid JSON, each as it was written."""
    text = _text_of(line)
    return [text[start:end].encode() for start, end in _spans(text)]


def with_id(line: bytes, new_id: object) -> bytes:
    """Replace the id of a message that is known to be valid JSON, and change nothing else."""
    text, parts, done = _text_of(line), [], 0
    spans = _spans(text)
    for key, (start, end) in zip(spans, spans, strict=True):
        if json.loads(text[slice(*key)]) == "id":
            parts += [text[done:start].encode(), encode_plainly(new_id)]
            done = end
    return b"".join([*parts, text[done:].encode()])


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each item of an array starts and ends, or each key and value of an object."""
    end = _skip_punctuation(text, 0) + 1
    while text[start := _skip_punctuation(text, end)] not in "]}":
        _, end = _DECODER.raw_decode(text, start)
        yield start, end


def _skip_punctuation(text: str, start: int) -> int:
    match = _PUNCTUATION.match(text, start)
    return match.end() if match else start


def _decode_if_not_too_deep(line: bytes) -> Any:
    try:
        message = decode(line)
    except RecursionError:
        raise TooDeep from None
    if len(line) > 2 * MAX_NESTING and nests_deeper(message, MAX_NESTING):
        raise TooDeep
    return message


def _text_of(line: bytes) -> str:
    return line.decode().removeprefix("\ufeff")
