"""From nodes to typed values. The models' annotations drive it, through cattrs."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
import cattrs

from .._errors import ConfigError
from .._params import object_schema
from .._text import from_the_system
from .models import NO_KEY, Bounds
from .origin import Origin
from .secrets import Secrets
from .syntax.document import Node
from .syntax.spelling import FALSE, TRUE, closest, did_you_mean, fold, sort_keys
from .variables import Variables

T = TypeVar("T")

# A comma inside a glob's brackets separates nothing.
_LISTED = re.compile(r"(?:\[[^\]\[]*+\]|[^,\n])++")
_LIST_IN_QUOTES = re.compile(r"\[((?:\[[^\]\[]*+\]|[^\]\[])*+)\]")
# What a word processor makes of quotes. YAML would take them for part of the value.
_IN_CURLY_QUOTES = re.compile("[\u201c\u201d\u201e\u2018].*[\u201c\u201d\u2019]")


def keys_of(model: type) -> list[str]:
    return [field.name for field in attrs.fields(model) if field.metadata != NO_KEY]


class Reader:
    """Reads the values of one configuration, and keeps what it notices on the way."""

    def __init__(self, origin: Origin, environ: Mapping[str, str]) -> None:
        self.origin = origin
        self.environ = environ
        self.secrets = Secrets()
        self.warnings: list[str] = []
        self.variables = Variables(origin, environ, self.secrets, self.warnings)
        self._converter = converter = cattrs.BaseConverter(detailed_validation=False)
        converter.register_structure_hook(str, lambda node, _: self.word(node))
        converter.register_structure_hook(bool, lambda node, _: self.boolean(node))
        converter.register_structure_hook(Path, lambda node, _: self.path(node))
        converter.register_structure_hook_func(attrs.has, self._model)
        for origins, hook in [
            ((Annotated,), self._bounded),
            ((Literal,), lambda node, kind: self.choice(node, get_args(kind))),
            ((tuple,), lambda node, _: self.words(node)),
        ]:
            converter.register_structure_hook_func(_has_origin(origins), hook)
        converter.register_structure_hook_func(_has_origin((Union, UnionType)), self._optional)

    @contextmanager
    def reading_from(self, origin: Origin) -> Iterator[None]:
        """Have paths start elsewhere for a while. The .env files stay those of the file."""
        before, self.origin = self.origin, origin
        self.variables.move_to(origin)
        try:
            yield
        finally:
            self.origin = before
            self.variables.move_to(before)

    def change_environ(self, environ: Mapping[str, str]) -> None:
        """Fill in what is read from now on with these variables."""
        before, self.environ = self.variables, environ
        self.variables = Variables(self.origin, environ, self.secrets, self.warnings)
        self.variables.add_printed(before.printed)
        self.variables.files[:0] = before.files

    def warn(self, node: Node, message: str) -> None:
        self.warnings.append(node.say(message))

    def build(self, model: type[T], entries: Mapping[str, Node]) -> T:
        """Make a model from those of the entries that are its fields. Null means the default."""
        given = {key: node for key, node in entries.items() if not node.is_null}
        while True:
            try:
                return self._converter.structure_attrs_fromdict(given, model)
            except ConfigError as error:
                known = {key: node for key, node in given.items() if not self.awaits(error, node)}
                if known == given:
                    raise
                given = known

    def awaits(self, error: ConfigError, node: Node | None = None) -> bool:
        """Whether a draft's error is in a value that only a replica can fill in, such as `node`."""
        places = self.variables.unknown_places
        wanted = places if node is None else places & {node.say("")}
        return any(str(error).startswith(f"{place}: ") for place in wanted)

    def file(self, node: Node, path: Path, exists: Callable[[Path], bool] = os.path.isfile) -> Path:
        if not (self.origin.is_draft or exists(path)):
            raise node.error(f"names no file; a relative path starts at {self.origin.folder}")
        return path

    def build_from(self, model: type[T], entries: Mapping[str, Node], keys: Iterable[str]) -> T:
        """Make a source's model from the keys that every source has, and from `keys`."""
        wanted = entries.keys() & {"name", "trust", "pin", *keys}
        return self.build(model, {key: entries[key] for key in wanted})

    def known_keys(self, table: Node, known: Collection[str]) -> dict[str, Node]:
        """Return the entries of a mapping in which an unknown key is an error."""
        entries, unknown = sort_keys(table, known)
        for key, node in unknown.items():
            raise node.error(f"unknown key; {did_you_mean(key, known)}")
        return entries

    def forgiving_keys(
        self, table: Node, known: Collection[str], aliases: Mapping[str, str] | None = None
    ) -> dict[str, Node]:
        """Return the entries of a mapping in which an unknown key does no harm."""
        entries, unknown = sort_keys(table, known, aliases)
        for key, node in unknown.items():
            guess = closest(key, known)
            self.warn(
                node, "unknown key, ignored" + (f"; did you mean `{guess}`?" if guess else "")
            )
        return entries

    def text(self, node: Node) -> str:
        """Return a value whole, with its variables filled in."""
        if _IN_CURLY_QUOTES.fullmatch(node.text()):
            raise node.error("has curly quotes; replace them with straight ones")
        text = self.variables.expand(node.text(), node)
        # Surrogates up from DC80 stand for the bytes of a name that is not UTF-8, and are fine.
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
            raise node.error("holds a NUL or half of a surrogate pair; remove it")
        return from_the_system(text)

    def word(self, node: Node) -> str:
        return self.text(node).strip()

    def words(self, node: Node) -> tuple[str, ...]:
        """Read a list of names, which may be typed as one text with commas."""
        # Two names that are misread as one would match nothing, and so would forbid nothing.
        if isinstance(node.data, str):
            words = _split_names(self.word(node))
            if any(len(word.split()) > 1 for word in words):
                raise node.error("could be one name or several; write a list, such as [a, b]")
            return words
        words = tuple(self.word(item) for item in node.items())
        if not all(words):
            raise node.error("has an empty item; fill it in or remove it")
        if any(len(_LISTED.findall(word)) > 1 for word in words):
            raise node.error("has an item with a comma in it; make an item of each name")
        if any(len(word.split()) > 1 for word in words):
            self.warn(node, "an item with a space is read as one name; put commas between names")
        return words

    def path(self, node: Node) -> Path:
        if not (text := self.word(node)):
            raise node.error("is empty; give a path or remove the key")
        return self.origin.resolve(text)

    def boolean(self, node: Node) -> bool:
        word = self.word(node).lower()
        if word not in TRUE | FALSE:
            raise node.error("expected true or false")
        return word in TRUE

    def choice(self, node: Node, choices: Collection[str]) -> str:
        word = self.word(node)
        for choice in choices:
            if fold(choice) == fold(word):
                return choice
        raise node.error(f"unknown value; {did_you_mean(word, choices)}")

    def number(self, node: Node) -> float:
        try:
            number = float(self.word(node))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise node.error("expected a plain number, such as 30 or 2.5, with no unit")
        return number

    def _bounded(self, node: Node, annotated: Any) -> float:
        kind, bounds = get_args(annotated)
        assert isinstance(bounds, Bounds)
        number = self.number(node)
        if kind is int and not number.is_integer():
            raise node.error("expected a whole number")
        if bounds.floor is not None and number < bounds.floor:
            self.warn(node, f"raised to {bounds.floor}, the lowest value allowed")
            number = bounds.floor
        if number <= bounds.above:
            raise node.error(f"must be more than {bounds.above}")
        if not bounds.least <= number <= bounds.most:
            limit = f"least {bounds.least}" if number < bounds.least else f"most {bounds.most}"
            raise node.error(f"must be at {limit}")
        return int(number) if kind is int else number

    def _optional(self, node: Node, union: Any) -> object:
        (kind,) = (kind for kind in get_args(union) if kind is not NoneType)
        return self._converter.structure(node, kind)

    def _model(self, node: Node, model: type) -> object:
        entries = self.known_keys(node, keys_of(model))
        for field in attrs.fields_dict(model).values():
            given = field.name in entries and not entries[field.name].is_null
            if field.default is attrs.NOTHING and not given:
                raise missing(node, field.name)
        return self.build(model, entries)


def check_name(name: str, table: Node) -> None:
    if not name or not name.isprintable():
        raise table.error("needs a `name` of printable characters")


def missing(table: Node, key: str) -> ConfigError:
    return table.error(f"`{key}` is missing; add it")


def _split_names(text: str) -> tuple[str, ...]:
    if listed := _LIST_IN_QUOTES.fullmatch(text):
        text = listed[1]
    return tuple(filter(None, (name.strip().strip("\"'") for name in _LISTED.findall(text))))


def _has_origin(origins: Iterable[object]) -> Any:
    return lambda kind: get_origin(kind) in origins


def read_schema(node: Node, required: Iterable[str] = (), *, is_open: bool) -> dict[str, Any]:
    """Read a declared schema. A broken one is a mistake, whereas a server's is repaired."""
    import jsonschema_rs  # Few configurations need it.

    given = node.value()
    if not isinstance(given, dict):
        raise node.error("expected a JSON Schema, or a mapping of names to schemas")
    if isinstance(kind := given.get("type"), str) and kind != "object" and len(given) == 1:
        raise node.error("must describe an object; for a field named `type`, write {type: {...}}")
    try:
        schema = object_schema(given, required, is_open=is_open)
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, TypeError, jsonschema_rs.ReferencingError) as error:
        raise node.error(f"is not a valid schema: {str(error).splitlines()[0][:200]}") from None
    if schema["type"] != "object":
        raise node.error("must describe an object")
    return schema
