"""Sending a request, and knowing whether it has left."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2
import trio

from ..._config.models import Api
from ..._http.client import CONNECT_SECONDS, MAX_REDIRECTS, open_pool, origin_of, read_body
from ..._http.statuses import REFUSALS
from ..._http.tls import client_context
from .operation import SAFE_METHODS
from .responses import ERROR_BYTES


class ApiClient:
    def __init__(self, pool: httpx2.AsyncClient) -> None:
        self._pool = pool

    async def send(
        self,
        request: httpx2.Request,
        limit: int,
        on_sent: Callable[[bool], None] = lambda sent: None,
    ) -> tuple[httpx2.Response, bytes]:
        """A body that is longer than `limit` has been cut. Raises one of `NETWORK_ERRORS`.

        `on_sent` hears true just before the request leaves, and false if a status refuses it.
        """

        async def trace(event: str, details: Any) -> None:
            is_sending = event.endswith("send_request_headers.started")
            if is_sending and details["request"].method != b"CONNECT":
                on_sent(True)

        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict()
        request.extensions = {"timeout": timeout, "trace": trace}
        redirects = 0
        while True:
            response = await self._pool.send(request, stream=True)
            try:
                if response.status_code in REFUSALS:
                    on_sent(False)
                following = response.next_request
                if following is None or redirects == MAX_REDIRECTS or not _may_follow(response):
                    room = limit if response.is_success else ERROR_BYTES
                    return response, await read_body(response, room)
            finally:
                with trio.CancelScope(shield=True):  # A cancelled close leaks the socket.
                    await response.aclose()
            request, redirects = following, redirects + 1


def _may_follow(response: httpx2.Response) -> bool:
    """Credentials stay with their origin, and a write that may have been made is not made again."""
    request, following = response.request, response.next_request
    assert following is not None
    is_repeatable = request.method in SAFE_METHODS or response.status_code in REFUSALS
    return is_repeatable and origin_of(following.url) == origin_of(request.url)


@asynccontextmanager
async def open_api_client(api: Api) -> AsyncIterator[ApiClient]:
    """Raises `OSError`."""
    tls = await trio.to_thread.run_sync(client_context, api.ssl_verify, api.client_cert)
    async with open_pool(tls) as pool:
        # One agent's call must leave no state for another's.
        pool.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        yield ApiClient(pool)
