"""Telling that a remote server has forgotten our session.

Servers say so with many statuses and in many words, and a tool's own error can use the same words
after it has run. So the session is gone only if a harmless probe is refused in the same way.
Even then the session may have ended under the request, so only a status can prove that nothing ran.
"""

import re

from attrs import frozen

from ..._errors import RpcError
from ..._protocol.jsonrpc import METHOD_NOT_FOUND
from ..._protocol.requests import Request

_SESSION_WORDS = re.compile(r"session|initiali[sz]", re.IGNORECASE)
_ABOUT_THE_REQUEST = (408, 413, 429)


@frozen
class Refusal:
    status: int | None
    code: int | None


def suspect_expiry(request: Request, error: Exception, *, modern: bool) -> Refusal | None:
    """Return the gist of `error` if it could mean that the session is gone."""
    status, code = request.status, error.code if isinstance(error, RpcError) else None
    if code == METHOD_NOT_FOUND or (modern and code is not None and status is None):
        return None
    is_client_error = status is not None and 400 <= status < 500
    if (is_client_error and status not in _ABOUT_THE_REQUEST) or _SESSION_WORDS.search(str(error)):
        return Refusal(status, code)
    return None
