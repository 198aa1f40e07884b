"""What the two HTTP transports share: each message is a POST, in a task of its own."""

import logging
import math
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import httpx2
import trio

from ...._calls.call import LATE_SECONDS, MAX_LATE
from ...._config.entries.remote import names_this_machine
from ...._http.access import LoginNeeded
from ...._http.client import (
    NETWORK_ERRORS,
    HttpClient,
    explain,
    media_type,
    read_body,
    retry_after,
)
from ...._protocol.codec import Json, as_object, decode_reply, encode
from ...._protocol.events import Event, EventParser
from ...._protocol.jsonrpc import read_error
from ...._protocol.requests import BadStatus, ConnectionLost, MessageTooLarge, Request, Unauthorized
from ..session import Session

logger = logging.getLogger(__name__)

WEB_PAGE = (
    "serves a web page, not MCP. Check the path in its `url`, which often ends in /mcp, and "
    "whether it wants a login"
)

_NOTICE_SECONDS = 30
_MAX_NOTICES = 256
_REFUSAL_BYTES = 1024 * 1024
_CONNECT_TRIES = 8
_SECONDS_BETWEEN_TRIES = 0.25
# These statuses are about reaching the server, so a JSON-RPC error in the body is not its answer.
_NEVER_THE_SERVERS_ANSWER = (401, 403, 408, 413, 429, 502, 503, 504)


class PostingChannel(ABC):
    """A session's channel over HTTP. A subclass says how one message is posted."""

    def __init__(self, session: Session, http: HttpClient, nursery: trio.Nursery) -> None:
        self._session = session
        self._http = http
        self._nursery = nursery
        self._posts: dict[Request, trio.CancelScope] = {}
        self._notices = 0
        # POSTs can overtake each other, and none may overtake the end of the handshake.
        self._greeting: trio.Event | None = None

    @abstractmethod
    async def _post(self, body: bytes, request: Request | None) -> None:
        """Deliver one message, and take in whatever comes back on the same connection."""

    def _on_greeted(self) -> None:  # noqa: B027
        """Called when the last message of the handshake has been posted."""

    def send(self, message: Json | list[Json], request: Request | None = None) -> None:
        body = encode(message)
        if request is not None:
            if len(body) > self._session.max_message_bytes:
                raise MessageTooLarge(len(body), self._session.max_message_bytes)
            self._posts[request] = trio.CancelScope()
            self._nursery.start_soon(self._post_request, body, request)
        elif as_object(message).get("method") == "notifications/initialized":
            self._greeting = trio.Event()
            self._nursery.start_soon(self._greet, body, self._greeting)
        elif self._notices < _MAX_NOTICES and not self._session.closed:
            self._notices += 1
            self._nursery.start_soon(self._post_notice, body)

    def withdraw(self, request: Request) -> bool:
        # To a modern server, hanging up is how a request is cancelled.
        is_over = not request.sent or self._session.modern
        if request in self._posts and (is_over or not self._await_late_answer(request)):
            self._posts[request].cancel()
        return is_over

    def _await_late_answer(self, request: Request) -> bool:
        """Keep the connection of a write open for a while. Return whether that is done."""
        scope, on_late = self._posts[request], request.on_late
        if on_late is None or self._session.closed or not request.context.record.is_write:
            return False
        if sum(map(_is_given_up, self._posts.values())) >= MAX_LATE:
            return False

        def take(answer: Json | Exception) -> None:
            on_late(answer)
            scope.cancel()

        scope.deadline, request.on_late = trio.current_time() + LATE_SECONDS, take
        return True

    async def _greet(self, body: bytes, greeting: trio.Event) -> None:
        await self._post_unanswered(body)
        greeting.set()
        self._greeting = None
        self._on_greeted()

    async def _post_notice(self, body: bytes) -> None:
        with trio.move_on_after(_NOTICE_SECONDS):
            await self._post_unanswered(body)
        self._notices -= 1

    async def _post_unanswered(self, body: bytes) -> None:
        try:
            await self._post(body, None)
        except NETWORK_ERRORS:
            pass
        except Exception:
            logger.exception("Failed to notify %s", self._session.server.name)

    async def _post_request(self, body: bytes, request: Request) -> None:
        with self._posts[request]:
            if self._greeting is not None:
                await self._greeting.wait()
            try:
                await self._post_when_reachable(body, request)
            except LoginNeeded as need:
                request.status = need.status
                request.settle(Unauthorized(self._session.note_need(need), need.status, None))
            except Exception as error:  # Even a bug is raised in the task that asked, and no other.
                request.settle(error)
        del self._posts[request]

    async def _post_when_reachable(self, body: bytes, request: Request) -> None:
        """Post a request, and connect again for as long as none of it has left.

        Usually the first failure closes the session, which cancels this. But a session is kept
        while it has calls under way, and then this request waits briefly for the server's return.
        """
        for _ in range(_CONNECT_TRIES):
            try:
                return await self._post(body, request)
            except LoginNeeded:
                raise
            except NETWORK_ERRORS as error:
                reason = self._session.clean(explain(error))
            if request.sent:
                raise ConnectionLost(f"broke off its answer: {reason}")
            self._close_unless_busy(reason)
            await trio.sleep(_SECONDS_BETWEEN_TRIES)
        raise ConnectionLost(f"cannot be reached: {reason}")

    def _close_unless_busy(self, reason: str) -> None:
        """A server that takes no new connection may still be finishing the calls that it has."""
        calls = (it for it, scope in self._posts.items() if it.context and not _is_given_up(scope))
        if not any(request.sent for request in calls):
            self._session.hang_up(f"cannot be reached: {reason}")

    def _posting(
        self, url: httpx2.URL, headers: Mapping[str, str], body: bytes, request: Request | None
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        def mark(sent: bool) -> None:
            if request is not None:
                request.sent = sent

        is_our_own = request is None or request.context is None
        return self._http.exchange("POST", url, headers, body, mark, is_repeatable=is_our_own)

    async def _refuse(self, request: Request, response: httpx2.Response) -> None:
        """Settle `request` by a response that is not a success."""
        body = await read_body(response, _REFUSAL_BYTES)
        request.status = response.status_code
        try:
            message = as_object(decode_reply(body))
        except ValueError:
            message = {}
        error = as_object(message.get("error"))
        # A 500 that names no request is a framework's catch-all.
        is_about_it = request.status < 500 or message.get("id") is not None
        if "code" in error and is_about_it and request.status not in _NEVER_THE_SERVERS_ANSWER:
            request.settle(read_error(error))
        else:
            words = str(error.get("message") or body[:2000].decode(errors="replace"))
            request.settle(refusal(self._session, response, words))


def _is_given_up(post: trio.CancelScope) -> bool:
    return post.deadline < math.inf


def refusal(session: Session, response: httpx2.Response, words: str = "") -> BadStatus:
    status = response.status_code
    reason = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    is_page = media_type(response) == "text/html"
    if is_page and status in (200, 404, 405) and session.version is None:
        reason = WEB_PAGE if status == 200 else f"{reason}: it {WEB_PAGE}"
    elif words.strip() and not is_page:
        reason += f": {session.clean(' '.join(words.split()))[:300]}"
    if status in (401, 403) and (session.credentials is None or session.credentials.is_anonymous):
        reason += ". Check the credentials in its `headers`"
        if "resource_metadata" in response.headers.get("www-authenticate", ""):
            reason += ", or set `auth: oauth`, which it offers"
            if response.url.scheme == "http" and not names_this_machine(response.url.host):
                reason += ". A login needs https://, or `oauth.allow_insecure_http`"
    return BadStatus(reason, status, retry_after(response))


async def read_events(
    response: httpx2.Response, parser: EventParser, on_event: Callable[[Event], None]
) -> None:
    parser.start_over()
    async for chunk in response.aiter_bytes():
        for event in parser.feed(chunk):
            on_event(event)


@asynccontextmanager
async def open_client(session: Session, tls: ssl.SSLContext) -> AsyncIterator[HttpClient]:
    server = session.server
    assert server.url is not None
    if session.credentials is not None and session.credentials.is_asleep:
        await session.credentials.look()
    http = HttpClient(tls, server.network, server.url, server.headers, session.credentials)
    async with http, session.log.writing():
        yield http
