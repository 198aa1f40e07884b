"""Where a login's redirect arrives: at a listener on loopback, or from a person who pastes it."""

import errno
import html
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import final
from urllib.parse import parse_qsl, urlsplit

import trio

from ..._config.entries.remote import names_this_machine
from ..._config.models import OAuth
from ..._errors import LoginFailed
from .records import Registration

# The ports that a client ID metadata document written for Hermes lists.
_DOCUMENT_PORTS = range(27890, 27895)
_MAX_REQUEST_BYTES = 64 * 1024
_REQUEST_SECONDS = 10
_MAX_VISITORS = 64
# With curly quotes, a byte order mark, and the marks that a terminal puts around a paste.
_BETWEEN_WORDS = re.compile(r"""[\s"'<>`#\u2018-\u201f\ufeff]|\x1b\[20[01]~""")


@final
class LoginRequest:
    """A login that waits for a person to open `url` in a browser."""

    def __init__(self, server: str, url: str, state: str, *, needs_issuer: bool) -> None:
        self.server = server
        self.url = url
        self._state = state
        self._needs_issuer = needs_issuer
        self._query: str | None = None
        self._answered = trio.Event()

    def submit(self, redirected_url: str) -> None:
        """Hand in the address at which the browser ended up, if it cannot reach this machine.

        Raises:
            ValueError: if it is not the answer to this login, which then goes on waiting.
        """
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
        self._answered.set()

    def _is_answer(self, query: str) -> bool:
        state = dict(parse_qsl(query)).get("state", "")
        return secrets.compare_digest(state.encode(errors="replace"), self._state.encode())

    def _answer(self, query: str) -> None:
        if not self._answered.is_set():
            self._query = query
            self._answered.set()


async def wait_for_answer(request: LoginRequest) -> str | None:
    """Return the redirect's query, or `None` if the login was skipped."""
    await request._answered.wait()
    return request._query


def read_query(pasted: str) -> str:
    """Find the query in a whole URL or in a part of one, whatever it was copied with."""
    # A shell puts a backslash before `?`, `&` and `=`, and a page writes `&` as `&amp;`.
    text = re.sub(r"\\(?=[?&=])", "", pasted[:_MAX_REQUEST_BYTES]).replace("&amp;", "&")
    words = [word for word in _BETWEEN_WORDS.split(text) if "state=" in word]
    # The address of the login page has the state too, and may have been copied along.
    word = max(words, key=lambda it: bool(re.search(r"\b(code|error)=", it)), default="")
    if not text.lstrip().startswith(word):  # It stands in a sentence.
        word = word.rstrip(".,")
    if word.endswith(")") and (opened := re.match(r"[^?=]*\(", word)):
        word = word[opened.end() : -1]
    return word.partition("?")[2] or word


class Callback:
    """A bound port, and the redirect address that leads to it."""

    def __init__(self, listener: trio.SocketListener, redirect_uri: str) -> None:
        self.redirect_uri = redirect_uri
        self._listener = listener
        self._outcome = ""
        self._ended = trio.Event()
        self._visitors = trio.Semaphore(_MAX_VISITORS)
        self._reading: set[trio.CancelScope] = set()
        self._accepting = trio.CancelScope()

    async def serve(self, request: LoginRequest) -> None:
        """Return when the browser has been told how it `end`ed."""
        async with trio.open_nursery() as nursery:
            with self._accepting:
                while True:
                    await self._visitors.acquire()
                    nursery.start_soon(self._receive, await self._listener.accept(), request)

    def end(self, outcome: str) -> None:
        self._outcome = outcome
        self._ended.set()
        for scope in (self._accepting, *self._reading):
            scope.cancel()

    async def _receive(self, stream: trio.SocketStream, request: LoginRequest) -> None:
        with suppress(trio.BrokenResourceError), stream.socket:
            with trio.move_on_after(_REQUEST_SECONDS) as reading:
                self._reading.add(reading)
                if self._ended.is_set():
                    reading.cancel()
                query = await _read_request(stream)
            self._reading.remove(reading)
            if not reading.cancelled_caught:
                # The path is not looked at, since a proxy may have changed it.
                if is_answer := request._is_answer(query):
                    request._answer(query)
                    await self._ended.wait()
                text = self._outcome if is_answer else "This is not the login that is waited for."
                with trio.move_on_after(1):
                    await stream.send_all(_page(200 if is_answer else 404, text))
        self._visitors.release()


async def _read_request(stream: trio.SocketStream) -> str:
    head = b""
    while b"\r\n\r\n" not in head and len(head) < _MAX_REQUEST_BYTES:
        if not (more := await stream.receive_some()):
            break
        head += more
    target = re.match(rb"GET [^ ?]*\?(\S*) HTTP/", head)
    return target[1].decode(errors="replace") if target else ""


def _page(status: int, text: str) -> bytes:
    body = (
        '<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>hermes-actors</title><h1>hermes-actors</h1><p>{html.escape(text)}</p>"
    ).encode(errors="replace")
    head = [
        f"HTTP/1.1 {status} {'OK' if status == 200 else 'Not Found'}",
        "content-type: text/html; charset=utf-8",
        f"content-length: {len(body)}",
        "content-security-policy: default-src 'none'",
        "cache-control: no-store",
        "connection: close",
    ]
    return "\r\n".join([*head, "", ""]).encode() + body


@contextmanager
def open_callback(oauth: OAuth, known: Registration | None) -> Iterator[Callback]:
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
        yield Callback(trio.SocketListener(sock), uri or f"http://{place}/callback")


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
