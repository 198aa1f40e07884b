"""A parsed spec, and the references within it and to its other files.

When a file is parsed, each `$ref` in it is rewritten to start from the spec. So a reference means
the same wherever it is carried, and one target has one spelling. The spec's own address is "".
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from urllib.parse import urljoin

from ...._schemas.pointers import look_up, parse_pointer
from . import swagger
from .parsing import Json, Unmappable, listed, parse, table

# Given addresses, it returns each file, or else the words for why it cannot be had.
Read = Callable[[list[str]], Sequence[bytes | str]]

_MAX_HOPS = 32
# No tool is likely to need what is under these keys, so its files are read only on demand.
_SELDOM_NEEDED = re.compile(r"x-.*|examples?|[345](\d\d|XX)|default|headers|links|callbacks|tags")


def _read_nothing(addresses: list[str]) -> list[str]:
    return ["is outside the spec"] * len(addresses)


class Document:
    """An OpenAPI 3 or Swagger 2.0 spec. Making one raises `Unmappable` for anything else."""

    def __init__(self, data: bytes, location: str = "", read: Read = _read_nothing) -> None:
        self.root = root = table(parse(data))
        self.is_swagger = "swagger" in root
        key, major = ("swagger", "2") if self.is_swagger else ("openapi", "3")
        if not str(root.get(key)).startswith(major):
            raise Unmappable("has neither `openapi: 3.x` nor `swagger: '2.0'` at its top")
        self._location, self._read = location, read
        self._parsed: dict[str, object] = {"": root}
        self._unparsed: dict[str, bytes | str] = {}
        # These are asked for along with the next file that is needed, to save round trips.
        self._foreseen: dict[str, None] = {}
        self._rewrite_references(root, "")

    @cached_property
    def paths(self) -> Json:
        try:
            paths = self.follow(self.root.get("paths"))
        except Unmappable as error:
            raise Unmappable(f"has `paths` that cannot be read: {error}") from None
        return {path: item for path, item in paths.items() if not path.startswith("x-")}

    @cached_property
    def servers(self) -> list[str]:
        """The server addresses of the whole spec or, if it names none, of its first path."""
        if self.is_swagger:
            return swagger.servers(self.root)
        first: Json = {}
        with suppress(Unmappable):
            first = self.follow(next(iter(self.paths.values()), None))
        return self.servers_of(self.root, first, *map(table, first.values()))

    @cached_property
    def schemes(self) -> Json:
        where = "#/securityDefinitions" if self.is_swagger else "#/components/securitySchemes"
        declared, found = {}, {}
        with suppress(Unmappable):
            declared = self.follow({"$ref": where})
        for name, given in declared.items():
            with suppress(Unmappable):
                scheme = swagger.security_scheme(self.follow(given))
                found[name] = {
                    key: str(scheme.get(key)) for key in ("type", "in", "name", "scheme")
                }
        return found

    def servers_of(self, *holders: Json) -> list[str]:
        """The addresses that the first of these to have any gives, with their variables filled."""
        for holder in holders:
            servers = map(self.follow, listed(self.resolve(holder.get("servers"))))
            if found := [_url_of(server) for server in servers if "url" in server]:
                return found
        return []

    def follow(self, value: object) -> Json:
        """Return the object that `value` is or refers to."""
        found = self.resolve(value)
        if found is not value and not isinstance(found, dict | bool):
            raise Unmappable(f"{table(value)['$ref']} does not point to an object")
        return table(found)

    def text(self, value: object) -> str:
        """Return a description. One that is in another file is not worth losing a tool over."""
        with suppress(Unmappable):
            if isinstance(found := self.resolve(value), str):
                return found
        return ""

    def resolve(self, value: object, hops: int = 0) -> object:
        """Return what `value` refers to, under the keys that stand beside its `$ref`."""
        while isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
            if (hops := hops + 1) > _MAX_HOPS:
                raise Unmappable("a $ref leads back to itself")
            beside = {key: each for key, each in value.items() if key != "$ref"}
            target = self.find(reference, hops)
            value = target | beside if isinstance(target, dict) else target
        return value

    def find(self, reference: str, hops: int = 0) -> object:
        """Return the target of a reference. Its pointer may lead through other references."""
        address, _, fragment = reference.partition("#")
        is_pointer = fragment.startswith("/") or (address and not fragment)
        node = self._file(address) if is_pointer else None
        for step in parse_pointer("" if fragment == "/" else fragment):
            node = look_up(node if step in table(node) else self.resolve(node, hops), (step,))
        if node is None or node is self.root:
            raise Unmappable(f"{reference} points to nothing")
        return node

    def _file(self, address: str) -> object:
        if address not in self._parsed:
            if address not in self._unparsed:
                foreseen, self._foreseen = self._foreseen | {address: None}, {}
                wanted = [it for it in foreseen if it not in self._parsed]
                wanted = [it for it in wanted if it not in self._unparsed]
                self._unparsed |= zip(wanted, self._read(wanted), strict=True)
            try:
                if isinstance(data := self._unparsed[address], str):
                    raise Unmappable(data)
                self._parsed[address] = parse(data)
            except Unmappable as error:
                self._unparsed[address] = str(error)
                raise Unmappable(f"{address} {error}") from None
            del self._unparsed[address]
            self._rewrite_references(self._parsed[address], address)
        return self._parsed[address]

    def _rewrite_references(self, content: object, own_address: str) -> None:
        waiting = [(content, True)]
        while waiting:
            node, is_likely = waiting.pop()
            if isinstance(node, list):
                waiting += [(each, is_likely) for each in node]
            elif isinstance(node, dict):
                if isinstance(node.get("$ref"), str):
                    target, _, fragment = node["$ref"].partition("#")
                    address = self._address(target, own_address) if target else own_address
                    node["$ref"] = f"{address}#{fragment}" if fragment else address
                    self._foreseen |= {address: None} if is_likely else {}
                waiting += [
                    (each, is_likely and not _SELDOM_NEEDED.fullmatch(key))
                    for key, each in node.items()
                    if isinstance(each, dict | list)
                ]

    def _address(self, target: str, start: str) -> str:
        """Return a file's address, relative if it can be, so that moving a spec changes no tool."""
        try:
            url = urljoin(urljoin(self._location, start), target)
        except ValueError:
            return "about:invalid"
        folder = self._location.rpartition("/")[0] + "/"
        if url == self._location:
            return ""
        return f"./{url.removeprefix(folder)}" if url.startswith(folder) else url


def _url_of(server: Json) -> str:
    def fill(match: re.Match[str]) -> str:
        return str(table(table(server.get("variables")).get(match[1])).get("default", match[0]))

    return re.sub(r"\{([^{}]*)\}", fill, str(server["url"]))
