"""Names for arguments that model APIs take.

Anthropic refuses a whole request over one argument that is called `page[size]` or `$filter`.
"""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Mapping

from ..._protocol.codec import Json, as_object

_MAX_LENGTH = 64
_SAFE = re.compile(rf"[A-Za-z0-9_.-]{{1,{_MAX_LENGTH}}}")
_COMPARISONS = {"<=": "_lte_", ">=": "_gte_", "<": "_lt_", ">": "_gt_", "!": "_not_"}
# Under these, a schema may name its arguments again.
_NAMING = {"allOf", "anyOf", "oneOf", "not", "if", "$ref", "dependentRequired", "dependentSchemas"}


def with_safe_names(schema: Json) -> tuple[Json, dict[str, str]]:
    """Return the schema, and the API's own name for each argument that has been renamed."""
    properties = as_object(schema.get("properties"))
    if not (safe := _safe_names(properties)) or schema.keys() & _NAMING:
        return schema, {}

    def described(name: str, given: object) -> object:
        if name not in safe or not isinstance(given, dict):
            return given
        words = f"{given.get('description', '')}\n\nThe API calls it `{name}`."
        return given | {"description": words.strip()}

    renamed: Json = {
        "properties": {safe.get(name, name): described(name, it) for name, it in properties.items()}
    }
    if "required" in schema:
        renamed["required"] = [safe.get(name, name) for name in schema["required"]]
    return schema | renamed, {new: old for old, new in safe.items()}


def rename(names: Mapping[str, str], arguments: Json) -> Json:
    """Rename arguments. One keeps its name if another has the new one, so that neither is lost."""
    return {
        names[name] if name in names and names[name] not in arguments else name: value
        for name, value in arguments.items()
    }


def _safe_names(names: Collection[str]) -> dict[str, str]:
    """Return a new name for each unsafe one.

    If two want the same name, each gets a hash, so no name depends on the order of the spec.
    """
    wanted = {name: _spell_out(name) for name in names if not _SAFE.fullmatch(name)}
    counts = Counter([*names, *wanted.values()])
    return {
        name: new
        if counts[new] == 1 and _SAFE.fullmatch(new)
        else f"{new[: _MAX_LENGTH - 9] or 'argument'}_{zlib.crc32(ascii(name).encode()):08x}"
        for name, new in wanted.items()
    }


def _spell_out(name: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    plain = re.sub("[<>]=?|!", lambda match: _COMPARISONS[match[0]], plain)
    return re.sub(r"[^A-Za-z0-9.-]+", "_", plain).strip("_")
