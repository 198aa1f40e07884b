"""The Streamable HTTP transport, in both eras."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx2
import trio

from ...._http.access import LoginNeeded
from ...._http.client import NETWORK_ERRORS, explain, media_type, read_body
from ...._protocol import eras
from ...._protocol.codec import as_object
from ...._protocol.events import Event, EventParser
from ...._protocol.headers import SESSION_HEADER, VERSION_HEADER, routing_headers, trace_headers
from ...._protocol.requests import BadAnswer, ConnectionLost, MessageTooLarge, Request
from ..session import Session
from .posting import PostingChannel, open_client, read_events, refusal

_EVENTS = "text/event-stream"
_RESUME_SECONDS = 0.25
_FRUITLESS_RESUMES = 3
_REOPEN_SECONDS = (0.5, 30)
_FAREWELL_SECONDS = 1
# Some servers send the GET stream's headers only with its first event.
_FIRST_STREAM_SECONDS = 1


class StreamableChannel(PostingChannel):
    """Each answer comes back on its request's POST. A GET stream carries all the rest."""

    # Set when the first GET has been answered, has failed, or has been waited for long enough.
    _stream_tried: trio.Event | None = None

    async def say_goodbye(self) -> None:
        if self._session.id is not None:
            # Lets the server free the session, even when we are cancelled.
            with trio.move_on_after(_FAREWELL_SECONDS, shield=True), suppress(*NETWORK_ERRORS):
                async with self._http.exchange("DELETE", self._http.url, self._headers()):
                    pass

    def _headers(self) -> dict[str, str]:
        known = {VERSION_HEADER: self._session.version, SESSION_HEADER: self._session.id}
        return {name: value for name, value in known.items() if value is not None}

    async def _post(self, body: bytes, request: Request | None) -> None:
        if request is not None and not request.method.endswith("/list"):
            await self._wait_for_stream()
        headers = self._headers()
        headers |= {"content-type": "application/json", "accept": f"application/json, {_EVENTS}"}
        if request is not None and eras.is_modern(request.method, as_object(request.params)):
            headers |= routing_headers(request.method, as_object(request.params))
            headers |= {VERSION_HEADER: eras.MODERN_VERSION, **request.headers}

        if request is not None:
            headers |= trace_headers(as_object(request.params))

        parser = EventParser(self._session.max_message_bytes)
        try:
            async with self._posting(self._http.url, headers, body, request) as response:
                if request is None:
                    await read_body(response, 0)  # Or the connection cannot be used again.
                elif not await self._take_response(request, response, parser):
                    return
        except NETWORK_ERRORS:
            if parser.last_id is None:
                raise
        if request is not None and not request.settled:
            await self._resume(request, parser)

    async def _wait_for_stream(self) -> None:
        """What a server asks on the GET stream before that is open is lost, and its call hangs."""
        if self._stream_tried is not None and not self._stream_tried.is_set():
            with trio.move_on_after(_FIRST_STREAM_SECONDS):
                await self._stream_tried.wait()
            self._stream_tried.set()

    async def _take_response(
        self, request: Request, response: httpx2.Response, parser: EventParser
    ) -> bool:
        """Return whether it was a stream, which may have ended too soon."""
        limit = self._session.max_message_bytes
        if request.method == "initialize" and response.is_success:
            self._session.id = response.headers.get(SESSION_HEADER)
        if not response.is_success:
            await self._refuse(request, response)
        elif media_type(response) == _EVENTS:
            await self._read_answer(request, response, parser)
            return True
        elif media_type(response) == "text/html" and self._session.version is None:
            request.settle(refusal(self._session, response))
        elif len(body := await read_body(response, limit)) > limit:
            request.settle(MessageTooLarge(len(body), limit))
        elif body.strip() or response.status_code != 202:  # Else it comes on the GET stream.
            self._session.receive(body, cause=request)
            request.settle(BadAnswer("it is not a JSON-RPC response"))
        return False

    async def _read_answer(
        self, request: Request, response: httpx2.Response, parser: EventParser
    ) -> None:
        def on_event(event: Event) -> None:
            if event.name == b"message":
                self._session.receive(event.data, cause=request)
            if request.settled:  # The end of the stream should follow, and frees the connection.
                reading.deadline = min(reading.deadline, trio.current_time() + _FAREWELL_SECONDS)

        with trio.CancelScope() as reading:
            await read_events(response, parser, on_event)

    async def _resume(self, request: Request, parser: EventParser) -> None:
        """Ask for the rest of a stream. That is a GET, so nothing runs again."""
        reason = "ended its stream without an answer"
        fruitless = 0
        while parser.last_id and not request.settled and not self._session.modern:
            last_id = parser.last_id
            await trio.sleep(min(parser.retry or _RESUME_SECONDS, _REOPEN_SECONDS[1]))
            try:
                async with self._open_stream(parser) as response:
                    if not _is_stream(response):
                        break
                    await self._read_answer(request, response, parser)
            except NETWORK_ERRORS as error:
                reason = f"broke off its answer: {self._session.clean(explain(error))}"
                fruitless = fruitless + 1 if parser.last_id == last_id else 0
                if fruitless == _FRUITLESS_RESUMES:
                    break
        request.settle(ConnectionLost(reason))

    @asynccontextmanager
    async def _open_stream(self, parser: EventParser) -> AsyncIterator[httpx2.Response]:
        resuming = {"last-event-id": parser.last_id} if parser.last_id else {}
        headers = {**self._headers(), "accept": _EVENTS, **resuming}
        async with self._http.exchange("GET", self._http.url, headers) as response:
            yield response

    def _on_greeted(self) -> None:
        self._stream_tried = trio.Event()
        self._nursery.start_soon(self._follow_notifications, self._stream_tried)

    async def _follow_notifications(self, tried: trio.Event) -> None:
        """Hold the GET stream open. After a break, the session makes up for what it missed."""
        session = self._session
        parser = EventParser(session.max_message_bytes)
        delay, has_gap = _REOPEN_SECONDS[0], False

        def on_event(event: Event) -> None:
            if event.name == b"message":
                session.receive(event.data)

        while not session.retired:
            status = None
            try:
                async with self._open_stream(parser) as response:
                    status = response.status_code
                    tried.set()
                    if _is_stream(response):
                        delay = _REOPEN_SECONDS[0]
                        if has_gap:
                            session.on_gap()
                        await read_events(response, parser, on_event)
                    elif status == 405 or response.is_success:
                        return
                    else:
                        parser.last_id = None
            except LoginNeeded:
                await session.check_expiry()  # Either the session ends, or only this is denied.
                return
            except NETWORK_ERRORS as error:
                if status is None:
                    self._close_unless_busy(session.clean(explain(error)))
            finally:
                tried.set()
            has_gap = True
            await trio.sleep(min(max(delay, parser.retry or 0), _REOPEN_SECONDS[1]))
            delay *= 2 if delay < _REOPEN_SECONDS[1] else 1
            if status is not None and 400 <= status < 500:
                await session.check_expiry()


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and media_type(response) == _EVENTS


@asynccontextmanager
async def open_channel(session: Session, tls: ssl.SSLContext) -> AsyncIterator[None]:
    async with open_client(session, tls) as http, trio.open_nursery() as nursery:
        channel = StreamableChannel(session, http, nursery)
        session.attach(channel)
        try:
            yield
        finally:
            nursery.cancel_scope.cancel()
            await channel.say_goodbye()
