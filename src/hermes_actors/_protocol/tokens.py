"""About how much of a model's context something takes. Every estimate is made here."""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw

from .codec import Json
from .payloads import written

BYTES_PER_TOKEN = 4

# Hosts scale an image down, so that one costs about this much whatever its size.
_MEDIA_TOKENS = 1500
_MEDIA_KINDS = ("image", "audio")
_MAY_HAVE_MEDIA = re.compile(rb'"(?:image|audio)')
_BLOCKS = msgspec.json.Decoder(list[dict[str, Raw]])


def tokens_of(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def tokens_in(result: Json) -> int:
    size, media = measure(result, least=_MEDIA_TOKENS * BYTES_PER_TOKEN)
    return tokens_of(size) + media * _MEDIA_TOKENS


def measure(result: Json, least: int) -> tuple[int, int]:
    """Return the bytes that a model would read as text, and the number of images and sounds.

    A host gives its model the content or the structured content, so the larger one counts. Content
    of up to `least` bytes is not looked into.
    """
    content = written(result.get("content") or result.get("contents") or result.get("messages"))
    size, media = len(content), 0
    if size > least and _MAY_HAVE_MEDIA.search(content):
        with suppress(ValueError):
            for block in _BLOCKS.decode(content):
                if is_media({key: _if_small(it) for key, it in block.items()}):
                    size, media = size - sum(map(len, block.values())), media + 1
    if (structured := result.get("structuredContent")) is not None:
        size = max(size, len(written(structured)))
    return size, media


def is_media(block: Json) -> bool:
    return block.get("type") in _MEDIA_KINDS and block.get("mimeType") != "image/svg+xml"


def _if_small(value: Raw) -> object:
    return msgspec.json.decode(value) if len(value) < 100 else None
