"""The tool results that hold only text, such as those that report our own failures."""

from .._errors import CallError, Repeated
from .values import Json

ERROR_KEY = "hermes-actors/error"


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def text_result(text: str) -> Json:
    return {"content": [text_block(text)]}


def tool_error(text: str) -> Json:
    return text_result(text) | {"isError": True}


def error_result(error: CallError) -> Json:
    """Put a failure of ours in the form that a model can read and act on."""
    result: Json = tool_error(str(error)) | {"_meta": {ERROR_KEY: error_details(error)}}
    if isinstance(error, Repeated):
        result["content"] += [block for block in error.content if block.get("type") != "text"]
    return result


def error_details(error: CallError) -> Json:
    return {"code": error.code, "request_id": error.request_id, "may_have_run": error.may_have_run}
