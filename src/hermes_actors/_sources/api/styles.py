"""Values as text, in OpenAPI's parameter styles."""

from collections.abc import Callable, Iterator
from urllib.parse import quote

from ..._protocol.codec import as_text, encode
from .operation import Parameter

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def escape(text: str) -> str:
    return quote(text, safe="")


def in_one_piece(parameter: Parameter, value: object, escape: Callable[[str], str]) -> str:
    """For a path or a header."""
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


def in_pairs(name: str, value: object, style: str, *, explode: bool) -> Iterator[tuple[str, str]]:
    """For a query or a form. Null leaves the parameter out."""
    if value is None:
        return
    if style == "json":
        yield name, encode(value).decode()
    elif style == "deepObject" and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from in_pairs(f"{name}[{key}]", each, style, explode=True)
    elif isinstance(value, dict) and style != "plain":
        pairs = [(key, as_text(each)) for key, each in value.items() if each is not None]
        yield from pairs if explode else [(name, ",".join(map(",".join, pairs)))]
    elif isinstance(value, list) and not explode:
        yield name, _DELIMITERS.get(style, ",").join(map(as_text, value))
    else:
        yield from (
            (name, as_text(each)) for each in (value if isinstance(value, list) else [value])
        )
