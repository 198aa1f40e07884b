"""From a tool's arguments to an HTTP request, and from its response to the tool's result.

An argument is data: it cannot choose the host, the path or a header.
"""

import base64
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import httpx2
import trio

from ..._config.entries.apis import PLACEHOLDER
from ..._config.models import Api, Credential
from ..._errors import CHECK_ITS_EFFECT, ValidationError
from ..._http.client import HttpClient, client_context, media_type
from ..._http.statuses import REFUSALS, SAFE_METHODS
from ..._protocol.codec import Json, as_text, decode, encode
from ..._protocol.content import binary_block, text_result, tool_error
from .operation import Body, Operation, Parameter, is_json

# All that RFC 6265 allows in a value. Few servers decode anything there.
_COOKIE_MARKS = "!#$%&'()*+/:<=>?@[]^`{|}"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,(.*)", re.DOTALL)
_TEXT_TYPES = ("json", "xml", "yaml", "javascript", "x-www-form-urlencoded", "csv")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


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
    rest, filling = dict(arguments), {}
    query: list[tuple[str, str]] = []
    cookies: list[tuple[str, str]] = []
    sent = httpx2.Headers()
    for parameter in operation.parameters:
        name, value = parameter.name, rest.pop(parameter.argument, None)
        if parameter.place == "path":
            if value is None:
                raise ValueError(f"the argument {parameter.argument} is needed for the address")
            filling[name] = _in_one_piece(parameter, value, _escape)
        elif parameter.place == "header" and value is not None:
            if not re.fullmatch(r"[ -~]*", text := _in_one_piece(parameter, value, str)):
                raise ValueError(
                    f"{parameter.argument} goes in a header, so it must be plain ASCII"
                )
            sent[name] = text.strip()
        elif parameter.place != "header":
            pairs = _in_pairs(name, value, parameter.style, explode=parameter.explode)
            (query if parameter.place == "query" else cookies).extend(pairs)
    if operation.body is None:
        query += [p for key in rest for p in _in_pairs(key, rest[key], "plain", explode=True)]

    url, fixed = _fill(base_url, operation.template, filling)
    sent.update(headers)
    for credential in credentials:
        if credential.type == "basic":
            sent["authorization"] = f"Basic {credential.secret}"
        elif credential.query:
            fixed.append(f"{_escape(credential.query)}={_escape(credential.secret)}")
        elif credential.cookie:
            cookies = [(credential.cookie, credential.secret), *cookies]
        else:
            prefix = credential.prefix or "Bearer" * (credential.type == "bearer")
            sent[credential.header or "authorization"] = f"{prefix} {credential.secret}".strip()
    taken = {name.lower() for name, _ in parse_qsl("&".join(fixed), keep_blank_values=True)}
    if clash := next((name for name, _ in query if name.lower() in taken), None):
        raise ValueError(f"{clash} is set by the configuration, and not by an argument")
    if cookies:
        given = [f"{_escape(key)}={quote(value, safe=_COOKIE_MARKS)}" for key, value in cookies]
        sent["cookie"] = "; ".join([*sent.get_list("cookie"), *given])
    if whole_query := "&".join(filter(None, [*fixed, urlencode(query, quote_via=quote)])):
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
        return {"content": urlencode(pairs).encode()}
    return {"content": _file("", as_text(value))[1]}


def _field(name: str, value: object, body: Body) -> Iterable[tuple[str, str]]:
    if own := next((each for each in body.styled if each.name == name), None):
        return _in_pairs(name, value, own.style, explode=own.explode)
    return _in_pairs(name, value, "deepObject" if isinstance(value, dict) else "form", explode=True)


def _parts(name: str, value: object, body: Body) -> list[tuple[str, tuple[Any, ...]]]:
    kind = body.part_types.get(name)
    texts = [text for _, text in _in_pairs(name, value, "plain", explode=True)]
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


def _escape(text: str) -> str:
    return quote(text, safe="")


def _in_one_piece(parameter: Parameter, value: object, escape: Callable[[str], str]) -> str:
    """Write a value for a path or a header, in the parameter's OpenAPI style."""
    if parameter.style == "json":
        return escape(encode(value).decode())
    start = {"label": ".", "matrix": f";{escape(parameter.name)}="}.get(parameter.style, "")
    between = (start or ",") if parameter.explode else ","
    if isinstance(value, dict):
        inside = "=" if parameter.explode else ","
        if parameter.style == "matrix" and parameter.explode:
            start = between = ";"
        pairs = (f"{escape(key)}{inside}{escape(as_text(each))}" for key, each in value.items())
        return start + between.join(pairs)
    values = value if isinstance(value, list) else [value]
    return start + between.join(escape(as_text(each)) for each in values)


def _in_pairs(name: str, value: object, style: str, *, explode: bool) -> Iterator[tuple[str, str]]:
    """Write a value for a query or a form, in an OpenAPI style. Null leaves the parameter out."""
    if value is None:
        return
    if style == "json":
        yield name, encode(value).decode()
    elif style == "deepObject" and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _in_pairs(f"{name}[{key}]", each, style, explode=True)
    elif isinstance(value, dict) and style != "plain":
        pairs = [(key, as_text(each)) for key, each in value.items() if each is not None]
        yield from pairs if explode else [(name, ",".join(map(",".join, pairs)))]
    elif isinstance(value, list) and not explode:
        yield name, _DELIMITERS.get(style, ",").join(map(as_text, value))
    else:
        yield from (
            (name, as_text(each)) for each in (value if isinstance(value, list) else [value])
        )


def result_of(response: httpx2.Response, body: bytes, clean: Callable[[str], str]) -> Json:
    kind = media_type(response)
    status = f"HTTP {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}"
    if location := response.headers.get("location"):
        status += f", pointing to {clean(location)}"
    is_unsure = response.is_redirect and response.status_code not in (303, *REFUSALS)
    if is_unsure and response.request.method not in SAFE_METHODS:
        return tool_error(f"{status}. The request {CHECK_ITS_EFFECT}")
    # A 303 says that the request has been carried out.
    if not response.is_success and response.status_code != 303:
        excerpt = clean(_text(response, body).strip())
        return tool_error(f"{status.strip()}: {excerpt}" if excerpt else status.strip())
    if not body:
        return text_result(status)
    is_text = kind.startswith("text/") or any(word in kind for word in _TEXT_TYPES)
    is_unsaid = not kind and b"\0" not in body and body.decode(errors="ignore").encode() == body
    if "officedocument" in kind or not (is_text or is_unsaid):
        return {"content": [binary_block(body, kind)]}
    result = text_result(text := _text(response, body))
    if "json" in kind or is_unsaid:
        with suppress(ValueError):
            if isinstance(value := decode(text), dict):
                result["structuredContent"] = value
    return result


def _text(response: httpx2.Response, body: bytes) -> str:
    try:
        text = body.decode(response.charset_encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        text = body.decode(errors="replace")
    return text.removeprefix("\ufeff")
