"""What a model is given in place of a large result. This blocks."""

from msgspec import Raw

from .._catalog.names import READ_RESULT
from .._protocol.codec import Json, as_object, encode
from .._protocol.content import text_block
from .._protocol.eras import RESULT_KEY, with_meta
from .._protocol.tokens import is_media, tokens_of
from .document import Document, as_text, excerpt, level_of

# The bytes that a preview's blocks take besides their texts.
FRAME_BYTES = 64
_MAX_PREVIEW_BYTES, _MAX_SHAPE_BYTES = 4000, 800
_MAX_DEPTH, _MAX_MEMBERS = 4, 24
_SCALARS = {b'"': "string", b"t": "boolean", b"f": "boolean", b"n": "null"}


def shortened(document: Document, handle: str, room: int) -> Json:
    """Return a preview with at most `room` bytes of text. Images and sounds stay as they are."""
    result, text = document.result, document.text
    is_error = result.get("isError") is True
    note = (
        f"This {'error' if is_error else 'result'} is cut short. Get any part of it from "
        f'{READ_RESULT}, with {{"handle":"{handle}"}}.'
    )
    for fact in _facts(document):
        if (left := min(_MAX_SHAPE_BYTES, room * 2 // 3 - len(encode(note)))) > 20:
            note += f" {_cut(fact.encode(errors='replace'), left)}"
    room = min(room - len(encode(note)) - FRAME_BYTES, _MAX_PREVIEW_BYTES)
    # The cause of an error often comes last, as in a traceback or a build's log.
    preview = _cut(text, room // 2) + _end_of(text, room // 2) if is_error else _cut(text, room)
    blocks = [text_block(it) for it in (note, preview) if it]
    kept = {key: it for key, it in result.items() if key != "structuredContent"}
    kept["content"] = [*blocks, *filter(is_media, document.blocks)]
    return with_meta(kept, {RESULT_KEY: {"handle": handle, "size": len(text)}})


def _facts(document: Document) -> list[str]:
    text, structured = document.text, document.structured
    lines = text.count(b"\n") + (not text.endswith(b"\n"))
    facts = [f"It has {len(text)} bytes in {lines} lines, about {tokens_of(len(text))} tokens."]
    if shape := _shape(text, _MAX_DEPTH) if level_of(text) is not None else None:
        facts.append(f"It is JSON: {shape}")
    if structured is not None and (other := _shape(Raw(structured), _MAX_DEPTH)) != shape:
        facts.append(f'The part "structured" has {len(structured)} bytes: {other}')
    if any("blob" in as_object(block.get("resource")) for block in document.blocks):
        facts.append('Its binary resources are in the part "whole".')
    return facts


def _shape(value: bytes | Raw, depth: int) -> str:
    """Such as `{rows: [500 of {id: number}]}`. A list goes by its first item."""
    level = level_of(value)
    if level is None:
        return _SCALARS.get(bytes(memoryview(value)[:1]), "number")
    if isinstance(level, list):
        return (
            f"[{len(level)} of {_shape(level[0], depth - 1)}]"
            if level and depth
            else f"[{len(level)} items]"
        )
    if not depth:
        return f"{{{len(level)} keys}}"
    shown = list(level)[: 3 if len(level) > _MAX_MEMBERS else None]
    members = [f"{key[:40]}: {_shape(level[key], depth - 1)}" for key in shown]
    more = [f"and {len(level) - len(shown)} more keys"] * (len(shown) < len(level))
    return f"{{{', '.join(members + more)}}}"


def _cut(data: bytes, room: int) -> str:
    _, end = excerpt(data, 0, len(data), max(0, room - 3))
    return as_text(data[:end]) + "…" * (end < len(data))


def _end_of(data: bytes, room: int) -> str:
    length = max(0, room - 2)
    while len(data) > room and length:
        start, end = excerpt(data, max(0, len(data) - length), len(data), room - 2)
        if end == len(data):
            return f"\n{as_text(data[start:])}"
        length = length * 2 // 3
    return ""
