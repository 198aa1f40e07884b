"""The SSE transport of 2024-11-05: one stream is the session, and names where to POST."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import trio

from ...._http.access import LoginNeeded
from ...._http.client import NETWORK_ERRORS, HttpClient, explain, media_type, origin_of, read_body
from ...._protocol.events import Event, EventParser
from ...._protocol.framing import bounded
from ...._protocol.requests import Request
from ..session import Session
from .posting import PostingChannel, open_client, read_events, refusal


class SseChannel(PostingChannel):
    """Messages go out as POSTs, and all that comes back comes on one GET stream."""

    _endpoint: httpx2.URL

    def __init__(self, session: Session, http: HttpClient, nursery: trio.Nursery) -> None:
        super().__init__(session, http, nursery)
        self._has_endpoint = trio.Event()
        self._nursery.start_soon(self._read_stream)

    async def _post(self, body: bytes, request: Request | None) -> None:
        await self._has_endpoint.wait()
        headers = {"content-type": "application/json"}
        async with self._posting(self._endpoint, headers, body, request) as response:
            if request is not None and not response.is_success:
                await self._refuse(request, response)
                return
            reply = await read_body(response, limit := self._session.max_message_bytes)
            if b'"jsonrpc"' in reply:  # Some servers answer here and not on the stream.
                self._session.receive(bounded(reply, limit), cause=request)

    async def _read_stream(self) -> None:
        session = self._session

        def on_event(event: Event) -> None:
            if event.name == b"message":
                session.receive(event.data)
            elif event.name == b"endpoint" and isinstance(event.data, bytes):
                self._take_endpoint(response.url, event.data.decode(errors="replace").strip())

        try:
            headers = {"accept": "text/event-stream"}
            async with self._http.exchange("GET", self._http.url, headers) as response:
                if response.is_success and media_type(response) == "text/event-stream":
                    await read_events(response, EventParser(session.max_message_bytes), on_event)
                    reason = "ended its event stream"
                else:
                    reason = str(refusal(session, response))
        except LoginNeeded as need:
            reason = session.note_need(need)
        except NETWORK_ERRORS as error:
            doing = "broke off its stream" if self._has_endpoint.is_set() else "cannot be reached"
            reason = f"{doing}: {session.clean(explain(error))}"
        session.hang_up(reason)

    def _take_endpoint(self, stream_url: httpx2.URL, reference: str) -> None:
        endpoint = stream_url.join(reference)
        if origin_of(endpoint) != origin_of(stream_url):
            self._session.close("wants its messages sent to another origin, which is refused")
        else:
            self._endpoint = endpoint.copy_with(userinfo=stream_url.userinfo)
            self._has_endpoint.set()


@asynccontextmanager
async def open_channel(session: Session, tls: ssl.SSLContext) -> AsyncIterator[None]:
    async with open_client(session, tls) as http, trio.open_nursery() as nursery:
        session.attach(SseChannel(session, http, nursery))
        yield
        nursery.cancel_scope.cancel()
