"""From an HTTP response to a tool's result."""

from collections.abc import Callable
from contextlib import suppress

import httpx2

from ..._errors import CHECK_ITS_EFFECT
from ..._http.client import media_type
from ..._http.statuses import REFUSALS, SAFE_METHODS
from ..._protocol.codec import Json, decode
from ..._protocol.content import binary_block, text_result, tool_error

_TEXT_TYPES = ("json", "xml", "yaml", "javascript", "x-www-form-urlencoded", "csv")


def result_of(response: httpx2.Response, body: bytes, clean: Callable[[str], str]) -> Json:
    kind = media_type(response)
    status = f"HTTP {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}"
    if location := response.headers.get("location"):
        status += f", pointing to {clean(location)}"
    is_unsure = response.is_redirect and response.status_code not in (303, *REFUSALS)
    if is_unsure and response.request.method not in SAFE_METHODS:
        return tool_error(f"{status}. The request {CHECK_ITS_EFFECT}")
    # A 303 says that the request has been carried out.
    if not response.is_success and response.status_code != 303:
        excerpt = clean(_text(response, body).strip())
        return tool_error(f"{status.strip()}: {excerpt}" if excerpt else status.strip())
    if not body:
        return text_result(status)
    is_text = kind.startswith("text/") or any(word in kind for word in _TEXT_TYPES)
    is_unsaid = not kind and b"\0" not in body and body.decode(errors="ignore").encode() == body
    if "officedocument" in kind or not (is_text or is_unsaid):
        return {"content": [binary_block(body, kind)]}
    result = text_result(text := _text(response, body))
    if "json" in kind or is_unsaid:
        with suppress(ValueError):
            if isinstance(value := decode(text), dict):
                result["structuredContent"] = value
    return result


def _text(response: httpx2.Response, body: bytes) -> str:
    try:
        text = body.decode(response.charset_encoding or "utf-8", "replace")
    except (LookupError, ValueError):
        text = body.decode(errors="replace")
    return text.removeprefix("\ufeff")
