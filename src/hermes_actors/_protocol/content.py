"""Tool results, for the sources that make their own."""

import base64
import hashlib
from contextlib import suppress
from typing import Any, Literal, final

from .codec import Json, as_object, encode
from .eras import REPLAY_KEY
from .results import error_details as error_details
from .results import error_result as error_result
from .results import text_block as text_block
from .results import text_result as text_result
from .results import tool_error as tool_error

_MAX_CALL_ID = 64
_MODEL_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


@final
class ToolResult(dict[str, Any]):
    """An MCP tool result, as the dict that the tool sent, with shortcuts to its usual parts."""

    @property
    def text(self) -> str:
        """The text blocks of `content`, joined by newlines."""
        blocks = map(as_object, self["content"] if isinstance(self["content"], list) else ())
        return "\n".join(str(block.get("text")) for block in blocks if block.get("type") == "text")

    @property
    def structured(self) -> Any:
        """`structuredContent`, or `None`."""
        return self.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """Whether the tool itself reported a failure."""
        return self.get("isError") is True

    @property
    def is_replay(self) -> bool:
        """Whether this is the stored result of an earlier call with the same idempotency key."""
        return REPLAY_KEY in as_object(self.get("_meta"))

    def to_message(self, format: Literal["openai", "anthropic"], call_id: str) -> Json:
        """Return the message that gives a model this result, with `shorten_call_id(call_id)`.

        Anthropic's form carries images too, and an SVG is text. Any other block is only named.
        """
        content = self["content"] if isinstance(self["content"], list) else []
        blocks = [for_a_model(as_object(block), images=format == "anthropic") for block in content]
        if not blocks and self.structured is not None:
            blocks = text_result(encode(self.structured).decode())["content"]
        call_id = shorten_call_id(call_id)
        if format == "openai":
            text = "\n".join(block["text"] for block in blocks)
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        if format != "anthropic":
            raise ValueError(f"format must be 'openai' or 'anthropic', not {format!r}")
        blocks = [block for block in map(_for_anthropic, blocks) if block.get("text") != ""]
        result = {"type": "tool_result", "tool_use_id": call_id, "content": blocks}
        return {"role": "user", "content": [result | {"is_error": self.is_error}]}


def shorten_call_id(call_id: str) -> str:
    """Return a tool-call id that model APIs accept: itself, or if it is over 64 characters, a hash.

    Give the model's own message the same, so that the call and its result still match.
    """
    if len(call_id) <= _MAX_CALL_ID:
        return call_id
    return f"call_{hashlib.sha256(call_id.encode(errors='surrogatepass')).hexdigest()[:32]}"


def for_a_model(block: Json, *, images: bool) -> Json:
    """Return an image that models take as it is, and any other block as text."""
    if images and block.get("type") == "image" and block.get("mimeType") in _MODEL_IMAGES:
        return block
    return text_block(svg_source(block) or describe_block(block))


def _for_anthropic(block: Json) -> Json:
    if block["type"] != "image":
        return block
    source = {"type": "base64", "media_type": block["mimeType"], "data": block.get("data")}
    return {"type": "image", "source": source}


def svg_source(block: Json) -> str | None:
    """No model API takes an SVG as an image, but a model can read it."""
    if block.get("mimeType") == "image/svg+xml" and isinstance(block.get("data"), str):
        with suppress(ValueError):
            return base64.b64decode(block["data"]).decode()
    return None


def describe_block(block: Json) -> str:
    """Return its text, or else what kind of thing it is."""
    text = block.get("text", as_object(block.get("resource")).get("text"))
    summary = " ".join(str(block[key]) for key in ("type", "mimeType", "uri") if key in block)
    return f"[{summary}]" if text is None else str(text)


def json_result(value: Json) -> Json:
    return text_result(encode(value).decode()) | {"structuredContent": value}


def binary_block(data: bytes, media_type: str | None = None) -> Json:
    if media_type in (None, "", "application/octet-stream"):
        sniffed = (kind for start, kind in _SIGNATURES.items() if data.startswith(start))
        media_type = next(sniffed, "application/octet-stream")
    assert media_type is not None
    encoded, kind = base64.b64encode(data).decode(), media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": encoded, "mimeType": media_type}
    resource = {"uri": "hermes-actors:result", "mimeType": media_type, "blob": encoded}
    return {"type": "resource", "resource": resource}
