"""MCP as our clients speak it, in either era and on any transport."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from .._calls.path import CallPath
from .._calls.results import error_result
from .._catalog.catalog import Catalog, ListChanged
from .._catalog.source import Caller
from .._config.models import Agent, Settings
from .._errors import CallError, Overloaded, RpcError, Unavailable
from .._wire import eras
from .._wire.codec import Json, as_object
from .._wire.jsonrpc import INVALID_PARAMS, is_id, method_not_found, notification
from .._wire.peer import Incoming, Peer
from .._wire.requests import Channel, Request


class Router:
    """What all the clients of one gateway share."""

    def __init__(self, settings: Settings, catalog: Catalog, calls: CallPath) -> None:
        self.settings = settings
        self.catalog = catalog
        self.calls = calls
        self.in_flight = 0
        self._draining = False
        self._idle = trio.lowlevel.ParkingLot()

    @contextmanager
    def admitting(self) -> Iterator[None]:
        limit = self.settings.limits.max_calls_in_flight
        if self._draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")
        if self.in_flight >= limit:
            raise Overloaded(f"The gateway already has {limit} calls in flight. Try again later.")
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
            if self._idle and not self.in_flight:
                self._idle.unpark_all()

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self._draining = True
        while self.in_flight:
            await self._idle.park()


class Client:
    """One client's conversation."""

    def __init__(
        self, router: Router, agent: Agent, channel: Channel, nursery: trio.Nursery
    ) -> None:
        self.peer = Peer(self, channel, nursery)
        self._router = router
        self._agent = agent
        self._has_listed = False

    def on_change(self, change: ListChanged) -> None:
        if self._has_listed:
            self.peer.notify(f"notifications/{change.kind}/list_changed")

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        pass

    def on_invalid(self, message: object) -> bool:
        return True

    async def on_request(self, request: Incoming) -> Json:
        if not eras.is_modern(request.method, request.params):
            return eras.legacy_result(await self._serve_legacy(request))
        eras.check_envelope(as_object(request.params.get("_meta")))
        return eras.modern_result(request.method, await self._serve_modern(request))

    async def _serve_legacy(self, request: Incoming) -> Json:
        match request.method:
            case "tools/call":
                return await self._call_tool(request)
            case "initialize":
                wanted = request.params.get("protocolVersion")
                return {
                    "protocolVersion": (
                        wanted if wanted in eras.LEGACY_VERSIONS else eras.LEGACY_VERSIONS[-1]
                    ),
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": eras.identity(),
                }
            case "ping":
                return {}
            case "tools/list":
                tools = await self._list_tools()
                self._has_listed = True
                return {"tools": [eras.legacy_tool(tool) for tool in tools]}
        raise method_not_found(request.method)

    async def _serve_modern(self, request: Incoming) -> Json:
        match request.method:
            case "tools/call":
                return await self._call_tool(request)
            case "server/discover":
                return {
                    "supportedVersions": [eras.MODERN_VERSION],
                    "capabilities": {"tools": {"listChanged": True}},
                }
            case "tools/list":
                return {"tools": await self._list_tools()}
            case "subscriptions/listen":
                await self._listen(request)
        raise method_not_found(request.method)

    async def _list_tools(self) -> list[Json]:
        with self._router.admitting():
            await self._router.catalog.wait_settled()
        return [tool.definition for tool in self._router.calls.tools(self._agent)]

    async def _call_tool(self, request: Incoming) -> Json:
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise RpcError(INVALID_PARAMS, "A call needs a name, and its arguments as an object")
        token = as_object(request.params.get("_meta")).get("progressToken")

        def on_progress(params: Json) -> None:
            progress = {**params, "progressToken": token}
            request.channel.send(notification("notifications/progress", progress))

        caller = Caller(agent=self._agent, on_progress=on_progress if is_id(token) else None)
        params = {**eras.without_envelope(request.params), "arguments": arguments or {}}
        try:
            with self._router.admitting():
                return await self._router.calls.call(name, params, caller)
        except CallError as error:
            return error_result(error)

    async def _listen(self, request: Incoming) -> None:
        wanted = as_object(request.params.get("notifications"))
        agreed = {"toolsListChanged": True} if wanted.get("toolsListChanged") else {}

        def send(method: str, params: Json) -> None:
            params = eras.with_meta(params, {eras.SUBSCRIPTION_KEY: request.id})
            request.channel.send(notification(method, params))

        def on_change(change: ListChanged) -> None:
            if f"{change.kind}ListChanged" in agreed:
                send(f"notifications/{change.kind}/list_changed", {})

        send("notifications/subscriptions/acknowledged", {"notifications": agreed})
        with self._router.catalog.watching(on_change):
            await trio.sleep_forever()
