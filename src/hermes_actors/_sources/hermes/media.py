"""Refusing a message that would make Hermes upload a file from outside the allowed folders.

Hermes is liberal in what it takes for a `MEDIA:` tag: any letter case, a line break before the
path, quotes, and a path that runs on over spaces. It also blanks out code and quotations before it
looks. So every reading that it might give a tag is checked, and a tag that is unclear is refused.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_CACHES = (
    *("cache/images", "cache/audio", "cache/videos", "cache/documents", "cache/screenshots"),
    *("image_cache", "audio_cache", "video_cache", "document_cache", "browser_screenshots"),
)
_TAG = re.compile(r"(media:)(\s*)", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|~\w*/|[A-Za-z]:[/\\]")
_QUOTED_WORDS = re.compile(r""""[^"`/~.:]+"|'[^'`/~.:]+'""")
_QUOTES = "`\"'"
_MAX_TAGS = 50
_MAX_PATH = 4096


def media_caches(home: Path) -> list[Path]:
    return [home / name for name in _CACHES]


def forbidden_tag(message: str, home: Path, folders: Sequence[Path]) -> str | None:
    """Return the start of the first tag that may name a file outside `folders`. Blocks."""

    def is_allowed(path: str) -> bool:
        return any(Path(path).is_relative_to(root) for root in roots)

    roots, count = [os.path.realpath(folder) for folder in folders], 0
    for tag in _TAG.finditer(message):
        line = message[tag.end() : tag.end() + _MAX_PATH + 1].partition("\n")[0]
        is_relative_path = tag[1] == "MEDIA:" and re.match(r"\S*[/.]\w", line)
        is_quoted = line.startswith((*_QUOTES, ">")) and not _QUOTED_WORDS.match(line)
        if not (is_quoted or _ABSOLUTE.match(line) or is_relative_path):
            continue  # Prose, such as "social media: ...".
        count += 1
        is_unclear = count > _MAX_TAGS or len(line) > _MAX_PATH or re.search(r"/\.\.|\0", line)
        readings = () if is_unclear else _readings(tag[0], line)
        paths = [os.path.realpath(home / os.path.expanduser(each)) for each in readings]
        if not any(map(is_allowed, paths)) or any(
            os.path.isfile(path) and not is_allowed(path) for path in paths
        ):
            return f"{tag[1]}{line[:200]}"
    return None


def _readings(tag: str, line: str) -> Iterator[str]:
    if line.count("`") != (2 if line[0] == "`" else 0):
        return  # With its code blanked out, the line could say anything.
    if line[0] in _QUOTES:
        inside, closing, _ = line[1:].partition(line[0])
        is_code = line[0] == "`" and tag not in ("MEDIA:", "MEDIA: ")
        if closing and not is_code and not _TAG.search(inside):
            yield _trimmed(inside)
    elif line[0] != ">":
        for end in re.finditer(r"""[\s`"',;:)\]}]|$""", line):
            yield _trimmed(line[: end.start()])


def _trimmed(path: str) -> str:
    path = path.strip()
    if len(path) > 1 and path[0] == path[-1] and path[0] in _QUOTES:
        path = path[1:-1].strip()
    return path.lstrip(_QUOTES).rstrip(f"{_QUOTES},.;:)}}]")
