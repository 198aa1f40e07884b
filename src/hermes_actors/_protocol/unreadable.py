"""What a client is told of bytes that are no message."""

from collections.abc import Callable
from typing import Any

from .._errors import RpcError
from .framing import Fragment
from .jsonrpc import INVALID_REQUEST, PARSE_ERROR, error_response
from .values import MAX_NESTING, Json, TooDeep

_MAX_BATCH = 1000


def parse_with(decode: Callable[[bytes], Any], data: bytes) -> Any:
    """Raises `RpcError` for what is not JSON, or is too deep or too wide to pass on."""
    try:
        message = decode(data)
    except TooDeep:
        raise RpcError(
            INVALID_REQUEST, f"The message is nested more than {MAX_NESTING} deep"
        ) from None
    except UnicodeDecodeError as error:
        why = f"the byte at offset {error.start:,} is not UTF-8"
        raise RpcError(PARSE_ERROR, f"Parse error: {why}") from None
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"Parse error: {error}") from None
    if isinstance(message, list) and len(message) > _MAX_BATCH:
        raise RpcError(INVALID_REQUEST, f"A batch may hold {_MAX_BATCH} messages")
    return message


def refuse_unreadable(frame: bytes, error: RpcError) -> tuple[Json, Json | None]:
    """Return what to tell the client; and if it was answering a question, the answer to take.

    Without that answer, the call that asked would wait until its timeout.
    """
    fragment = Fragment.of(frame)
    if fragment.is_response and fragment.id is not None:
        return error_response(None, error), error_response(fragment.id, error)
    return error_response(fragment.id, error), None
