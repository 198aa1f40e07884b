"""Results and errors on their way back to a caller."""

from .._errors import CallError, RpcError
from .._observe.redaction import Redactor
from .._wire.codec import Json
from .._wire.eras import needs_input
from .._wire.jsonrpc import read_error

ERROR_KEY = "hermes-actors/error"


def error_result(error: CallError) -> Json:
    """Put a failure of ours in the form that a model can read and act on."""
    return {
        "content": [{"type": "text", "text": str(error)}],
        "isError": True,
        "_meta": {ERROR_KEY: error_details(error)},
    }


def error_details(error: CallError) -> Json:
    return {"code": error.code, "request_id": error.request_id, "may_have_run": error.may_have_run}


def tidy_result(result: Json, redactor: Redactor) -> Json:
    """A success is data, and passes as it is. An error often quotes the credential that failed."""
    if result.get("isError") is True:
        result = redactor.json(result)
    if result.get("content") is None and not needs_input(result):
        result = {**result, "content": []}
    return result


def redact_error(error: RpcError, redactor: Redactor) -> RpcError:
    return read_error(redactor.json(error.to_json()))
