"""Results and errors on their way back to a caller."""

from collections.abc import Callable

import trio

from .._errors import RpcError
from .._observe.redaction import Redactor
from .._protocol.codec import Json, as_object, encode
from .._protocol.eras import needs_input
from .._protocol.jsonrpc import URL_ELICITATION_REQUIRED, read_error

_SLOW_TO_REDACT_BYTES = 64 * 1024


async def tidy_result(result: Json, redactor: Redactor) -> Json:
    """A success is data, and passes as it is. An error often quotes the credential that failed."""
    if result.get("isError") is True:
        result = await _redact(result, redactor.for_caller)
    if result.get("content") is None and not needs_input(result):
        result = {**result, "content": []}
    return result


async def redact_error(error: RpcError, redactor: Redactor) -> RpcError:
    # A URL that a person must open often has a token in it, and is of no use without that.
    is_to_open = error.code == URL_ELICITATION_REQUIRED
    redact = redactor.for_approver if is_to_open else redactor.for_caller
    return read_error(await _redact(error.to_json(), redact))


async def _redact(value: Json, redact: Callable[[Json], object]) -> Json:
    if len(encode(value)) < _SLOW_TO_REDACT_BYTES:
        return as_object(redact(value))
    return as_object(await trio.to_thread.run_sync(redact, value, abandon_on_cancel=True))
