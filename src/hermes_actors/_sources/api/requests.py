"""Building a request. An argument is data: it cannot choose the host, the path or a header."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import httpx2

from ..._config.entries.apis import PLACEHOLDER
from ..._config.models import Credential
from ..._errors import ValidationError
from ..._protocol.codec import Json, as_text, encode
from ..._version import __version__
from .operation import Body, Operation, is_json
from .styles import escape, in_one_piece, in_pairs

# All that RFC 6265 allows in a value. Few servers decode anything there.
_COOKIE_MARKS = "!#$%&'()*+/:<=>?@[]^`{|}"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,(.*)", re.DOTALL)


def build_request(
    operation: Operation,
    arguments: Json,
    *,
    base_url: str = "",
    headers: Mapping[str, str],
    credentials: Iterable[Credential],
) -> httpx2.Request:
    try:
        return _build(operation, arguments, base_url, headers, credentials)
    except (ValueError, httpx2.InvalidURL) as error:
        raise ValidationError(f"The call was not sent: {error}") from None


def _build(
    operation: Operation,
    arguments: Json,
    base_url: str,
    own_headers: Mapping[str, str],
    credentials: Iterable[Credential],
) -> httpx2.Request:
    rest, filling = dict(arguments), {}
    query: list[tuple[str, str]] = []
    cookies: list[tuple[str, str]] = []
    headers = httpx2.Headers({"user-agent": f"hermes-actors/{__version__}"})
    for parameter in operation.parameters:
        name, value = parameter.name, rest.pop(parameter.argument, None)
        if parameter.place == "path":
            if value is None:
                raise ValueError(f"the argument {parameter.argument} is needed for the address")
            filling[name] = in_one_piece(parameter, value, escape)
        elif parameter.place == "header" and value is not None:
            if not re.fullmatch(r"[ -~]*", text := in_one_piece(parameter, value, str)):
                raise ValueError(
                    f"{parameter.argument} goes in a header, so it must be plain ASCII"
                )
            headers[name] = text.strip()
        elif parameter.place != "header":
            pairs = in_pairs(name, value, parameter.style, explode=parameter.explode)
            (query if parameter.place == "query" else cookies).extend(pairs)
    if operation.body is None:
        query += [p for key in rest for p in in_pairs(key, rest[key], "plain", explode=True)]

    url, fixed = _fill(base_url, operation.template, filling)
    headers.update(own_headers)
    for credential in credentials:
        if credential.type == "basic":
            headers["authorization"] = f"Basic {credential.secret}"
        elif credential.query:
            fixed.append(f"{escape(credential.query)}={escape(credential.secret)}")
        elif credential.cookie:
            cookies = [(credential.cookie, credential.secret), *cookies]
        else:
            prefix = credential.prefix or "Bearer" * (credential.type == "bearer")
            headers[credential.header or "authorization"] = f"{prefix} {credential.secret}".strip()
    taken = {name.lower() for name, _ in parse_qsl("&".join(fixed), keep_blank_values=True)}
    if clash := next((name for name, _ in query if name.lower() in taken), None):
        raise ValueError(f"{clash} is set by the configuration, and not by an argument")
    if cookies:
        given = [f"{escape(key)}={quote(value, safe=_COOKIE_MARKS)}" for key, value in cookies]
        headers["cookie"] = "; ".join([*headers.get_list("cookie"), *given])
    if whole_query := "&".join(filter(None, [*fixed, urlencode(query, quote_via=quote)])):
        url += f"?{whole_query}"
    content = _content(operation.body, rest, headers) if operation.body else {}
    request = httpx2.Request(operation.method, url, headers=headers, **content)
    request.read()  # So that a redirect can send it again.
    return request


def _fill(base_url: str, template: str, filling: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the address without its query, and the parts of that."""

    def fill(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: filling[match[1]], text)

    path, _, query = template.partition("#")[0].partition("?")
    for segment in filter(PLACEHOLDER.search, path.split("/")):
        # Many servers decode a path before they route it, and some do so twice.
        pieces = re.split(r"[/\\;]", unquote(unquote(fill(segment))))
        if not fill(segment) or {".", ".."} & {piece.strip() for piece in pieces}:
            raise ValueError(
                f"{segment} in the path cannot be empty, or hold `.` or `..` as a step"
            )
    base = urlsplit(base_url)
    start = base._replace(query="", fragment="").geturl().rstrip("/")
    return start + fill(path), list(filter(None, [base.query, fill(query)]))


def _content(body: Body, rest: Json, headers: httpx2.Headers) -> dict[str, Any]:
    value = rest if body.argument is None else rest.get(body.argument)
    is_absent = not rest if body.argument is None else body.argument not in rest
    if is_absent and not body.is_required:
        return {}
    if body.media_type == "multipart/form-data" and isinstance(value, dict):
        return {"files": [part for key in value for part in _parts(key, value[key], body)]}
    headers.setdefault("content-type", body.media_type)
    if is_json(body.media_type):
        return {"content": encode(value)}
    if body.media_type == "application/x-www-form-urlencoded" and isinstance(value, dict):
        pairs = [pair for key in value for pair in _field(key, value[key], body)]
        return {"content": urlencode(pairs).encode()}
    return {"content": _file("", as_text(value))[1]}


def _field(name: str, value: object, body: Body) -> Iterable[tuple[str, str]]:
    if own := next((each for each in body.styled if each.name == name), None):
        return in_pairs(name, value, own.style, explode=own.explode)
    return in_pairs(name, value, "deepObject" if isinstance(value, dict) else "form", explode=True)


def _parts(name: str, value: object, body: Body) -> list[tuple[str, tuple[Any, ...]]]:
    kind = body.part_types.get(name)
    texts = [text for _, text in in_pairs(name, value, "plain", explode=True)]
    if name in body.files:
        return [(name, _file(name, text, kind)) for text in texts]
    kind = kind or ("application/json" if isinstance(value, dict) else None)
    return [(name, (None, text.encode(), kind)) for text in texts]


def _file(field: str, text: str, usual_type: str | None = None) -> tuple[str, bytes, str]:
    """Return its name, its content and its type."""
    if (data_url := _DATA_URL.fullmatch(text)) is None:
        return field, text.encode(), usual_type or "text/plain"
    kind, details, data = data_url.groups("")
    name = dict(parse_qsl(details, separator=";")).get("name", field)
    return name, base64.b64decode(data), kind or usual_type or "application/octet-stream"
