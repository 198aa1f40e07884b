"""JSON Schemas from outside, compiled so that they cannot reach out or run away."""

import jsonschema_rs

from .._wire.codec import Json

_MAX_BACKTRACKS = 100_000


def compile_schema(schema: Json) -> jsonschema_rs.Validator:
    """Raises `ValueError` if the schema is broken. A remote `$ref` counts, and is not fetched."""
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKS)
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, pattern_options=patterns
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0][:200]) from None
