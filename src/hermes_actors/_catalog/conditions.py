"""Whether a call's arguments meet a rule's conditions.

A test gives `None` for a value that it cannot read, or that servers could read in several ways.
That passes neither the test nor its opposite.
"""

import json
import math
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from .._config.models import Condition
from .._protocol.codec import Json

Test = Callable[[Any], bool | None]

_ABSENT, _UNCLEAR = object(), object()
_MAX_CHARACTERS = 64 * 1024
_HOST = r"([a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?"
_FLAGS = re.IGNORECASE | re.ASCII
# With a user, a backslash or an escape before its path, parsers disagree on a URL's host.
_URL = re.compile(
    rf"(?:https?|wss?)://{_HOST}(?::\d{{1,5}})?(?:[/?#][^\s\\\0-\x1f]*)?|{_HOST}", _FLAGS
)
# A mail server would find an address in this part of a URL.
_ADDRESS_INSIDE = re.compile(r"@[\w-]*+[.\[]")
# A `%` or a `!` before the `@` asks some relays to pass the mail on.
_BARE = rf"[\w.+=$&'*^`{{|}}~-]+@{_HOST}"
_NAME = r"""(?:"[^"@<>/?#\\\0-\x1f]*+" *+|[^"@<>,;:()/?#\\\0-\x1f]*+)"""
_ADDRESS = re.compile(rf" *+(?:{_BARE}|{_NAME}<{_BARE}>) *+(?:[,;] *+|\Z)", _FLAGS)
_ODD_PATH = re.compile(r"""[%\\]|\A[\s"']|[\s"']\Z""")
# A server may take these for the home folder, a drive or a URL.
_NO_PLAIN_PATH = re.compile(r"\A(?:~|[A-Za-z][\w+.-]*:)|[\0-\x1f]")


class Check:
    """One condition on one argument. A dot in its name also leads into an object or a list."""

    def __init__(self, name: str, condition: Condition) -> None:
        self.name, self.condition = name, condition
        self._whole = _fitting(condition.schema) if condition.schema else None
        self._each = _test_of(condition)

    def passes(self, arguments: Json) -> bool:
        return all(map(self._admits, _values_at(arguments, self.name)))

    def _admits(self, value: Any) -> bool:
        if value is _ABSENT or value is None or value == []:
            return self.condition.optional
        if value is _UNCLEAR or (self._whole and not self._whole(value)):
            return False
        return all(map(self._each, _items_of(value)))

    def __str__(self) -> str:
        return f"`{self.name}` must be {_in_words(self.condition)}"


check_for = lru_cache(1024)(Check)


def _values_at(value: Any, name: str) -> Iterator[Any]:
    if type(value) is list and value:
        for item in value:
            yield from _values_at(item, name)
    elif type(value) is not dict:
        yield _ABSENT if value is None or value == [] else _UNCLEAR
    else:
        first, _, rest = name.partition(".")
        # Go's decoder, for one, takes a key in any case.
        folded = name.casefold(), first.casefold()
        if any(key.casefold() in folded and key != name and key != first for key in value):
            yield _UNCLEAR
        if name in value:
            yield value[name]
        if rest and first in value:
            yield from _values_at(value[first], rest)
        elif name not in value:
            yield _ABSENT


def _items_of(value: Any) -> Iterable[Any]:
    if type(value) is not list or not value:
        return (value,)
    return (leaf for item in value for leaf in _items_of(item))


def _test_of(condition: Condition) -> Test:
    tests: list[Test] = []
    if condition.under:
        tests.append(partial(_is_under, condition.under))
    if condition.domain:
        tests.append(partial(_is_in_domain, condition.domain))
    if condition.one_of is not None:
        tests.append(_one_of(json.loads(condition.one_of)))
    if condition.matches is not None:
        is_match = _fitting(json.dumps({"pattern": condition.anchored_pattern}))
        tests.append(lambda value: is_match(value) if _is_one_line(value) else None)
    if condition.min is not None or condition.max is not None:
        tests.append(partial(_is_between, condition.min, condition.max))
    if condition.opposite is not None:
        opposite = _test_of(condition.opposite)
        tests.append(lambda value: opposite(value) is False)

    def all_hold(value: Any) -> bool | None:
        verdicts = [test(value) for test in tests]
        return None if None in verdicts else all(verdicts)

    return tests[0] if len(tests) == 1 else all_hold


def _agreed(verdicts: Iterable[bool | None]) -> bool | None:
    distinct = set(verdicts)
    return distinct.pop() if len(distinct) == 1 else None


def _is_under(roots: tuple[str, ...], value: Any) -> bool | None:
    if type(value) is not str or not 0 < len(value) <= _MAX_CHARACTERS:
        return None
    if not _ODD_PATH.search(value):
        return _lies_in(roots, value)
    # Servers strip quotes and spaces, decode escapes, and take a backslash for a slash.
    readings = {value, value.strip(), value.strip().strip("\"'").strip()}
    readings |= {unquote(it) for it in readings}
    readings |= {it.replace("\\", "/") for it in readings}
    return _agreed(_lies_in(roots, it) for it in readings)


def _lies_in(roots: tuple[str, ...], path: str) -> bool | None:
    if _NO_PLAIN_PATH.search(path):
        return None
    if is_absolute := path.startswith("/"):
        path = f"/{path.lstrip('/')}"
    path = f"{posixpath.normpath(path).rstrip('/')}/"
    alike = [root for root in roots if root.startswith("/") == is_absolute]
    if not alike or path.startswith("../"):  # Where it leads depends on the server's folder.
        return None
    if any(root == "." or path.startswith(f"{root.rstrip('/')}/") for root in alike):
        return True
    # Some disks take a name in any case.
    is_alike = any(path.casefold().startswith(f"{root.casefold()}/") for root in alike)
    return None if is_alike else False


def _is_in_domain(domains: tuple[str, ...], value: Any) -> bool | None:
    if type(value) is not str or len(value) > _MAX_CHARACTERS:
        return None
    hosts, end = [], 0
    if (url := _URL.fullmatch(value)) and not _ADDRESS_INSIDE.search(value):
        hosts, end = [url[1] or url[2]], len(value)
    while end < len(value) and (address := _ADDRESS.match(value, end)):
        hosts.append(address[1] or address[2])
        end = address.end()
    if end < len(value):
        return None
    return _agreed(
        any(host == it or (it[0] == "*" and host.endswith(it[1:])) for it in domains)
        for host in map(str.lower, hosts)
    )


def _one_of(choices: list[Any]) -> Test:
    def kind(value: Any) -> type:
        return int if type(value) is float else type(value)

    kinds, typed = set(map(kind, choices)), {(kind(it), it) for it in choices}
    return lambda value: (kind(value), value) in typed if kind(value) in kinds else None


def _is_one_line(value: Any) -> bool:
    """A pattern's `.` stops at a line's end, so more lines would slip past its opposite."""
    return type(value) is str and "\n" not in value and "\r" not in value


def _is_between(least: float | None, most: float | None, value: Any) -> bool | None:
    if type(value) is not int and not (type(value) is float and math.isfinite(value)):
        return None
    return (least is None or value >= least) and (most is None or value <= most)


def _fitting(schema: str) -> Test:
    """Its patterns take linear time, so no value can make one run away."""
    import jsonschema_rs  # It is slow to import.

    validator = jsonschema_rs.validator_for(
        json.loads(schema),
        offline=True,
        validate_formats=True,
        pattern_options=jsonschema_rs.RegexOptions(),
    )

    def fits(value: Any) -> bool | None:
        try:
            return validator.is_valid(value)
        except ValueError:  # Such as a lone surrogate.
            return None

    return fits


def _in_words(condition: Condition) -> str:
    parts = [
        condition.under and f"a path under {' or '.join(condition.under)}",
        condition.domain and f"an address or URL at {' or '.join(condition.domain)}",
        condition.one_of and f"one of {condition.one_of}",
        condition.matches is not None and f"a line that matches {condition.matches}",
        condition.min is not None and f"a number of at least {condition.min:.15g}",
        condition.max is not None and f"a number of at most {condition.max:.15g}",
        condition.schema and f"valid under the schema {condition.schema[:300]}",
        condition.opposite and f"plainly not {_in_words(condition.opposite)}",
    ]
    return ", and ".join(part for part in parts if isinstance(part, str))
