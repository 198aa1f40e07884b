"""A parsed file, whatever its format.

Every scalar is the text that was typed: only the key that it belongs to can say whether `no` or
`1.10` is meant as text. What is wrong in one place becomes a `Fault` there, and is raised when
that place is read, so it costs one entry, or nothing in a section that we ignore.
"""

import json
import re
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from ..._errors import ConfigError
from ..secrets import names_a_credential
from .text import file_error, placed

MAX_DEPTH = 100

_LITERAL = re.compile(r"(?i)true|false|-?(0|[1-9]\d{0,99})(\.\d+)?(e[-+]?\d{1,2})?", re.ASCII)

# The way from the top of a document to one of its values.
Keys: TypeAlias = tuple[str, ...]
# A `Node` inside data is a value that was moved, and still reports the place where it was typed.
Data: TypeAlias = "str | Null | Fault | Table | list[Data] | Node"


class Bare(str):
    """A scalar that had no quotes. That matters only in a schema, where no key says its type."""

    __slots__ = ()


@frozen
class Null:
    """No value, and the word that was typed for it."""

    text: str = ""


@frozen
class Fault:
    """A mistake in one place of a file."""

    message: str
    # What a lenient reader may take in its place, such as the last value of a repeated key.
    instead: "Data | None" = field(default=None, eq=False, repr=False)


class Table(dict[str, Data]):
    """A mapping that knows the line of each key."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str, int | None] = {}

    def add(self, key: str, value: Data, line: int | None = None) -> None:
        key = str(key)
        if key in self:
            first = f" (first on line {self.lines[key]})" if self.lines[key] else ""
            value = Fault(f"duplicate key{first}; keep one of the two", value)
        self[key] = value
        self.lines[key] = line


@frozen
class Node:
    """A value and its place."""

    data: Data
    file: str
    line: int | None = None
    key: str = ""

    def say(self, message: str) -> str:
        # After `TOKEN: `, the message would be taken for the token, and be redacted.
        last = self.key.rpartition(".")[2]
        colon = " - " if last not in ("auth", "key") and names_a_credential(last) else ": "
        about = colon.join(filter(None, [self.key, message]))
        return placed(self.file, self.line, about)

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.say(message))

    def holding(self, data: Data) -> "Node":
        return evolve(self, data=data)

    @property
    def is_null(self) -> bool:
        return isinstance(self.data, Null)

    @property
    def is_empty(self) -> bool:
        return self.is_null or not self.data

    @property
    def is_table(self) -> bool:
        return isinstance(self.data, Table)

    @property
    def is_list(self) -> bool:
        return isinstance(self.data, list)

    def text(self) -> str:
        """Return the scalar as it was typed."""
        if isinstance(self.data, Null):
            return self.data.text
        if isinstance(self.data, str):
            return str(self.data)
        raise self._expected("a single value", "; put it in quotes if it is meant as text")

    def value(self) -> Any:
        """Return plain JSON data, with nothing filled in."""
        if self.is_table:
            return {key: node.value() for key, node in self.entries().items()}
        if self.is_list:
            return [item.value() for item in self.items()]
        if self.is_null:
            return None
        is_literal = isinstance(self.data, Bare) and _LITERAL.fullmatch(self.data)
        return json.loads(self.text().lower()) if is_literal else self.text()

    def as_typed(self) -> Any:
        """Like `value`, but `1.10` stays as it was typed."""
        if self.is_table:
            return {key: node.as_typed() for key, node in self.entries().items()}
        if self.is_list:
            return [item.as_typed() for item in self.items()]
        if self.is_null:
            return None if self.text() else ""
        value = self.value()
        return value if str(value).lower() == self.text().lower() else self.text()

    def has(self, *keys: str) -> bool:
        parent = self.at(*keys[:-1]).data
        return isinstance(parent, Table) and keys[-1] in parent

    def at(self, *keys: str) -> "Node":
        """Return the value under these keys. One that is not there is null."""
        if not keys:
            return self
        if isinstance(self.data, Fault):
            raise self.error(self.data.message)
        return (self.entries()[keys[0]] if self.has(keys[0]) else self.holding(Null())).at(
            *keys[1:]
        )

    def texts(self) -> list[str]:
        """Return the scalars of a list."""
        return [item.text() for item in self.items() if isinstance(item.data, str)]

    def items(self) -> list["Node"]:
        """Return a list's items. A single value counts as a list of one."""
        if self.is_null:
            return []
        if isinstance(self.data, Fault):
            raise self.error(self.data.message)
        if not isinstance(self.data, list):
            return [self]
        return [
            self._child(item, f"{self.key}[{index}]", _first_line(item))
            for index, item in enumerate(self.data)
        ]

    def entries(self) -> dict[str, "Node"]:
        if self.is_null or self.data == []:
            return {}
        if not isinstance(self.data, Table):
            raise self._expected("a mapping", "; write `key: value` pairs, indented beneath it")
        prefix = f"{self.key}." if self.key else ""
        # A slip such as `{TOKEN=abc}` or `{TOKEN abc}` makes a secret part of a key.
        holds_secrets = self.key.lower().endswith(("env", "environment", "headers"))
        value_in_key = r"(?s)([=:\s]).+" if holds_secrets else r"(?s)([=:]).+"
        return {
            key: self._child(
                value, prefix + shown(re.sub(value_in_key, r"\1...", key)), self.data.lines[key]
            )
            for key, value in self.data.items()
        }

    def _child(self, data: Data, key: str, line: int | None) -> "Node":
        return data if isinstance(data, Node) else Node(data, self.file, line or self.line, key)

    def _expected(self, wanted: str, remedy: str) -> ConfigError:
        if isinstance(self.data, Fault):
            return self.error(self.data.message)
        found = "a mapping" if self.is_table else "a list" if self.is_list else "a single value"
        return self.error(f"expected {wanted}, found {found}{remedy}")


def table_of(nodes: dict[str, Node]) -> Table:
    table = Table()
    for key, node in nodes.items():
        table.add(key, node)
    return table


def too_deep(file: str, line: int | None = None, limit: int = MAX_DEPTH) -> ConfigError:
    return file_error(file, line, f"nested more than {limit} levels deep; flatten it")


def shown(name: str) -> str:
    """Return a name for a message. People paste a key where a name belongs, so cut one short."""
    for run in re.finditer(r"[A-Za-z0-9]{12,}", name[:80]):
        if len(run[0]) >= 32 or sum(map(str.isdigit, run[0])) > 2:
            return f"{name[: run.start()]}..."
    return name[:80]


def _first_line(data: Data) -> int | None:
    return next(iter(data.lines.values()), None) if isinstance(data, Table) else None
