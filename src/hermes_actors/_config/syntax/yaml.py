"""YAML, for configurations and OpenAPI specs alike, built from the parser's events.

Nothing is constructed from tags, and limits are checked as the events arrive, so a hostile file
is refused before it has cost anything.
"""

import re
from collections.abc import Iterator

import yaml
from attrs import define, field

from ..._errors import ConfigError
from .document import MAX_DEPTH, Bare, Data, Fault, Null, Table, too_deep
from .text import file_error

MAX_ALIASED_CHARACTERS = 1_000_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_LITERAL_TAG = re.compile(r"tag:yaml\.org,2002:(int|float|bool|null)")
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|timestamp)")

# What a line that does not parse may look like, and the remedy for that.
_REMEDIES = (
    (r"^```", "remove the ``` lines around the text"),
    (r"^[ -]*\t", "a tab is used for indentation; use spaces"),
    (r"^ *[\xa0\u2000-\u200b\u3000]", "a special space is used for indentation; use plain spaces"),
    (r"[\[{].*(?<![\"'])\$\{", "inside [...] or {...}, put quotes around a value with ${...}"),
    (r"[:\[,-] *[*@`%&]", "put quotes around a value that starts with *, @, `, % or &"),
    (r'"[^"]*\\', "inside double quotes, write a backslash twice, or use single quotes"),
    (r": [^\"'{\[]*: ", "put quotes around a value that holds a colon and a space"),
    (r"^ *[\w-]+:\S", "put a space after the colon"),
)


def parse_yaml(
    text: str, file: str, *, max_depth: int = MAX_DEPTH, max_aliased: int = MAX_ALIASED_CHARACTERS
) -> Data:
    events = yaml.parse(text, Loader=_LOADER)
    try:
        return _Builder(events, file, max_depth, max_aliased).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file, max_depth) from None
    except yaml.YAMLError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        raise file_error(file, line, "holds a control character; remove it") from None


@define
class _Builder:
    """Turns events into data, and counts what aliases add to it."""

    events: Iterator[yaml.Event]
    file: str
    max_depth: int
    max_aliased: int
    # Each anchor's value, size and height, as if the aliases in it were written out.
    anchors: dict[str, tuple[Data, int, int]] = field(factory=dict)
    size: int = 0
    aliased: int = 0
    deepest: int = 0

    def document(self) -> Data:
        found: Data = Null()
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self.value(event, 0)
            if isinstance(found, Null):
                found = value
            elif not isinstance(value, Null):
                message = "a second YAML document starts here; remove the `---` above it"
                raise file_error(self.file, _line(event), message)
        return found

    def value(self, event: yaml.Event, depth: int) -> Data:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.anchor is None:
            return self.content(event, depth)
        size, deepest, self.deepest = self.size, self.deepest, depth
        self.anchors[event.anchor] = (Fault("is an alias that holds itself; write it out"), 0, 0)
        data = self.content(event, depth)
        self.anchors[event.anchor] = (data, self.size - size, self.deepest - depth)
        self.deepest = max(deepest, self.deepest)
        return data

    def content(self, event: yaml.ScalarEvent | yaml.CollectionStartEvent, depth: int) -> Data:
        data: Data
        self.size += 1
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            data = event.value
            if event.implicit[0] or _LITERAL_TAG.fullmatch(event.tag or ""):
                data = Null(event.value) if event.value in _NULLS else Bare(event.value)
        else:
            self.reach(depth + 1, event)
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            data = self.mapping(depth + 1) if is_mapping else self.sequence(depth + 1)
        if event.tag and not _CORE_TAG.fullmatch(event.tag):
            remedy = "put quotes around a value starting with !"
            return Fault(f"YAML tags are not supported; {remedy}", data)
        return data

    def sequence(self, depth: int) -> list[Data]:
        items = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.value(event, depth))
        return items

    def mapping(self, depth: int) -> Data:
        table, fault = Table(), None
        merged: list[Data] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, value = self.value(event, depth), self.value(next(self.events), depth)
            if key == "<<" and isinstance(key, Bare):
                merged += value if isinstance(value, list) else [value]
            elif isinstance(key, str | Null):
                table.add(key if isinstance(key, str) else key.text, value, _line(event))
            else:
                fault = Fault(
                    "has a key that is not text; put quotes around {{...}} or [...]", table
                )
        for source in merged:
            if not isinstance(source, Table):
                return Fault("`<<` takes the alias of a mapping that is defined above it")
            for name in [name for name in source if name not in table]:
                table.add(name, source[name], source.lines[name])
        return fault or table

    def alias(self, event: yaml.AliasEvent, depth: int) -> Data:
        if event.anchor not in self.anchors:
            return Fault("is an alias with no anchor; put quotes around a value that starts with *")
        data, size, height = self.anchors[event.anchor]
        self.reach(depth + height, event)
        self.size += size
        self.aliased += size
        if self.aliased > self.max_aliased:
            message = f"YAML aliases expand to over {self.max_aliased:,} characters"
            raise file_error(self.file, _line(event), f"{message}; use fewer")
        return data

    def reach(self, depth: int, event: yaml.Event) -> None:
        if depth > self.max_depth:
            raise too_deep(self.file, _line(event), self.max_depth)
        self.deepest = max(self.deepest, depth)


def _line(event: yaml.Event) -> int | None:
    return event.start_mark.line + 1 if event.start_mark else None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str, max_depth: int) -> ConfigError:
    mark = error.problem_mark
    # These two are noticed only further down, so the place where they began says more.
    if error.context_mark and re.search("expected ':'|end of stream", error.problem or ""):
        mark = error.context_mark
    if mark is None:
        return file_error(file, None, f"invalid YAML: {error.problem}")
    if "nesting depth" in (error.problem or ""):  # The scanner reads ahead of our own check.
        return too_deep(file, mark.line + 1, max_depth)
    line = "".join(text.split("\n")[mark.line : mark.line + 1])[:500]
    remedy = next(
        (remedy for shape, remedy in _REMEDIES if re.search(shape, line)),
        "check the indentation, quotes and brackets here and just above",
    )
    message = f"invalid YAML at column {mark.column + 1} ({error.problem}): {remedy}"
    return file_error(file, mark.line + 1, message)
