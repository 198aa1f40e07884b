"""Network errors in words that say what to fix."""

import os
import socket
import ssl
from collections.abc import Iterator

import httpx2
import trio

NETWORK_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, OSError, trio.BrokenResourceError)


class BadRedirect(OSError):
    pass


def explain(error: BaseException) -> str:
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"its TLS certificate is not trusted ({cause.verify_message}). If it is from a "
                "private authority, set `ssl_verify` to that authority's file"
            )
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError):
            reason = str(cause.reason or cause).lower().replace("_", " ")
            wants_ours = "alert" in reason and ("certificate" in reason or "unknown ca" in reason)
            return f"TLS failed ({reason})" + "; check `client_cert`" * wants_ours
        if isinstance(cause, socket.gaierror):
            return "its host name cannot be resolved"
        if isinstance(cause, httpx2.ProxyError):
            return f"the proxy refused ({cause})"
        if isinstance(cause, httpx2.TimeoutException | trio.TooSlowError):
            return "connecting timed out"
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
            return os.strerror(cause.errno).lower()
    return next((str(cause) for cause in causes if str(cause)), "the connection broke")


def _causes(error: BaseException, depth: int = 0) -> Iterator[BaseException]:
    yield error
    inner = [*getattr(error, "exceptions", ()), error.__cause__ or error.__context__]
    for cause in inner:
        if cause is not None and depth < 8:
            yield from _causes(cause, depth + 1)
