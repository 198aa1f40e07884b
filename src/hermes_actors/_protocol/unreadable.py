"""What a client is told of bytes that are no message."""

from collections.abc import Callable
from typing import Any

from .._errors import RpcError, TooLarge
from .framing import Fragment
from .jsonrpc import INVALID_REQUEST, PARSE_ERROR, error_response, result_response
from .results import error_details, error_result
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
    return _refuse(Fragment.of(frame), error)


def refuse_too_large(fragment: Fragment, error: TooLarge) -> tuple[Json, Json | None]:
    """Like `refuse_unreadable`, but a tool call gets a result, which its model can read."""
    request_id = None if fragment.is_response else fragment.id
    if request_id is not None and b'"tools/call"' in fragment.head + fragment.tail:
        return result_response(request_id, error_result(error) | {"resultType": "complete"}), None
    return _refuse(fragment, RpcError(INVALID_REQUEST, str(error), error_details(error)))


def _refuse(fragment: Fragment, error: RpcError) -> tuple[Json, Json | None]:
    if fragment.is_response and fragment.id is not None:
        return error_response(None, error), error_response(fragment.id, error)
    return error_response(fragment.id, error), None
