"""MCP as our clients speak it, in either era and on any transport."""

import os
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import trio

from .._calls.call import Caller
from .._calls.client import Ask, Features, Question
from .._config.live import Principal
from .._config.models import Agent
from .._errors import CallError, RpcError
from .._protocol import eras, tasks
from .._protocol.codec import Json, as_object
from .._protocol.content import error_details
from .._protocol.jsonrpc import INTERNAL_ERROR
from .._protocol.peer import Incoming, Peer
from .._protocol.requests import Channel, Request
from .._relay.relay import text_param
from .._sources.clients import Arrival
from .backend import Backend
from .introduction import introduce
from .old_blocks import with_known_blocks
from .relaying import LISTS, relay
from .subscriber import Subscriber, listen
from .tasks import TaskRequests
from .way_back import WayBack

# The requests that a server may answer with a question.
_CALLS = frozenset({"tools/call", "prompts/get", "resources/read"})
_OUR_NAME: object = eras.identity()["name"]
_ASKABLE = frozenset({"sampling", "elicitation", "roots"})


class Conversation:
    """One client's connection or session, or one stateless request.

    A local client comes with its `arrival`, and gets its servers once its first request has said
    what it speaks. Any other client is its agent, and may see the one `source` as itself.
    """

    def __init__(
        self,
        backend: Backend,
        principal: Principal,
        channel: Channel,
        nursery: trio.Nursery | None,
        *,
        arrival: Arrival | None = None,
        source: str | None = None,
        is_stateless: bool = False,
    ) -> None:
        self.peer = Peer(self, channel, nursery)
        # A load balancer routes by its start.
        self.id = f"{backend.gateway_id}-{os.urandom(16).hex()}"
        self.principal = principal
        self.source = arrival.source if arrival else source
        self._backend = backend
        self._arrival = arrival
        self._is_stateless = is_stateless
        self._capabilities: Json = {}
        self._version = eras.LEGACY_VERSIONS[-1]
        self._identity: object = None
        self._client = None if arrival else backend.clients.of_agent(principal.admitted, source)
        self._subscriber: Subscriber | None = None
        self._joining = trio.StrictFIFOLock()

    # A stateless request needs neither of these two.

    @cached_property
    def _initialized(self) -> trio.Event:
        return trio.Event()

    @cached_property
    def _endings(self) -> ExitStack:
        return ExitStack()

    @property
    def agent(self) -> Agent:
        return self.principal.agent

    def is_for(self, principal: Principal) -> bool:
        """Whether a request may go on with it. Its servers were chosen by a person's groups."""
        ours, theirs = self.principal.admitted, principal.admitted
        return (ours.name, ours.groups) == (theirs.name, theirs.groups)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Pass on what the sources announce. When this ends, so do the client's requests."""
        with self._endings:
            if self._client is not None:
                self._subscribe()
            try:
                yield
            finally:
                self.peer.close("is gone")

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        if method == "notifications/initialized":
            self._initialized.set()
        elif method == "notifications/roots/list_changed" and self._client is not None:
            self._backend.clients.on_roots_changed(self._client)

    def on_invalid(self, message: object) -> bool:
        return True

    async def on_request(self, request: Incoming) -> Json:
        if self._client is None or self._joining.locked() or request.method == "initialize":
            if request.method == "ping" and not eras.is_modern(request.method, request.params):
                return {}
            await self._join(request)
            await trio.lowlevel.checkpoint_if_cancelled()
        try:
            if not eras.is_modern(request.method, request.params):
                if request.method in _CALLS:  # A call is spared the frame of `_serve_legacy`.
                    result = await relay(self._backend, self.peer, request, self._legacy(request))
                else:
                    result = await self._serve_legacy(request)
                return eras.legacy_result(with_known_blocks(result, self._version))
            eras.check_envelope(as_object(request.params.get("_meta")))
            try:
                result = await self._serve_modern(request)
                return eras.modern_result(request.method, result, self._info_of_source())
            except RpcError as error:
                raise eras.modern_error(error) from None
        except CallError as error:
            raise RpcError(INTERNAL_ERROR, str(error), error_details(error)) from None

    def _leave_if_modern(self) -> None:
        """A local client that falls back from its probe only now says what it is capable of."""
        client, arrival = self._client, self._arrival
        if arrival and client and client.features.legacy_version is None:
            self._endings.close()
            if arrival.lasts:
                client.release()
            self._client = arrival.client = None

    async def _keep_to_legacy(self) -> None:
        """On the network too, a source that is seen as itself is spoken to in its client's era."""
        if self._arrival or self.source is None or (client := self._client) is None:
            return
        await client.catalog.wait_settled()
        source = client.catalog.sources.get(self.source)
        if source and source.has_listed and not source.offer.is_legacy:
            self._endings.close()
            self._client = self._backend.clients.of_agent(
                self.principal.admitted, self.source, is_legacy=True
            )
            if self.peer.close_reason is None:
                self._subscribe()

    async def _join(self, first: Incoming) -> None:
        """Become a local client. The requests that follow wait here, and keep their order."""

        async def ask(question: Question) -> Json:
            await self._initialized.wait()
            return await self.peer.request(question.method, question.params)

        def tell_link(sources: list[str]) -> None:
            self.peer.notify(eras.STATEFUL, {"sources": sources})

        async with self._joining:
            if first.method == "initialize":
                self._leave_if_modern()
                await self._keep_to_legacy()
            if self._client is not None or (arrival := self._arrival) is None:
                return
            params, meta = first.params, as_object(first.params.get("_meta"))
            if is_legacy := first.method == "initialize":
                features = Features(_agreed_version(params), as_object(params.get("capabilities")))
            else:
                features = Features(None, as_object(meta.get(eras.CAPABILITIES_KEY)))
            name = as_object(params.get("clientInfo") or meta.get(eras.CLIENT_INFO_KEY)).get("name")
            if (client := arrival.client) is not None:
                client.ask = client.ask and ask
                self._initialized.set()
            else:
                agent, asking = self.principal.admitted.name, ask if is_legacy else None
                client = await self._backend.clients.open_local(agent, arrival, features, asking)
                client.name = name[:100] if isinstance(name, str) else None
            if arrival.lasts:
                arrival.client = client
            elif self.peer.close_reason is not None:
                client.release()
            else:
                self._endings.callback(client.release)
            if self.peer.close_reason is None:
                client.writes.on_change = tell_link if arrival.is_link else lambda sources: None
                self._client = client
                self._subscribe()

    async def wait_begun(self) -> None:
        """Wait until the requests that have come so far are counted as in flight."""
        await trio.lowlevel.checkpoint()
        async with self._joining:
            pass
        await trio.lowlevel.checkpoint()

    def _subscribe(self) -> None:
        self._subscriber = subscriber = Subscriber(self._backend, self._bare_caller, self._notify)
        self._endings.callback(subscriber.close)
        self._endings.enter_context(self._bare_caller().catalog.watching(subscriber.hear))

    def _bare_caller(self) -> Caller:
        """For what is no call, or lasts longer than one request."""
        assert self._client is not None
        return Caller(principal=self.principal, client=self._client, session_id=self.id)

    def _info_of_source(self) -> Json | None:
        catalog = self._client.catalog if self._client else None
        source = catalog.sources.get(catalog.only) if catalog and catalog.only else None
        return (source.greeting or source.offer).info if source else None

    def _notify(self, method: str, params: Json) -> None:
        self.peer.notify(method, params or None)

    async def _serve_legacy(self, request: Incoming) -> Json:
        subscriber, params = self._subscriber, request.params
        assert subscriber is not None
        match request.method:
            case "initialize":
                self._capabilities = as_object(params.get("capabilities"))
                self._identity, self._version = params.get("clientInfo"), _agreed_version(params)
                subscriber.lists = set(eras.LISTS)
                subscriber.other_methods = {"notifications/message"}
                if "url" in as_object(self._capabilities.get("elicitation")):
                    subscriber.other_methods.add("notifications/elicitation/complete")
                info, offer = await introduce(self._backend, self._bare_caller(), self._version)
                return {"protocolVersion": self._version, "serverInfo": info, **offer}
            case "ping":
                return {}
            case "logging/setLevel":
                subscriber.log_level = level = eras.check_log_level(params.get("level"))
                await self._backend.relay.hear_logs(level, self._bare_caller())
                return {}
            case "resources/subscribe":
                await subscriber.subscribe(text_param(params, "uri"))
                return {}
            case "resources/unsubscribe":
                subscriber.unsubscribe(text_param(params, "uri"))
                return {}
            case "tools/list":
                tools = list(
                    map(
                        eras.legacy_tool,
                        await self._list_tools(self._legacy(request), self._identity),
                    )
                )
                subscriber.has_listed = True
                return self._listing(tools, self._identity)
            case method if method in tasks.LEGACY_METHODS:
                requests = TaskRequests(self._backend.calls.tasks, self._legacy(request))
                return await requests.serve(method, params, is_modern=False)
        result = await relay(self._backend, self.peer, request, self._legacy(request))
        subscriber.has_listed |= request.method in LISTS
        return result

    async def _serve_modern(self, request: Incoming) -> Json:
        meta, held_calls = request.params["_meta"], self._backend.held_calls
        capabilities = meta[eras.CAPABILITIES_KEY]
        way = WayBack(self.peer, request, meta.get(eras.LOG_LEVEL_KEY))
        match request.method:
            case "server/discover":
                _, offer = await introduce(self._backend, self._bare_caller(), eras.MODERN_VERSION)
                return {"supportedVersions": [eras.MODERN_VERSION], **offer}
            case "tools/list":
                tools = await self._list_tools(
                    self._modern(way, None), meta.get(eras.CLIENT_INFO_KEY)
                )
                return self._listing(tools, meta.get(eras.CLIENT_INFO_KEY))
            case method if method in tasks.MODERN_METHODS:
                if not tasks.has_extension(capabilities):
                    raise tasks.extension_missing()
                requests = TaskRequests(self._backend.calls.tasks, self._bare_caller())
                return await requests.serve(method, request.params, is_modern=True)
            case "subscriptions/listen":
                return await listen(self._backend, self._bare_caller, request)

        def work(ask: Ask | None) -> Awaitable[Json]:
            return relay(self._backend, self.peer, request, self._modern(way, ask))

        if request.method in _CALLS and held_calls.is_retry(request):
            return await held_calls.rejoin(request, self.agent.name)
        if request.method in _CALLS and _ASKABLE & capabilities.keys():
            return await held_calls.begin(way, self.agent.name, work)
        return await work(None)

    def _legacy(self, request: Incoming) -> Caller:
        assert self._client is not None
        assert self._subscriber is not None
        way = WayBack(self.peer, request, self._subscriber.log_level)
        return Caller(
            principal=self.principal,
            client=self._client,
            session_id=self.id,
            message_id=request.id,
            protocol=self._version,
            capabilities=self._capabilities,
            on_progress=None if way.progress_token is None else way.on_progress,
            on_log=way.on_log,
            log_level=way.log_level,
            ask=way.ask,
            takes_task="task" in request.params,
            is_gone=way.is_gone,
            is_gateway=_is_gateway(self._identity),
            receipt=way.receipt,
        )

    def _modern(self, way: WayBack, ask: Ask | None) -> Caller:
        assert self._client is not None
        capabilities = way.request.params["_meta"][eras.CAPABILITIES_KEY]
        return Caller(
            principal=self.principal,
            client=self._client,
            session_id=self.id,
            is_stateless=self._is_stateless,
            message_id=way.request.id,
            protocol=eras.MODERN_VERSION,
            capabilities=capabilities,
            on_progress=None if way.progress_token is None else way.on_progress,
            on_log=way.on_log if way.log_level else None,
            log_level=way.log_level,
            ask=ask,
            takes_input_required=True,
            takes_task=tasks.has_extension(capabilities),
            is_gone=None if self._is_stateless else way.is_gone,
            is_gateway=_is_gateway(way.request.params["_meta"].get(eras.CLIENT_INFO_KEY)),
            receipt=way.receipt,
        )

    async def _list_tools(self, caller: Caller, identity: object) -> list[Json]:
        with suppress(CallError), self._backend.admitting(caller.agent.name):
            await caller.catalog.look_for_logins()
            caller.catalog.refresh_stale()
            await caller.catalog.wait_settled()
        host = as_object(identity).get("name")
        return [definition for _, definition in self._backend.calls.listing(caller, host)]

    def _listing(self, tools: list[Json], identity: object) -> Json:
        """Another gateway is told which ones are behind this, so that it can see a loop."""
        if not _is_gateway(identity):
            return {"tools": tools}
        behind = {self._backend.gateway_id}.union(
            *(it.gateways for it in self._bare_caller().catalog.sources.values())
        )
        return {"tools": tools, "_meta": {eras.GATEWAYS_KEY: sorted(behind)}}


def _is_gateway(identity: object) -> bool:
    return as_object(identity).get("name") == _OUR_NAME


def _agreed_version(params: Json) -> str:
    wanted, versions = params.get("protocolVersion"), eras.LEGACY_VERSIONS
    return str(wanted) if wanted in versions else versions[-1]
