"""Resource URIs: aliases for those that two sources share, and matching against templates."""

import re
from urllib.parse import quote, unquote

# With no slash after the scheme, URL parsers leave the rest alone.
_ALIAS = re.compile(r"hermes-actors:([^:]*):(.*)", re.DOTALL)
# A host takes an App's page only under this scheme.
_PAGE_ALIAS = re.compile(r"ui://hermes-actors/([^/]*)/(.*)", re.DOTALL)
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def alias_of(source: str, uri: str) -> str:
    """The original URI stands unescaped in its alias, so this works for a template too."""
    name = quote(source, safe="", errors="replace")
    if uri.startswith("ui://"):
        return f"ui://hermes-actors/{name}/{uri.removeprefix('ui://')}"
    return f"hermes-actors:{name}:{uri}"


def split_alias(uri: str) -> tuple[str, str] | None:
    if match := _PAGE_ALIAS.fullmatch(uri):
        return unquote(match[1]), f"ui://{match[2]}"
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
