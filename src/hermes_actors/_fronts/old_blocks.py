"""Content for a client of 2025-03-26 or before, which knows fewer kinds of block."""

from typing import Any

from .._protocol.codec import Json, as_object
from .._protocol.payloads import opened


def with_known_blocks(result: Json, version: str) -> Json:
    """A client of an older protocol rejects a whole result over one block that it does not know."""
    if version >= "2025-06-18":
        return result

    def known(block: Any) -> Any:
        kind = as_object(block).get("type")
        if kind == "resource_link":
            words = (str(block[key]) for key in ("name", "uri", "description") if key in block)
            return {"type": "text", "text": f"[A link to a resource: {', '.join(words)}]"}
        if kind == "audio" and version < "2025-03-26":
            sound = {"mimeType": block.get("mimeType"), "blob": block.get("data")}
            return {"type": "resource", "resource": {"uri": "hermes-actors:result", **sound}}
        return block

    if isinstance(blocks := opened(result.get("content")), list):
        new = list(map(known, blocks))
        return result if new == blocks else result | {"content": new}
    if isinstance(messages := opened(result.get("messages")), list):
        new = [
            it | {"content": known(it["content"])} if "content" in as_object(it) else it
            for it in messages
        ]
        return result if new == messages else result | {"messages": new}
    return result
