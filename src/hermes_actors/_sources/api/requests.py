"""From a tool's arguments to an HTTP request.

An argument is data: it cannot choose the host, the path or a header.
"""

import base64
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import httpx2
import trio

from ..._config.entries.apis import PLACEHOLDER
from ..._config.models import Api, Credential
from ..._errors import ValidationError
from ..._http.client import HttpClient, client_context
from ..._protocol.codec import Json, as_text, encode
from .argument_names import rename
from .operation import Body, Operation, Parameter, is_json
from .styles import Escape, in_one_piece, in_pairs, percent_encode

# All that RFC 6265 allows in a value. Few servers decode anything there.
_COOKIE_MARKS = "!#$%&'()*+/:<=>?@[]^`{|}"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,(.*)", re.DOTALL)


@asynccontextmanager
async def open_api_client(api: Api) -> AsyncIterator[HttpClient]:
    """The client has no credentials, since each request has its own. Raises `OSError`."""
    tls = await trio.to_thread.run_sync(
        client_context, api.network, api.ssl_verify, api.client_cert
    )
    async with HttpClient(tls, api.network) as client:
        yield client


@contextmanager
def _refusing_bad_arguments() -> Iterator[None]:
    try:
        yield
    except (ValueError, httpx2.InvalidURL) as error:
        raise ValidationError(f"The call was not sent: {error}") from None


@_refusing_bad_arguments()
def build_request(
    operation: Operation,
    arguments: Json,
    *,
    base_url: str = "",
    headers: Mapping[str, str],
    credentials: Iterable[Credential],
) -> httpx2.Request:
    for name, own in operation.own_names.items():
        if name in arguments and own in arguments:
            raise ValueError(f"{name} and {own} are the same argument; give only {name}")
    rest, filling = rename(operation.own_names, arguments), {}
    query: list[tuple[str, str]] = []
    cookies: list[tuple[str, str]] = []
    sent = httpx2.Headers({"accept": operation.accept} if operation.accept else {})
    for parameter in operation.parameters:
        name, value = parameter.name, rest.pop(parameter.argument, parameter.default)
        if parameter.place == "path":
            if value is None:
                raise ValueError(f"the argument {parameter.argument} is needed for the address")
            filling[name] = in_one_piece(parameter, value, percent_encode)
        elif parameter.place == "header" and value is not None:
            if not re.fullmatch(r"[ -~]*", text := in_one_piece(parameter, value, str)):
                raise ValueError(
                    f"{parameter.argument} goes in a header, so it must be plain ASCII"
                )
            sent[name] = text.strip()
        elif parameter.place == "query":
            query += in_pairs(parameter, value, percent_encode)
        elif parameter.place == "cookie":
            cookies += in_pairs(parameter, value, str)
    if operation.body is None:
        query += [pair for key in rest for pair in in_pairs(_plain(key), rest[key], percent_encode)]

    url, fixed = _fill(base_url, operation.template, filling)
    sent.update(headers)
    for credential in credentials:
        if credential.type == "basic":
            sent["authorization"] = f"Basic {credential.secret}"
        elif credential.query:
            fixed.append(f"{percent_encode(credential.query)}={percent_encode(credential.secret)}")
        elif credential.cookie:
            cookies = [(credential.cookie, credential.secret), *cookies]
        else:
            prefix = credential.prefix or "Bearer" * (credential.type == "bearer")
            sent[credential.header or "authorization"] = f"{prefix} {credential.secret}".strip()
    taken = {name.lower() for name, _ in parse_qsl("&".join(fixed), keep_blank_values=True)}
    if clash := next((name for name, _ in query if name.lower() in taken), None):
        raise ValueError(f"{clash} is set by the configuration, and not by an argument")
    if cookies:
        given = [f"{percent_encode(key)}={quote(it, safe=_COOKIE_MARKS)}" for key, it in cookies]
        sent["cookie"] = "; ".join([*sent.get_list("cookie"), *given])
    if whole_query := "&".join(filter(None, [*fixed, _joined(query, percent_encode)])):
        url += f"?{whole_query}"
    content = _content(operation.body, rest, sent) if operation.body else {}
    request = httpx2.Request(operation.method, url, headers=sent, **content)
    request.read()  # The client needs the body as bytes, since a redirect may send it again.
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
        return {"content": _joined(pairs, quote_plus).encode()}
    return {"content": _file("", as_text(value))[1]}


def _plain(name: str, style: str = "plain") -> Parameter:
    """Return a query parameter for an argument that no spec describes."""
    return Parameter(argument=name, name=name, place="query", style=style, explode=True)


def _joined(pairs: Iterable[tuple[str, str]], escape: Escape) -> str:
    return "&".join(f"{escape(name)}={escaped}" for name, escaped in pairs)


def _field(name: str, value: object, body: Body) -> list[tuple[str, str]]:
    usual = _plain(name, "deepObject" if isinstance(value, dict) else "form")
    own = next((each for each in body.styled if each.name == name), usual)
    return in_pairs(own, value, quote_plus)


def _parts(name: str, value: object, body: Body) -> list[tuple[str, tuple[Any, ...]]]:
    kind = body.part_types.get(name)
    joined = (it for it in body.styled if it.name == name and not it.explode and it.style != "json")
    texts = [text for _, text in in_pairs(next(joined, _plain(name)), value, str)]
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
