"""The HTTP client, for MCP servers, HTTP APIs, models and authorization servers.

It has no hidden limits, and it reports whether each request has left, because that decides whether
a call may have run. It follows redirects itself, so that no write is made twice and no credential
reaches another origin.
"""

import json
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from time import time
from typing import Any

import httpx2
import trio

from .._config.entries.remote import names_this_machine
from .._config.models import ClientCertificate, Network
from .._version import __version__
from .access import Bearer, LoginNeeded
from .proxies import ProxiedTransport, proxy_for
from .statuses import REFUSALS, SAFE_METHODS

NETWORK_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, OSError, trio.BrokenResourceError)
USER_AGENT = f"hermes-actors/{__version__}"

_MAX_REDIRECTS = 5
# A request may try a token that another process has stored, and then one from a refresh.
_MAX_NEW_TOKENS = 2
# Far more of an error's body is read than is shown, so that a secret is whole when it is redacted.
_ERROR_BYTES = 64 * 1024
_TIMEOUTS = httpx2.Timeout(None, connect=10).as_dict()
_METADATA_SECONDS, _METADATA_BYTES = 5, 256 * 1024


class HttpClient(httpx2.AsyncClient):
    """A pool of connections, to be used in an `async with`.

    `headers`, the token of `bearer` and cookies are credentials, and go to the origin of `url`
    alone. A client with no `url` keeps no cookies, so one caller leaves no state for another.
    """

    def __init__(
        self,
        tls: ssl.SSLContext,
        network: Network,
        url: str = "",
        headers: Mapping[str, str] | None = None,
        bearer: Bearer | None = None,
    ) -> None:
        self.url = httpx2.URL(url)
        jar = None if url else CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        super().__init__(transport=ProxiedTransport(tls, network), trust_env=False, cookies=jar)
        self._own_origin = origin_of(self.url)
        self._own_headers = {name.lower(): value for name, value in (headers or {}).items()}
        self._bearer, self._network = bearer, network
        # This maps each address to where its first POST ended up.
        self._targets: dict[httpx2.URL, httpx2.URL] = {}

    async def __aexit__(self, *details: Any) -> None:
        with trio.CancelScope(shield=True):  # A cancelled close leaks the sockets.
            await super().__aexit__(*details)

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes | None = None,
        on_sent: Callable[[bool], None] | None = None,
        *,
        is_repeatable: bool = True,
        is_confined: bool = False,
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the response, with its body unread. Raises one of `NETWORK_ERRORS`.

        `on_sent` hears true just before the request leaves. It hears false when the request is
        handed back to be sent again, by a redirect or because of its token.

        A 301 or 302 may mean that the request was acted on, so it is followed only if the request
        `is_repeatable`. A server's first POST is a handshake. If that is moved, all later ones go
        straight to the new address.

        A request that `is_confined` has credentials of its own, so it stays within its origin. A
        redirect that it cannot follow is its response, and no error.
        """
        redirects = rejections = 0
        address = moved_to = url
        is_to_server = method == "POST" and not is_confined
        if is_to_server:
            url = self._targets.get(address, address)
        while True:
            bearer = self._bearer if self._bearer and self._is_own(url) else None
            token = await bearer.token() if bearer else ""
            if token:
                self.check_unheard(url)
            fields = {**headers, "authorization": f"Bearer {token}"} if token else headers
            response = await self.send(self._build(method, url, fields, body, on_sent), stream=True)
            try:
                is_rejected = bearer is not None and _rejects_token(response)
                if bearer and not is_rejected:
                    bearer.accepted = token
                if is_rejected and not token:
                    is_rejected = await self._offers_oauth(response)
                target = _redirect_target(response, is_repeatable)
                if target and is_confined:
                    may_follow = redirects < _MAX_REDIRECTS and origin_of(target) == origin_of(url)
                    target = target if may_follow else None
                if not is_rejected and target is None:
                    if is_to_server:
                        self._targets.setdefault(address, moved_to)
                    yield response
                    return
            finally:
                # Closing sends nothing and cannot block, but a cancelled close leaks the socket.
                with trio.CancelScope(shield=True):
                    await response.aclose()
            if on_sent is not None:
                on_sent(False)
            if target is not None:
                redirects += 1
                url = _follow(url, target, redirects, address if is_confined else self.url)
                moved_to = moved_to if response.status_code in REFUSALS else url
            else:
                assert bearer is not None
                rejections += 1
                await _replace_token(bearer, token, response, rejections)

    async def fetch(
        self, request: httpx2.Request, limit: int, on_sent: Callable[[bool], None] | None = None
    ) -> tuple[httpx2.Response, bytes]:
        """Send a request that has credentials of its own, and read the body as `read_body` does.

        `on_sent` also hears false if the response's status proves a refusal.
        """
        async with self.exchange(
            request.method,
            request.url,
            request.headers,
            request.content,
            on_sent,
            is_repeatable=request.method in SAFE_METHODS,
            is_confined=True,
        ) as response:
            if on_sent is not None and response.status_code in REFUSALS:
                on_sent(False)
            body = await read_body(response, limit if response.is_success else _ERROR_BYTES)
        return response, body

    def add_own_headers(self, url: httpx2.URL, headers: httpx2.Headers) -> None:
        """Add the configured headers that `headers` lacks, if `url` is of their origin."""
        if self._is_own(url):
            for name, value in self._own_headers.items():
                headers.setdefault(name, value)

    def check_unheard(self, url: httpx2.URL) -> None:
        """Raise `OSError` if a proxy would take a plain request for loopback off this machine."""
        if url.scheme == "http" and names_this_machine(url.host):
            proxy = proxy_for(self._network, url.scheme, url.host, url.port)
            if proxy and not names_this_machine(httpx2.URL(proxy).host):
                raise OSError(
                    f"a token would go to the proxy in the clear. Add {url.host} to NO_PROXY"
                )

    async def _offers_oauth(self, refusal: httpx2.Response) -> bool:
        """Whether the server names OAuth metadata, or has some at a well-known address."""
        if "resource_metadata" in refusal.headers.get("www-authenticate", "").lower():
            return True
        of_resource = "/.well-known/oauth-protected-resource"
        fields = {
            of_resource + self.url.path.rstrip("/"): "authorization_servers",
            of_resource: "authorization_servers",
            "/.well-known/oauth-authorization-server": "token_endpoint",
        }
        with trio.move_on_after(_METADATA_SECONDS):
            for path, field in fields.items():
                with suppress(*NETWORK_ERRORS, ValueError, RecursionError):
                    if field in await self._read_document(path):
                        return True
        return False

    async def _read_document(self, path: str) -> dict[str, Any]:
        url = self.url.copy_with(path=path, query=None, fragment=None)
        request = self._build("GET", url, {"accept": "application/json"}, None, None)
        response = await self.send(request, stream=True)
        try:
            document = json.loads(await read_whole(response, _METADATA_BYTES))
        finally:
            with trio.CancelScope(shield=True):  # A cancelled close leaks the socket.
                await response.aclose()
        return document if response.is_success and isinstance(document, dict) else {}

    def _build(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes | None,
        on_sent: Callable[[bool], None] | None,
    ) -> httpx2.Request:
        fields = httpx2.Headers(headers, encoding="utf-8")
        self.add_own_headers(url, fields)
        fields.setdefault("user-agent", USER_AGENT)
        if body:
            fields["content-length"] = str(len(body))
        request = httpx2.Request(method, url, headers=fields, content=body)
        if self.cookies and self._is_own(url):  # Load balancers pin sessions by cookies.
            self.cookies.set_cookie_header(request)
        request.extensions["timeout"] = _TIMEOUTS
        if on_sent is not None:
            request.extensions["trace"] = partial(_report_leaving, on_sent)
        return request

    def _is_own(self, url: httpx2.URL) -> bool:
        return origin_of(url) == self._own_origin


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _report_leaving(on_sent: Callable[[bool], None], event: str, details: Any) -> None:
    """A server may act on the headers alone. A CONNECT is for the proxy, and does not count."""
    if event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
        on_sent(True)


def _redirect_target(response: httpx2.Response, is_repeatable: bool) -> httpx2.URL | None:
    """Return where to send the request again, if the response is a redirect and that is safe."""
    if response.next_request is None:
        return None
    if response.status_code == 303:  # It points to the outcome, which can only be read.
        is_repeatable = response.request.method in SAFE_METHODS
    return response.next_request.url if is_repeatable or response.status_code in REFUSALS else None


def _follow(url: httpx2.URL, target: httpx2.URL, count: int, home: httpx2.URL) -> httpx2.URL:
    """Return the next address. The user and password in `home` stay with its origin."""
    if target.scheme not in ("https", url.scheme):
        raise OSError(f"it redirects from {url.scheme} to {target.scheme}")
    if count > _MAX_REDIRECTS:
        raise OSError(f"it redirects more than {_MAX_REDIRECTS} times")
    return target.copy_with(userinfo=home.userinfo if origin_of(target) == origin_of(home) else b"")


async def _replace_token(bearer: Bearer, token: str, response: httpx2.Response, count: int) -> None:
    challenge = response.headers.get("www-authenticate", "")
    if response.status_code == 403:
        await bearer.step_up(challenge)
    try:
        if count > _MAX_NEW_TOKENS:
            raise LoginNeeded("it rejects even a new token")
        await bearer.replace(token)
    except LoginNeeded:
        if "scope" in challenge.lower():
            await bearer.want_scopes(challenge)
        raise


def _rejects_token(response: httpx2.Response) -> bool:
    lacks_scope = "insufficient_scope" in response.headers.get("www-authenticate", "")
    return response.status_code == 401 or (response.status_code == 403 and lacks_scope)


def media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """Reading stops once it is past `limit`, so a longer result means that the body was cut."""
    parts, size = [], 0
    with trio.CancelScope() as scope:
        async for chunk in response.aiter_bytes():
            parts += [chunk] * (size <= limit)
            if (size := size + len(chunk)) > limit:
                scope.cancel()  # A `break` would leave the library's generators to the collector.
    return b"".join(parts)


async def read_whole(response: httpx2.Response, limit: int) -> bytes:
    return whole(await read_body(response, limit), limit)


def whole(body: bytes, limit: int) -> bytes:
    """Raise one of `NETWORK_ERRORS` for a body that was cut, since a part of it may still parse."""
    if len(body) > limit:
        raise httpx2.ReadError(f"its answer is over the limit of {limit:,} bytes")
    return body


def retry_after(response: httpx2.Response) -> float | None:
    value = response.headers.get("retry-after", "").strip()
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0, parsedate_to_datetime(value).timestamp() - time())
    except (ValueError, OverflowError):
        return None


def client_context(
    network: Network, verify: bool | Path = True, certificate: ClientCertificate | None = None
) -> ssl.SSLContext:
    """Say whom TLS trusts, and which certificate it shows. Raises `OSError`.

    This reads files and takes tens of milliseconds, so run it in a thread.
    """
    named_by = "SSL_CERT_FILE or SSL_CERT_DIR" if verify is True else "`ssl_verify`"
    verify = (network.authorities or True) if verify is True else verify
    try:
        if isinstance(verify, bool):
            context = httpx2.create_ssl_context(verify, trust_env=False)
        elif verify.is_dir():
            context = ssl.create_default_context(capath=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise OSError(f"the CA bundle ({named_by}) cannot be read: {error}") from None
    if certificate is not None:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate.cert, certificate.key, certificate.passphrase or "")
        except OSError as error:
            raise OSError(
                f"`client_cert` cannot be loaded; check its key and passphrase: {error}"
            ) from None
    return context


def explain(error: BaseException) -> str:
    """Put a network error in words that say what to fix."""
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
