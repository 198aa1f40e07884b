"""What a method and a status say of a request, for remote MCP servers and HTTP APIs alike."""

# These only read, so a request with one of them can be made again.
SAFE_METHODS = ("GET", "HEAD")
# These prove that the request was not acted on. Others only look so: 301, 302 and 303 often follow
# a write that succeeded, 406, 409, 422 and 424 can follow one that got part of the way, and
# frameworks and proxies send 408 and 499 while the handler is still at work.
REFUSALS = frozenset(
    {307, 308, 400, 401, 402, 403, 404, 405, 407, 410, 411, 412, 413, 414, 415, 417}
    | {421, 425, 426, 428, 429, 431, 451}
)
# After these, another attempt may fare better.
TRANSIENT = frozenset({429, 500, 502, 503, 504})


def is_server_failure(status: int) -> bool:
    """Whether a circuit breaker counts this status as a failure to answer."""
    return status >= 500
