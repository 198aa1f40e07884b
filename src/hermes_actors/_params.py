"""A `params_schema`, which may be a whole schema or only the map of its properties."""

from collections.abc import Iterable, Mapping
from typing import Any

_KEYWORDS = ("$schema", "$ref", "allOf", "anyOf", "oneOf", "required")


def is_whole_schema(given: Mapping[str, Any]) -> bool:
    """A parameter may be called `type` or `properties` too, so the values decide."""
    properties = given.get("properties")
    if isinstance(properties, dict) and all(isinstance(p, dict) for p in properties.values()):
        return True
    if any(isinstance(given.get(key), list) for key in _KEYWORDS):
        return True
    return given.get("type") == "object" or not given.keys().isdisjoint(_KEYWORDS[:2])


def object_schema(
    given: Mapping[str, Any], required: Iterable[str] = (), *, is_open: bool = False
) -> dict[str, Any]:
    """Return a whole schema. One made from a map admits no other arguments, unless `is_open`."""
    schema: dict[str, Any]
    if is_whole_schema(given):
        schema = {"type": "object", **given}
    else:
        schema = {"type": "object", "properties": {}, "required": []}
        for name, value in given.items():
            value = {"type": value} if isinstance(value, str) else {} if value is None else value
            if isinstance(value, dict) and isinstance(value.get("required"), bool):
                schema["required"] += [name] * value["required"]
                value = {key: each for key, each in value.items() if key != "required"}
            schema["properties"][name] = value
        if not is_open:
            schema["additionalProperties"] = False
    if required := list(required):
        known = schema.get("properties", {})
        schema["properties"] = known | {name: {} for name in required if name not in known}
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *required]))
    if schema.get("required") == []:
        del schema["required"]
    return schema
