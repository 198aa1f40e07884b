"""Tool results, for the sources that make their own."""

import base64
from typing import Any, final

from .codec import Json, as_object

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


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def tool_error(text: str) -> Json:
    return text_result(text) | {"isError": True}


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
