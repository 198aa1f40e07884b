"""Reading what the page sends."""

from ..._errors import GatewayError
from ..._wire.codec import Json, decode


def text(params: Json, key: str, default: str | None = None) -> str:
    if not isinstance(value := params.get(key, default), str):
        raise GatewayError(f"`{key}` must be text")
    return value


def json_object(params: Json, key: str) -> Json:
    """It comes as text, since JavaScript would round a large integer."""
    try:
        value = decode(text(params, key, "{}"))
    except ValueError as error:
        raise GatewayError(f"`{key}` is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise GatewayError(f"`{key}` must hold a JSON object")
    return value
