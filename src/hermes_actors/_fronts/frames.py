"""From a client's bytes to a message, or to the reason that they are none."""

from typing import Any

from .._errors import RpcError, TooLarge
from .._protocol.codec import MAX_NESTING, Json, TooDeep
from .._protocol.content import error_details, error_result
from .._protocol.framing import Fragment
from .._protocol.jsonrpc import INVALID_REQUEST, PARSE_ERROR, error_response, result_response
from .._protocol.payloads import decode_message
from .._protocol.peer import Peer

_MAX_BATCH = 1000


def parse_frame(data: bytes) -> Any:
    """Raises `RpcError` for what is not JSON, or is too deep or too wide to pass on."""
    try:
        message = decode_message(data)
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


def receive_frame(peer: Peer, frame: bytes | Fragment, limit: int) -> None:
    """Pass a line or a WebSocket message to `peer`, or tell the client what is wrong with it."""
    if isinstance(frame, Fragment):
        peer.channel.send(_refuse_oversized(frame, limit))
    elif frame and not frame.isspace():
        try:
            message = parse_frame(frame)
        except RpcError as error:
            refusal, stand_in = refuse_unreadable(frame, error)
            peer.channel.send(refusal)
            if stand_in is not None:
                peer.receive(stand_in)
        else:
            peer.receive(message)


def refuse_unreadable(frame: bytes, error: RpcError) -> tuple[Json, Json | None]:
    """Return what to tell the client; and if it was answering a question, the answer to take.

    Without that answer, the call that asked would wait until its timeout.
    """
    fragment = Fragment.of(frame)
    if fragment.is_response and fragment.id is not None:
        return error_response(None, error), error_response(fragment.id, error)
    return error_response(fragment.id, error), None


def _refuse_oversized(fragment: Fragment, limit: int) -> Json:
    error = TooLarge(
        f"The request is {fragment.size:,} bytes, over the limit of {limit:,}. "
        "Send less, or raise max_message_bytes."
    )
    request_id = None if fragment.is_response else fragment.id
    if request_id is not None and b'"tools/call"' in fragment.head + fragment.tail:
        return result_response(request_id, {**error_result(error), "resultType": "complete"})
    return error_response(request_id, RpcError(INVALID_REQUEST, str(error), error_details(error)))
