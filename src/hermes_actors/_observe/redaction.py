"""Hiding secrets. How much is hidden depends on who will read the text.

    an approver        the secrets that we hold, since they must see what will really run
    a caller           those and unmistakable credentials, since an error may quote code to mend
    logs and records   those and all that is likely to be one, since they are kept and passed on

Each detector reports spans of the original text, and overlapping spans become one marker, so no
replacement can spoil another.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import quote, quote_plus

from .credentials import (
    SCHEME,
    WORD_START,
    Span,
    find_likely,
    find_unmistakable,
    is_credential_flag,
    names_credential,
)
from .terminal import printable

REDACTED = "[REDACTED]"

_MIN_SECRET = 4  # hiding every "1" or "no" would only give the value away
_MAX_PASSING = 12
_MIN_DISTINCTIVE = 8  # shorter secrets turn up by chance inside other words


class Redactor:
    """Replaces secrets with `[REDACTED]`.

    A known secret of under 4 characters is ignored, and one of under 8 is hidden only where it
    is not part of a longer word. One thread may `add` while others redact.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: frozenset[str] = frozenset()
        self._passing: dict[Hashable, dict[str, set[str]]] = {}
        self._passing_spellings: frozenset[str] = frozenset()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Hide these values too from now on, however they are quoted."""
        self._spellings |= {spelling for secret in secrets for spelling in _all_spellings(secret)}

    def add_passing(self, owner: Hashable, secrets: Iterable[str]) -> None:
        """Like `add`, for secrets that are replaced again and again. The latest few are kept."""
        held = self._passing.setdefault(owner, {})
        for secret in secrets:
            held[secret] = held.pop(secret, set()) or _all_spellings(secret)
        self._passing[owner] = dict(list(held.items())[-_MAX_PASSING:])
        every = (each for held in self._passing.values() for each in held.values())
        self._passing_spellings = frozenset().union(*every)

    def clean(self, text: str) -> str:
        """Make outside text fit for an error or a log."""
        return self.text(printable(text))[:2000]

    def text(self, text: str) -> str:
        """For a log or a record. Pass whole lines, and a PEM block in one piece."""
        return self._hide(find_likely, text)

    def json(self, value: Any) -> Any:
        """For a log or a record: a redacted copy of plain JSON data."""
        return _copy(value, self.text, hides_by_name=True)

    def for_caller(self, value: Any) -> Any:
        """Return a copy of an error, as text or as plain JSON data."""
        return _copy(value, partial(self._hide, find_unmistakable))

    def for_approver(self, value: Any) -> Any:
        """Return a copy of what a person must judge, as text or as plain JSON data."""
        return _copy(value, partial(self._hide, lambda text: []))

    def held_in(self, text: str) -> set[str]:
        """Return the secrets of ours that `text` holds."""
        return {text[span.start : span.end] for span in self._find_held(text)}

    def _find_held(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for secret in chain(self._spellings, self._passing_spellings):
            if secret in text:
                spans += _find_secret(text, secret)
        return spans

    def _hide(self, find_others: Callable[[str], list[Span]], text: str) -> str:
        if len(text) < _MIN_SECRET or not (spans := find_others(text) + self._find_held(text)):
            return text
        pieces = []
        position = 0
        for start, end, mark in sorted(spans):
            if start >= position:
                pieces += [text[position:start], f"{mark}{REDACTED}{mark}"]
            position = max(position, end)
        return "".join([*pieces, text[position:]])


def _copy(value: Any, redact: Callable[[str], str], *, hides_by_name: bool = False) -> Any:
    """It does not recurse, so the data may be of any depth."""
    unfilled: list[tuple[Any, Any]] = []

    def start_copy(item: Any) -> Any:
        if isinstance(item, str):
            return redact(item)
        if not isinstance(item, dict | list | tuple):
            return item
        unfilled.append((item, {} if isinstance(item, dict) else []))
        return unfilled[-1][1]

    result = start_copy(value)
    while unfilled:
        original, copy = unfilled.pop()
        if isinstance(copy, list):
            copy.extend(
                REDACTED if hides_by_name and is_credential_flag(previous) else start_copy(item)
                for previous, item in zip((None, *original), original, strict=False)
            )
            continue
        for key, item in original.items():
            shown = redact(key) if isinstance(key, str) else key
            while shown in copy:  # Two secret keys must not become one entry.
                shown = f"{shown} {len(copy)}"
            is_hidden = hides_by_name and names_credential(str(key))
            copy[shown] = REDACTED if is_hidden else start_copy(item)
    return result


def _all_spellings(secret: str) -> set[str]:
    return {spelling for part in _parts(secret) for spelling in _spellings(part)}


def _parts(secret: str) -> set[str]:
    """A secret, and the pieces of it that may be printed by themselves."""
    secret = secret.strip()
    if len(secret) < _MIN_SECRET:
        return set()
    pieces = [line.strip() for line in secret.splitlines()]
    if scheme := SCHEME.match(secret):
        pieces.append(secret[scheme.end() :])
    return {secret, *(piece for piece in pieces if len(piece) >= _MIN_DISTINCTIVE)}


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogatepass")
    in_urls = {quote(raw), quote(raw, safe=""), quote(raw, safe="!'()*"), quote_plus(raw)}
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {
        secret,
        repr(secret)[1:-1],
        *in_urls,
        *(re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls),
        *in_json,
        *(each.replace("/", "\\/") for each in in_json),
    }


def _find_secret(text: str, secret: str) -> Iterator[Span]:
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if len(secret) >= _MIN_DISTINCTIVE or _stands_alone(text, start, end):
            yield Span(start, end)
        start = text.find(secret, end)


def _stands_alone(text: str, start: int, end: int) -> bool:
    return bool(WORD_START.match(text, start)) and not text[end : end + 1].isalnum()
