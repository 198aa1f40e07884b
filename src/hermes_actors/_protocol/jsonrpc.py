"""The shapes and error codes of JSON-RPC 2.0, and the codes that MCP adds."""

from .._errors import RpcError
from .values import Json, as_object

RequestId = int | float | str

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_REQUIRED_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042


def is_id(value: object) -> bool:
    return type(value) in (int, str, float)


def notification(method: str, params: Json | None = None) -> Json:
    message: Json = {"jsonrpc": "2.0", "method": method}
    if params is not None:
        message["params"] = params
    return message


def result_response(request_id: RequestId, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_response(request_id: RequestId | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.to_json()}


def read_error(error: object) -> RpcError:
    """Make an exception of a response's `error`, however malformed that is."""
    fields = dict(as_object(error))
    code, message = fields.pop("code", None), fields.pop("message", None)
    return RpcError(
        code if type(code) is int else INTERNAL_ERROR,
        message if isinstance(message, str) else str(error),
        fields.pop("data", None),
        other_fields=fields,
    )


def internal_error() -> RpcError:
    return RpcError(INTERNAL_ERROR, "Internal error; see the gateway's log")


def method_not_found(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:200]}")
