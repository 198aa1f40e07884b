"""Resource URIs: aliases for those that two sources share, and matching against templates."""

import re
from urllib.parse import quote, unquote

# With no slash after the scheme, URL parsers leave the rest alone.
_ALIAS = re.compile(r"hermes-actors:([^:]*):(.*)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias_of(source: str, uri: str) -> str:
    """It works for a template too, since the original stands in it as it is."""
    return f"hermes-actors:{quote(source, safe='', errors='replace')}:{uri}"


def split_alias(uri: str) -> tuple[str, str] | None:
    match = _ALIAS.fullmatch(uri)
    return (unquote(match[1]), match[2]) if match else None


def shape_of(template: str) -> tuple[str, ...]:
    """The fixed parts. Two templates of one shape stand for the same URIs."""
    return tuple(_EXPRESSION.split(template))


def fits(uri: str, template: str) -> bool:
    """Any expression is taken to match any text, which needs no backtracking."""
    first, *rest = shape_of(template)
    if not rest or not uri.startswith(first):
        return uri == template
    position = len(first)
    for part in rest[:-1]:
        if (found := uri.find(part, position)) < 0:
            return False
        position = found + len(part)
    return uri.endswith(rest[-1], position)
