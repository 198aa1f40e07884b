"""The schemas that a configuration declares. Unlike a server's, a broken one is a mistake."""

from collections.abc import Iterable
from typing import Any

from .._params import object_schema
from .document import Node


def read_schema(node: Node, required: Iterable[str] = (), *, is_open: bool) -> dict[str, Any]:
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
