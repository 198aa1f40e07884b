"""Reading what the page sends."""

from typing import Any

from ..._errors import GatewayError
from ..._observe.redaction import REDACTED
from ..._protocol.codec import Json, is_object
from ..._protocol.payloads import opened, payload_in


def text(params: Json, key: str, default: str | None = None) -> str:
    if not isinstance(value := params.get(key, default), str):
        raise GatewayError(f"`{key}` must be text")
    return value


def texts(params: Json, key: str) -> list[str]:
    values = params.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise GatewayError(f"`{key}` must be a list of texts")
    return values


def for_a_tool(params: Json, key: str) -> Any:
    """A JSON object, as a payload. It comes as text, since JavaScript would round a large integer.

    The page shows redacted text in many places, from any of which it may have been copied.
    """
    try:
        value = payload_in(text(params, key, "{}"))
    except ValueError as error:
        raise GatewayError(f"`{key}` is not valid JSON: {error}") from None
    if not is_object(value):
        raise GatewayError(f"`{key}` must hold a JSON object")
    if REDACTED in str(opened(value)):
        raise GatewayError(
            f"Nothing was sent: {REDACTED} stands for a value that was hidden, so put that in its "
            "place. To send the word itself, use the command line"
        )
    return value
