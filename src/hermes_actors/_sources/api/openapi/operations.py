"""Each operation of a spec as a tool."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from attrs import asdict, evolve

from ...._catalog.names import without_source
from ...._catalog.patterns import covers, covers_loosely
from ...._protocol.codec import MAX_NESTING, as_text, nests_deeper
from ..operation import DELIMITERS, Body, Operation, Parameter, is_json
from . import swagger
from .document import Document
from .parsing import Json, Unmappable, listed, table
from .schemas import Definition, Schemas

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
_OPERATION_KEY = re.compile(
    r"operationId|summary|description|externalDocs|tags|deprecated|security|servers|schemes"
    r"|parameters|requestBody|responses|callbacks|consumes|produces|x-.*"
)
_USUAL_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_STYLES = ("simple", "label", "matrix", "form", "deepObject", *DELIMITERS)
# These belong to the request itself, whatever a spec says.
_OWN_HEADERS = re.compile(
    r"accept|authorization|connection|content-(type|length)|cookie|expect|host|te|upgrade"
    r"|transfer-encoding|proxy-.*"
)
_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_FILE = {"type": "string", "description": "Text, or data:TYPE;name=FILENAME;base64,DATA"}
_STEPS = r"(/[\w~-][\w.~-]*)*/?"
_ONE_TYPE = r"[A-Za-z0-9.+-]+/[A-Za-z0-9.+-]+"
_MAX_OPERATIONS = 20_000
_MAX_DESCRIPTION = 2000
# It leaves room for the message that lists the tool.
_MAX_NESTING = MAX_NESTING - 10


def map_operations(
    document: Document,
    include: Sequence[str] | None,
    exclude: Sequence[str],
    taken: Sequence[str],
    source: str = "",
) -> Iterator[Json]:
    """`taken` are the headers and query parameters that the entry sets, as "header X-Key"."""
    found = []
    for path, given in document.paths.items():
        try:
            item = document.follow(given)
        except Unmappable as error:
            yield {"skipped": f"{path}: {error}"}
            continue
        for method in filter(item.__contains__, _METHODS):
            try:
                found.append((method, path, item | {method: _operation(document, item[method])}))
            except Unmappable as error:
                yield {"skipped": f"{method.upper()} {path}: {error}"}
    keys = [
        f"{it['in']} {it['name']}" for it in document.schemes.values() if it["type"] == "apiKey"
    ]
    reserved = {name.lower() for name in (*taken, *keys)}
    converted: dict[str, Definition] = {}
    barred = {pattern: without_source(source, [pattern]) for pattern in exclude}
    for index, (name, (method, path, item)) in enumerate(zip(_names(found), found, strict=True)):
        operation, label = item[method], f"{method.upper()} {path}"
        spellings = [name, str(operation.get("operationId", name))]
        spellings += [f"tag:{tag}" for tag in listed(operation.get("tags"))]
        excluding = [it for it, forms in barred.items() if covers_loosely(forms, *spellings)]
        if excluding or (include is not None and not covers(include, *spellings)):
            yield {"withheld": name, "by": excluding}
            continue
        try:
            if index >= _MAX_OPERATIONS:
                raise Unmappable(f"only the first {_MAX_OPERATIONS:,} operations are read")
            schema, way = _Mapping(document, reserved, converted).run(method, path, item)
            if nests_deeper(schema, _MAX_NESTING):
                raise Unmappable(f"its schema is nested more than {_MAX_NESTING} deep")
        except Exception as error:  # Whatever shape it has, it must cost no other operation.
            why = error if isinstance(error, Unmappable) else f"it is malformed ({error!r:.100})"
            yield {"skipped": f"{label}: {why}"}
            continue
        words = dict.fromkeys(
            document.text(operation.get(key)) for key in ("summary", "description")
        )
        description = "\n\n".join(filter(None, words)).strip()[:_MAX_DESCRIPTION] or label
        tool: Json = {"name": name, "description": description, "inputSchema": schema}
        tool |= {"_meta": {"hermes-actors/operation": label}}  # So that a pin covers it.
        yield {"tool": tool, "way": asdict(way)}


def _operation(document: Document, given: object) -> Json:
    """Return an operation. Anything else is refused, or it would be a tool with no arguments."""
    found = document.resolve(given)
    if not isinstance(found, dict) or (found and not any(map(_OPERATION_KEY.fullmatch, found))):
        raise Unmappable("it is not an operation")
    return found


def _names(found: list[tuple[str, str, Json]]) -> list[str]:
    """Name the operations. If two want one name, neither gets it, nor the other's rules."""

    def tidy(text: object) -> str:
        return re.sub(r"[^A-Za-z0-9_-]+", "_", str(text)).strip("_")[:200]

    places = [re.sub("_+", "_", tidy(f"{method}_{path}")) for method, path, _ in found]
    ids = [tidy(item[method].get("operationId") or "") for method, _, item in found]
    counts = Counter(own or place for own, place in zip(ids, places, strict=True))
    names = [
        place if not own else own if counts[own] == 1 else f"{own}_{place}"
        for own, place in zip(ids, places, strict=True)
    ]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name}_{zlib.crc32(ascii(where[:2]).encode()):08x}"
        for name, where in zip(names, found, strict=True)
    ]


def _styled(field: str, encoding: Json) -> Parameter:
    style = (
        "json" if is_json(str(encoding.get("contentType"))) else str(encoding.get("style", "form"))
    )
    explode = encoding.get("explode", style in ("form", "deepObject")) is True
    parameter = Parameter(argument=field, name=field, place="query", style=style, explode=explode)
    return evolve(parameter, allows_reserved=encoding.get("allowReserved") is True)


def _preferred(kinds: list[str]) -> str | None:
    """Return an `Accept` header. It has no wildcard, which some frameworks take for a browser."""
    kinds = [kind for kind in kinds if re.fullmatch(r"[!-~]+/[ -~]*[!-~]", kind)]
    plain = [kind for kind in kinds if kind.partition(";")[0].strip() == "application/json"]
    others = [kind for kind in kinds if is_json(kind.partition(";")[0].strip())]
    return ", ".join(dict.fromkeys(plain[:1] or others or kinds)) or None


class _Mapping:
    """Builds one operation's input schema, and the `Operation` that turns it into a request."""

    def __init__(
        self, document: Document, reserved: Collection[str], converted: dict[str, Definition]
    ) -> None:
        self._document = document
        self._reserved = reserved
        self._schemas = Schemas(document, converted)
        self._properties: Json = {}
        self._required: list[str] = []
        # What the schema says of the arguments that it does not name.
        self._others: Json = {"additionalProperties": False}

    def run(self, method: str, path: str, item: Json) -> tuple[Json, Operation]:
        if not path.startswith("/") or {".", ".."} & set(path.split("/")):
            raise Unmappable("its path must start with a slash, and have no `..` in it")
        operation = item[method]
        given, given_body = self._request(item, operation)
        declared = {(each.get("in"), each.get("name")): each for each in given}
        in_path = dict.fromkeys(re.findall(r"\{([^{}/]+)\}", path))
        # A placeholder is a parameter even if the spec forgets to say so.
        ordered = [declared.get(("path", name), {"in": "path", "name": name}) for name in in_path]
        ordered += [each for (place, _), each in declared.items() if place != "path"]
        parameters = tuple(filter(None, map(self._add_parameter, ordered)))
        body = None
        if method not in ("get", "head") or given_body.get("required") is True:
            body = self._add_body(given_body)

        schema: Json = {"type": "object", "properties": self._properties}
        schema |= {"required": list(dict.fromkeys(self._required))} if self._required else {}
        schema |= self._others
        schema |= {"$defs": definitions} if (definitions := self._schemas.definitions()) else {}
        security = operation.get("security", self._document.root.get("security"))
        return schema, Operation(
            method=method.upper(),
            template=self._below_the_server(self._document.servers_of(operation, item)) + path,
            parameters=parameters,
            body=body,
            accept=_preferred(self._response_types(operation)),
            security=None if security is None else tuple(tuple(table(s)) for s in listed(security)),
        )

    def _request(self, item: Json, operation: Json) -> tuple[list[Json], Json]:
        """Return the parameters, of which the later ones count, and the request body."""
        document = self._document
        lists = [document.resolve(it.get("parameters")) or [] for it in (item, operation)]
        if not all(isinstance(each, list) for each in lists):
            raise Unmappable("its `parameters` are not a list")
        given = [document.follow(each) for parameters in lists for each in listed(parameters)]
        body = document.follow(declared := operation.get("requestBody"))
        if declared and "content" not in body and (not body or "schema" in body):
            raise Unmappable("its `requestBody` has no `content`")
        if document.is_swagger and not body:
            return swagger.request(given, self._swagger_types(operation, "consumes"))
        return given, body

    def _response_types(self, operation: Json) -> list[str]:
        """Return the media types of its successes. A bad `$ref` among them is ignored."""
        if self._document.is_swagger:
            return self._swagger_types(operation, "produces")
        kinds, follow = [], self._document.follow
        with suppress(Unmappable):
            responses = follow(operation.get("responses"))
            for status in [it for it in responses if it.startswith("2")] or ["default"]:
                kinds += list(follow(follow(responses.get(status)).get("content")))
        return kinds

    def _swagger_types(self, operation: Json, key: str) -> list[str]:
        return list(map(str, listed(operation.get(key, self._document.root.get(key)))))

    def _below_the_server(self, own: list[str]) -> str:
        """Return the path from the spec's server to an operation's `own` one.

        A server anywhere else is refused, since it would get credentials that are not meant for it.
        """
        usual = [server.rstrip("/") for server in self._document.servers or [""]]
        for server, base in product(own, usual):
            if f"{server}/".startswith(f"{base}/") and re.fullmatch(_STEPS, server[len(base) :]):
                return server[len(base) :].rstrip("/")
        if own:
            raise Unmappable(f"it has a server of its own, {own[0][:200]}")
        return ""

    def _add_parameter(self, given: Json) -> Parameter | None:
        name, place = given.get("name"), given.get("in")
        if not isinstance(name, str) or place not in _USUAL_STYLES:
            raise Unmappable("a parameter has no `name`, or no proper `in`")
        is_own = place == "header" and _OWN_HEADERS.fullmatch(name.lower())
        if is_own or f"{place} {name}".lower() in self._reserved:
            return None
        if place == "header" and not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise Unmappable(f"{name!r} is not the name of a header")
        style = given.get("style", _USUAL_STYLES[place])
        if style not in _STYLES:
            raise Unmappable(f"the style {style} of {name} is unknown")
        schema = given.get("schema", {"type": "string"})
        if content := self._document.follow(given.get("content")):
            style, schema = "json", table(next(iter(content.values()))).get("schema")
        default = self._default(schema, given)
        about = given if default is None else given | {"required": False}
        argument = self._add(name, f"_{place}", schema, about, place == "path")
        explode = given.get("explode", style in ("form", "deepObject")) is True
        return Parameter(
            argument=argument,
            name=name,
            place=place,
            style=style,
            explode=explode,
            allows_reserved=place == "query" and given.get("allowReserved") is True,
            default=default,
        )

    def _default(self, schema: object, parameter: Json) -> Any:
        """Return what is sent in the argument's absence.

        A server applies the default of an optional query parameter by itself. That of a header is
        often a version, which the server expects to be told.
        """
        place, default = parameter["in"], self._document.follow(schema).get("default")
        if place == "header":
            return default if re.fullmatch(r"[ -~]+", as_text(default)) else None
        return default if place != "path" and parameter.get("required") is True else None

    def _add_body(self, given: Json) -> Body | None:
        content = {
            key.partition(";")[0].strip().lower(): self._document.follow(each)
            for key, each in self._document.follow(given.get("content")).items()
        }
        if not content:
            return None

        def is_text(kind: str) -> bool:
            schema = self._document.follow(content[kind].get("schema", {}))
            return bool(schema.get("type", "string") == "string")

        kinds = sorted(
            content, key=lambda it: (it != "application/json", not is_json(it), it not in _FORMS)
        )
        kind = next(
            (k for k in kinds if is_json(k) or k in _FORMS or "*" in k or is_text(k)), kinds[0]
        )
        if not re.fullmatch(r"[!-~]+", kind):
            raise Unmappable(f"{kind!r} is not a media type")
        schema, encoding = content[kind].get("schema", {}), table(content[kind].get("encoding"))
        kind = "application/json" if "*" in kind and not self._schemas.is_file(schema) else kind
        body = Body(media_type=kind, is_required=given.get("required") is True)
        if not is_json(kind) and kind not in _FORMS:
            if self._document.follow(schema).get("type", "string") != "string":
                raise Unmappable(f"its body is {kind}, which cannot be made from arguments")
            body = evolve(body, media_type="application/octet-stream") if "*" in kind else body
            return evolve(body, argument=self._add("body", "_", _FILE, given, False))

        properties, required, others = self._schemas.fields(schema) or ({}, [], False)
        files = [
            n for n, each in properties.items() if kind == _FORMS[1] and self._schemas.is_file(each)
        ]
        styled = [_styled(name, table(how)) for name, how in encoding.items()]
        declared = ((name, str(table(how).get("contentType"))) for name, how in encoding.items())
        types = {name: kind for name, kind in declared if re.fullmatch(_ONE_TYPE, kind)}
        body = evolve(body, files=tuple(files), styled=tuple(styled), part_types=types)
        if not properties or properties.keys() & self._properties.keys():
            return evolve(body, argument=self._add("body", "_", schema, given, False))
        for name, each in properties.items():
            note = {"description": _FILE["description"]} if name in files else {}
            is_needed = body.is_required and name in required
            self._add(name, "", each, note, is_needed)
        self._others = {"additionalProperties": self._schemas.convert(others)}
        read_only = self._schemas.read_only_fields(schema) - self._properties.keys()
        if others is not False and read_only:
            self._others["propertyNames"] = {"not": {"enum": sorted(read_only)}}
        return body

    def _add(self, name: str, suffix: str, schema: object, about: Json, is_needed: bool) -> str:
        """Return the name of the argument."""
        while name in self._properties:
            name += suffix
        converted = table(self._schemas.convert(schema))
        if description := self._document.text(about.get("description")):
            converted["description"] = description[:_MAX_DESCRIPTION]
        self._properties[name] = converted
        self._required += [name] * (is_needed or about.get("required") is True)
        return name
