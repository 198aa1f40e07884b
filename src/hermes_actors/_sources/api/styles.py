"""OpenAPI's styles: how a list or an object is written in a path, a header, a query or a form.

Each value is escaped before it is joined to others, so a comma in one is told from a delimiter.
"""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote

from ..._protocol.codec import as_text, encode
from .operation import DELIMITERS, Parameter

Escape = Callable[[str], str]

# The other reserved characters would end the value, change it, or are not allowed in a query.
_RESERVED_IN_A_VALUE = ":/?@!$'()*;"


def percent_encode(text: str) -> str:
    return quote(text, safe="")


def in_one_piece(parameter: Parameter, value: object, escape: Escape) -> str:
    """Write a value for a path or a header."""
    if parameter.style == "json":
        return escape(encode(value).decode())
    if parameter.style in DELIMITERS and isinstance(value, list):
        return escape(_delimited(parameter, value))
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


def in_pairs(parameter: Parameter, value: object, escape: Escape) -> list[tuple[str, str]]:
    """Write a value for a query or a form. Only the values are escaped. Null gives no pair."""
    name, style = parameter.name, parameter.style
    is_joined = isinstance(value, dict | list) and not parameter.explode
    if parameter.allows_reserved:
        escape = _keeping(_RESERVED_IN_A_VALUE + "," * (not is_joined))
    if value is None:
        return []
    if style == "json":
        return [(name, escape(encode(value).decode()))]
    if style == "deepObject":
        return [(key, escape(text)) for key, text in _leaves(name, value)]
    values = value if isinstance(value, list) else [value]
    if isinstance(value, dict) and style != "plain":
        fields = [(key, each) for key, each in value.items() if each is not None]
        if not is_joined:
            return [(key, escape(as_text(each))) for key, each in fields]
        values = [part for field in fields for part in field]
    if not is_joined:
        return [(name, escape(as_text(each))) for each in values]
    if style in DELIMITERS:
        return [(name, escape(_delimited(parameter, values)))]
    return [(name, ",".join(escape(as_text(each)) for each in values))]


def _leaves(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key}]", each)
    elif value is not None:
        yield name, as_text(value)


def _delimited(parameter: Parameter, values: list[object]) -> str:
    """Unlike a comma, these delimiters are escaped too, so no value can hold one."""
    delimiter, texts = DELIMITERS[parameter.style], list(map(as_text, values))
    if any(delimiter in text for text in texts):
        raise ValueError(f"an item of {parameter.name} holds {delimiter!r}, which separates them")
    return delimiter.join(texts)


def _keeping(marks: str) -> Escape:
    """For `allowReserved`, which also leaves alone what is percent-encoded already."""
    return lambda text: quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe=f"{marks}%")
