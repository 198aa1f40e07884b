"""One login, from showing its address to storing the tokens.

In the browser flow, the redirect arrives at a listener on loopback, or from a person who pastes its
address. The device flow (RFC 8628) has no redirect: we ask the provider until the person is done.
"""

import errno
import html
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, final
from urllib.parse import parse_qsl, urlsplit

import trio
from attrs import evolve

from ..._config.entries.remote import names_this_machine
from ..._config.models import OAuth
from ..._errors import GatewayError, LoginFailed
from ..._in_flight import InFlight
from .account import Account
from .records import Registration, StepFailed, Tokens, set_aside

if TYPE_CHECKING:
    from ..._http.server import Exchange
    from .provider import DeviceCode, Pending, Provider


# The ports that a client ID metadata document written for Hermes lists.
_DOCUMENT_PORTS = range(27890, 27895)
_MAX_PASTE_CHARACTERS = 64 * 1024
_REQUEST_SECONDS = 10
_MAX_VISITORS = 64
_PAGE_SECONDS = 1
_SLOW_DOWN_SECONDS = 5
PAGE = (
    '<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
    "<title>hermes-actors</title><h1>hermes-actors</h1><p>{}</p>"
)
PAGE_HEADERS = {"content-security-policy": "default-src 'none'", "cache-control": "no-store"}
# This includes curly quotes, a byte order mark, and the marks that a terminal puts around a paste.
_BETWEEN_WORDS = re.compile(r"""[\s"'<>`#\u2018-\u201f\ufeff]|\x1b\[20[01]~""")


@final
class LoginRequest:
    """A login that waits for a person to open `url` in a browser.

    With `flow: device` it has a `user_code`, which the person must enter or confirm there.
    """

    def __init__(
        self, server: str, url: str, state: str, *, needs_issuer: bool, user_code: str | None = None
    ) -> None:
        self.server = server
        self.url = url
        self.user_code = user_code
        self._state = state
        self._needs_issuer = needs_issuer
        self._query: str | None = None
        self._answered = trio.Event()
        self._token = trio.lowlevel.current_trio_token()

    def submit(self, redirected_url: str) -> None:
        """Hand in the address at which the browser ended up, if it cannot reach this machine.

        Raises:
            ValueError: if it is not the answer to this login, which then goes on waiting.
        """
        if self.user_code is not None:
            raise ValueError("That is not needed. This login ends once its code is entered.")
        query = read_query(redirected_url)
        if not self._is_answer(query):
            raise ValueError(
                "That is the address of another login."
                if query
                else "That is not the redirected address, which has `code=` and `state=` in it."
            )
        fields = dict(parse_qsl(query))
        if "code" not in fields and "error" not in fields:
            raise ValueError("That has no `code=` in it. Paste the address that comes last.")
        if self._needs_issuer and "iss" not in fields:
            raise ValueError("That lacks the `iss=` part. Paste the whole address.")
        self._answer(query)

    def skip(self) -> None:
        """Give this login up."""
        self._answer(None)

    def _is_answer(self, query: str) -> bool:
        state = dict(parse_qsl(query)).get("state", "")
        return secrets.compare_digest(state.encode(errors="replace"), self._state.encode())

    def _answer(self, query: str | None) -> None:
        """The first answer counts. A program under asyncio gives its own from another thread."""

        def take() -> None:
            if not self._answered.is_set():
                self._query = query
                self._answered.set()

        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(take)


ShowLogin = Callable[[LoginRequest], Awaitable[object]]


async def log_in(account: Account, show: ShowLogin) -> None:
    provider = await account.provider()
    await account.reload()
    if account.is_machine:
        await account.renew()
    elif account.oauth.flow == "device":
        await _log_in_on_a_device(account, provider, show)
    else:
        await _log_in_in_a_browser(account, provider, show)


async def _log_in_in_a_browser(account: Account, provider: "Provider", show: ShowLogin) -> None:
    with _open_callback(account.oauth, account.record.registration) as callback:
        pending = await provider.begin(account.record, callback.redirect_uri)
        await keep_registration(account, pending.registration)
        name, metadata = account.server.name, pending.request.discovery.authorization_server
        request = LoginRequest(
            name,
            pending.request.url,
            pending.request.state,
            needs_issuer=metadata.authorization_response_iss_parameter_supported,
        )
        failure = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(callback.serve, request)
            try:
                await finish(account, pending, await _ask(show, request, account.oauth.timeout))
            except GatewayError as error:
                failure = error
            done = f"You are logged in to {name}. You can close this page."
            await callback.end(f"The login failed. {failure}" if failure else done)
            nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure


async def _log_in_on_a_device(account: Account, provider: "Provider", show: ShowLogin) -> None:
    outcome: Tokens | LoginFailed = LoginFailed("It was skipped")

    async def poll() -> None:
        nonlocal outcome
        try:
            outcome = await wait_for_device(provider, code)
        except StepFailed as failure:
            outcome = failure
        request._answer("")

    try:
        code = await provider.begin_on_device(account.record)
    except StepFailed as failure:
        await account.note_failed_login(failure)
        raise
    account.hide(code.device_code)
    await keep_registration(account, code.registration)
    name = account.server.name
    request = LoginRequest(name, code.url, "", needs_issuer=False, user_code=code.user_code)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(poll)
        try:
            await _ask(show, request, account.oauth.timeout)
        except LoginFailed as failure:
            outcome = failure
        nursery.cancel_scope.cancel()
    if isinstance(outcome, StepFailed):
        await account.note_failed_login(outcome)
    if isinstance(outcome, LoginFailed):
        raise outcome
    await _keep_login(account, outcome, code.registration)


async def wait_for_device(provider: "Provider", code: "DeviceCode") -> Tokens:
    """Ask for the tokens at the pace that the provider sets, until the code expires."""
    interval, trouble = code.interval, ""
    with trio.move_on_after(code.expires_in):
        while True:
            await trio.sleep(interval)
            try:
                return await provider.redeem(code)
            except StepFailed as failure:
                trouble = f" {failure}" if failure.is_outage else ""
                if failure.code == "slow_down" or failure.is_outage:
                    interval += _SLOW_DOWN_SECONDS
                elif failure.code != "authorization_pending":
                    raise
    raise StepFailed(f"The code expired after {code.expires_in:g} s.{trouble}".rstrip("."))


async def keep_registration(account: Account, registration: Registration) -> None:
    is_reused = registration == account.record.registration
    async with account.changing():
        record = evolve(account.record, registration=registration)
        # A provider that has dropped a client tells only the browser. So an old registration is
        # set aside until it has worked again.
        await account.save(set_aside(record) if is_reused else record)


async def _keep_login(account: Account, tokens: Tokens, registration: Registration) -> None:
    async with account.changing():
        await account.save(evolve(account.new_login(tokens), registration=registration))


async def _ask(show: ShowLogin, request: LoginRequest, seconds: float) -> str:
    """Show the login to a person until it is answered, and return the query of any redirect."""
    try:
        with trio.move_on_after(seconds) as waiting:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(show, request)
                await request._answered.wait()
                nursery.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise LoginFailed(f"Showing the URL failed: {errors.exceptions[0]!r}") from errors
    if waiting.cancelled_caught:
        raise LoginFailed(f"No answer came within {seconds:g} s (`oauth.timeout`)")
    if request._query is None:
        raise LoginFailed("It was skipped")
    return request._query


async def finish(account: Account, pending: "Pending", query: str) -> None:
    account.hide(dict(parse_qsl(query)).get("code", ""), pending.request.code_verifier)
    try:
        tokens = await (await account.provider()).finish(pending, query)
    except StepFailed as failure:
        await account.note_failed_login(failure)
        raise
    await _keep_login(account, tokens, pending.registration)


def read_query(pasted: str) -> str:
    """Find the query in a whole URL or in a part of one, whatever it was copied with."""
    # A shell puts a backslash before `?`, `&` and `=`, and a page writes `&` as `&amp;`.
    text = re.sub(r"\\(?=[?&=])", "", pasted[:_MAX_PASTE_CHARACTERS]).replace("&amp;", "&")
    words = [word for word in _BETWEEN_WORDS.split(text) if "state=" in word]
    # The address of the login page has the state too, and may have been copied along.
    word = max(words, key=lambda it: bool(re.search(r"\b(code|error)=", it)), default="")
    if not text.lstrip().startswith(word):  # It stands in a sentence.
        word = word.rstrip(".,")
    if word.endswith(")") and (opened := re.match(r"[^?=]*\(", word)):
        word = word[opened.end() : -1]
    return word.partition("?")[2] or word


class _Callback:
    """A bound port, and the redirect address that leads to it."""

    def __init__(self, listener: trio.SocketListener, redirect_uri: str) -> None:
        self.redirect_uri = redirect_uri
        self._listener = listener
        self._outcome = ""
        self._ended = trio.Event()
        self._browsers = InFlight()

    async def serve(self, request: LoginRequest) -> None:
        from ..._http.server import HttpServer  # Many gateways never serve HTTP.

        app = partial(self._answer, request)
        server = HttpServer(app, lambda: _MAX_VISITORS, idle_seconds=_REQUEST_SECONDS, queues=True)
        await server.serve([self._listener])

    async def end(self, outcome: str) -> None:
        """Tell the browser, which has been kept waiting, how the login ended."""
        self._outcome = outcome
        self._ended.set()
        with trio.move_on_after(_PAGE_SECONDS):
            await self._browsers.wait_idle()

    async def _answer(self, request: LoginRequest, exchange: "Exchange") -> None:
        status, text = 404, "This is not the login that is waited for."
        with self._browsers:
            # The path is not looked at, since a proxy may have changed it.
            if exchange.method == "GET" and request._is_answer(exchange.query):
                request._answer(exchange.query)
                await self._ended.wait()
                status, text = 200, self._outcome
            page = PAGE.format(html.escape(text)).encode(errors="replace")
            exchange.response_headers |= PAGE_HEADERS
            exchange.close_afterwards()
            await exchange.respond(status, page, "text/html; charset=utf-8")


@contextmanager
def _open_callback(oauth: OAuth, known: Registration | None) -> Iterator[_Callback]:
    """Bind the configured port, else that of the registration, else a new one."""
    stored = urlsplit(known.redirect_uri if known else "")
    uri = oauth.redirect_uri
    if known and known.is_adopted and stored.scheme == "https" and not oauth.redirect_host:
        uri = uri or known.redirect_uri  # Hermes was behind a proxy.
    if not names_this_machine(stored.hostname):
        stored = urlsplit("")
    given = urlsplit(uri or "")
    host = (given.hostname or oauth.redirect_host or stored.hostname or "127.0.0.1").strip("[]")
    if uri is not None and names_this_machine(host):
        ports = [given.port or oauth.redirect_port or 80]
    elif fixed := oauth.redirect_port or given.port:
        ports = [fixed]
    else:
        listed = _DOCUMENT_PORTS if oauth.client_metadata_url else ()
        ports = [*filter(None, [stored.port]), *listed, 0]

    with _bind(ports, ipv6=host == "::1") as sock:
        place = f"{'[::1]' if host == '::1' else host}:{sock.getsockname()[1]}"
        yield _Callback(trio.SocketListener(sock), uri or f"http://{place}/callback")


def _bind(ports: list[int], *, ipv6: bool) -> trio.socket.SocketType:
    host, family = ("::1", socket.AF_INET6) if ipv6 else ("127.0.0.1", socket.AF_INET)
    for port in ports:
        try:
            return trio.socket.from_stdlib_socket(socket.create_server((host, port), family=family))
        except OSError as error:
            why = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
    raise LoginFailed(
        f"The redirect cannot be received on port {port}: {why}. Free it, or change "
        "`oauth.redirect_port` or `oauth.redirect_uri`"
    )
