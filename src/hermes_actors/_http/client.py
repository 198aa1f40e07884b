"""An HTTP client with no hidden limits, which knows whether a request has left."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import time

import httpx2
import trio

from .._config.models import ClientCertificate
from .._version import __version__
from .access import Bearer, LoginNeeded
from .statuses import REFUSALS

CONNECT_SECONDS = 10
MAX_REDIRECTS = 5
# One that another process has stored, and one from a refresh.
_MAX_NEW_TOKENS = 2
# Under the 5 s after which many servers hang up, so that no request crosses a closing connection.
_KEEPALIVE_SECONDS = 4


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


class HttpClient:
    """`headers` are taken for credentials. They and the token go to the origin of `url` alone."""

    def __init__(
        self,
        client: httpx2.AsyncClient,
        url: str,
        headers: Mapping[str, str],
        bearer: Bearer | None,
    ) -> None:
        self._bearer = bearer
        self.url = httpx2.URL(url)
        self._client = client
        self._credentials = {name.lower(): value for name, value in headers.items()}
        # For each address, where its first POST ended up.
        self._targets: dict[httpx2.URL, httpx2.URL] = {}

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes | None = None,
        on_sent: Callable[[bool], None] = lambda sent: None,
        *,
        is_repeatable: bool = True,
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the response, with its body unread. Raises one of `NETWORK_ERRORS`.

        `on_sent` hears true just before the body leaves, and false if it is handed back: by a
        redirect, or because of its token.

        A 301 or 302 may mean that a POST was acted on, so only one that `is_repeatable` follows it.
        The first POST is a handshake, and if that is moved, all later ones go straight there.
        """
        redirects = rejections = 0
        address = target = url
        if method == "POST":
            url = self._targets.get(address, address)
        while redirects <= MAX_REDIRECTS:
            bearer = self._bearer if self._is_trusted(url) else None
            token = await bearer.token() if bearer else ""
            own = {**headers, "authorization": f"Bearer {token}"} if bearer else headers
            request = self._build(method, url, own, body, on_sent)
            response = await self._client.send(request, stream=True)
            try:
                is_rejected = bearer is not None and _rejects_token(response)
                if bearer and not is_rejected:
                    bearer.accepted = token
                if not is_rejected and not _redirects(response, method, is_repeatable):
                    if method == "POST":
                        self._targets.setdefault(address, target)
                    yield response
                    return
            finally:
                # Closing sends nothing and cannot block, but a cancelled close leaks the socket.
                with trio.CancelScope(shield=True):
                    await response.aclose()
            on_sent(False)
            if bearer is None or not is_rejected:
                url, redirects = self._follow(url, response), redirects + 1
                target = target if response.status_code in REFUSALS else url
            elif response.status_code == 403:
                await bearer.step_up(response.headers["www-authenticate"])
            elif (rejections := rejections + 1) > _MAX_NEW_TOKENS:
                raise LoginNeeded("it rejects even a new token")
            else:
                await bearer.replace(token)
        raise BadRedirect(f"it redirects more than {MAX_REDIRECTS} times")

    def _build(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes | None,
        on_sent: Callable[[bool], None],
    ) -> httpx2.Request:
        own = self._credentials if self._is_trusted(url) else {}
        fields = {"user-agent": f"hermes-actors/{__version__}", **own, **headers}
        if body is not None:
            fields["content-length"] = str(len(body))
        encoded = {name.encode(): value.encode() for name, value in fields.items()}
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict()
        request = httpx2.Request(method, url, headers=encoded, extensions={"timeout": timeout})
        if self._is_trusted(url):
            self._client.cookies.set_cookie_header(request)  # Load balancers pin sessions by them.
        if body is not None:
            request.stream = _Body(body, on_sent)
        return request

    def _is_trusted(self, url: httpx2.URL) -> bool:
        return origin_of(url) == origin_of(self.url)

    def _follow(self, url: httpx2.URL, response: httpx2.Response) -> httpx2.URL:
        target = url.join(response.headers["location"])
        if target.scheme not in ("https", url.scheme):
            raise BadRedirect(f"it redirects from {url.scheme} to {target.scheme}")
        return target.copy_with(userinfo=self.url.userinfo if self._is_trusted(target) else b"")


def _rejects_token(response: httpx2.Response) -> bool:
    lacks_scope = "insufficient_scope" in response.headers.get("www-authenticate", "")
    return response.status_code == 401 or (response.status_code == 403 and lacks_scope)


def _redirects(response: httpx2.Response, method: str, is_repeatable: bool) -> bool:
    if response.status_code == 303:  # It points to the outcome, which is there only for a GET.
        is_repeatable = method == "GET"
    return response.has_redirect_location and (is_repeatable or response.status_code in REFUSALS)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, data: bytes, on_sent: Callable[[bool], None]) -> None:
        self._data = data
        self._on_sent = on_sent

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._on_sent(True)
        yield self._data


@asynccontextmanager
async def open_http(
    url: str, headers: Mapping[str, str], tls: ssl.SSLContext, bearer: Bearer | None = None
) -> AsyncIterator[HttpClient]:
    async with open_pool(tls) as client:
        yield HttpClient(client, url, headers, bearer)


@asynccontextmanager
async def open_pool(tls: ssl.SSLContext) -> AsyncIterator[httpx2.AsyncClient]:
    limits = httpx2.Limits(
        max_connections=None, max_keepalive_connections=64, keepalive_expiry=_KEEPALIVE_SECONDS
    )
    try:
        client = httpx2.AsyncClient(verify=tls, limits=limits)
    except (ImportError, ValueError, httpx2.InvalidURL) as error:
        raise OSError(f"the proxy variables cannot be used: {error}") from None
    try:
        yield client
    finally:
        with trio.CancelScope(shield=True):
            await client.aclose()


def media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """Stops once it is past `limit`, so a longer result means that the body was cut."""
    parts, size = [], 0
    with trio.CancelScope() as scope:
        async for chunk in response.aiter_bytes():
            parts += [chunk] * (size <= limit)
            if (size := size + len(chunk)) > limit:
                scope.cancel()  # A `break` would leave the library's generators to the collector.
    return b"".join(parts)


def retry_after(response: httpx2.Response) -> float | None:
    value = response.headers.get("retry-after", "").strip()
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0, parsedate_to_datetime(value).timestamp() - time())
    except (ValueError, OverflowError):
        return None


def client_context(verify: bool | Path, certificate: ClientCertificate | None) -> ssl.SSLContext:
    """Reads files and takes tens of milliseconds, so run it in a thread. Raises `OSError`."""
    try:
        if isinstance(verify, bool):
            context = httpx2.create_ssl_context(verify)
        elif verify.is_dir():
            context = ssl.create_default_context(capath=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise OSError(f"the CA bundle (`ssl_verify`) cannot be read: {error}") from None
    if certificate is not None:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate.cert, certificate.key, certificate.passphrase or "")
        except OSError as error:
            raise OSError(
                f"`client_cert` cannot be loaded; check its key and passphrase: {error}"
            ) from None
    return context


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
