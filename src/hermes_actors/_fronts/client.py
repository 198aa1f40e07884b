"""MCP as our clients speak it, in either era and on any transport."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import trio

from .._calls.call import Caller, Question
from .._catalog.rights import may_use_source
from .._config.live import Principal
from .._config.models import Agent
from .._errors import CallError, RpcError
from .._protocol import eras
from .._protocol.codec import Json, as_object, is_object
from .._protocol.content import error_details, error_result
from .._protocol.headers import NAME_PARAMS
from .._protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    is_id,
    method_not_found,
    notification,
)
from .._protocol.peer import Incoming, Peer
from .._protocol.requests import Channel, Request
from .._relay.listings import PROMPTS, RESOURCES, TEMPLATES
from .._relay.relay import text_param
from .backend import Backend
from .held_calls import HeldCall
from .subscriber import Subscriber, listen

_KINDS = {kind.method: kind for kind in (PROMPTS, RESOURCES, TEMPLATES)}
_ASKABLE = frozenset({"sampling", "elicitation", "roots"})


class Client:
    """One client's conversation."""

    def __init__(
        self,
        backend: Backend,
        principal: Principal,
        channel: Channel,
        nursery: trio.Nursery,
        *,
        is_stateless: bool = False,
    ) -> None:
        self.peer = Peer(self, channel, nursery)
        # A load balancer routes by its start.
        self.id = f"{backend.gateway_id}-{secrets.token_hex(16)}"
        self.principal = principal
        self._backend = backend
        # For what lasts longer than one request.
        self._bare_caller = Caller(principal=principal, session_id=self.id)
        self._is_stateless = is_stateless
        self._capabilities: Json = {}
        self._identity: object = None
        self._subscriber: Subscriber | None = None

    @property
    def agent(self) -> Agent:
        return self.principal.agent

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Pass on what the sources announce. When this ends, so do the client's requests."""
        self._subscriber = subscriber = Subscriber(self._backend, self._bare_caller, self._notify)
        try:
            with self._backend.catalog.watching(subscriber.hear):
                yield
        finally:
            self.peer.close("is gone")
            subscriber.close()

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        pass

    def on_invalid(self, message: object) -> bool:
        return True

    async def on_request(self, request: Incoming) -> Json:
        try:
            if not eras.is_modern(request.method, request.params):
                return eras.legacy_result(await self._serve_legacy(request))
            eras.check_envelope(as_object(request.params.get("_meta")))
            try:
                return eras.modern_result(request.method, await self._serve_modern(request))
            except RpcError as error:
                raise eras.modern_error(error) from None
        except CallError as error:
            raise RpcError(INTERNAL_ERROR, str(error), error_details(error)) from None

    def _notify(self, method: str, params: Json) -> None:
        self.peer.notify(method, params or None)

    async def _serve_legacy(self, request: Incoming) -> Json:
        subscriber, params = self._subscriber, request.params
        assert subscriber is not None
        match request.method:
            case "initialize":
                self._capabilities = as_object(params.get("capabilities"))
                self._identity = params.get("clientInfo")
                subscriber.lists = set(eras.LISTS)
                subscriber.other_methods = {"notifications/message"}
                if "url" in as_object(self._capabilities.get("elicitation")):
                    subscriber.other_methods.add("notifications/elicitation/complete")
                wanted, versions = params.get("protocolVersion"), eras.LEGACY_VERSIONS
                version = wanted if wanted in versions else versions[-1]
                identity = eras.identity() | {"name": self._backend.live.config.server_name}
                return {"protocolVersion": version, "serverInfo": identity, **self._offer()}
            case "ping":
                return {}
            case "logging/setLevel":
                subscriber.log_level = level = eras.check_log_level(params.get("level"))
                await self._backend.relay.hear_logs(level, self._bare_caller)
                return {}
            case "resources/subscribe":
                await subscriber.subscribe(text_param(params, "uri"))
                return {}
            case "resources/unsubscribe":
                subscriber.unsubscribe(text_param(params, "uri"))
                return {}
            case "tools/list":
                tools = [eras.legacy_tool(tool) for tool in await self._list_tools()]
                subscriber.has_listed = True
                return self._listing(tools, self._identity)

        async def ask(question: Question) -> Json:
            asking = Request(question.method, question.params)
            return await self.peer.perform(asking, request.channel)

        caller = self._caller(lambda: request, self._capabilities, subscriber.log_level, ask)
        result = await self._relay(request, caller)
        subscriber.has_listed |= request.method in _KINDS
        return result

    async def _serve_modern(self, request: Incoming) -> Json:
        match request.method:
            case "server/discover":
                return {"supportedVersions": [eras.MODERN_VERSION], **self._offer()}
            case "tools/list":
                identity = request.params["_meta"].get(eras.CLIENT_INFO_KEY)
                return self._listing(await self._list_tools(), identity)
            case "subscriptions/listen":
                return await listen(self._backend, self._bare_caller, request)

        meta, held_calls = request.params["_meta"], self._backend.held_calls

        async def relay(held: HeldCall | None) -> Json:
            latest = (lambda: held.request) if held else (lambda: request)
            level, ask = meta.get(eras.LOG_LEVEL_KEY), held.ask if held else None
            caller = self._caller(latest, meta[eras.CAPABILITIES_KEY], level, ask, is_modern=True)
            return await self._relay(request, caller)

        if request.method in NAME_PARAMS and held_calls.is_retry(request):
            return await held_calls.rejoin(request, self.agent.name)
        if request.method in NAME_PARAMS and _ASKABLE & meta[eras.CAPABILITIES_KEY].keys():
            return await held_calls.begin(request, self.agent.name, relay)
        return await relay(None)

    def _caller(
        self,
        latest: Callable[[], Incoming],
        capabilities: Json,
        log_level: str | None,
        ask: Callable[[Question], Awaitable[Json]] | None,
        *,
        is_modern: bool = False,
    ) -> Caller:
        def progress_token() -> object:
            return as_object(latest().params.get("_meta")).get("progressToken")

        def on_progress(params: Json) -> None:
            if is_id(token := progress_token()):
                progress = {**params, "progressToken": token}
                latest().send(notification("notifications/progress", progress))

        def on_log(params: Json) -> None:
            if eras.is_loud_enough(params, log_level):
                latest().send(notification("notifications/message", params))

        return Caller(
            principal=self.principal,
            session_id=self.id,
            is_stateless=self._is_stateless,
            capabilities=capabilities,
            on_progress=on_progress if is_id(progress_token()) else None,
            on_log=on_log if log_level or not is_modern else None,
            log_level=log_level,
            ask=ask,
            takes_input_required=is_modern,
        )

    async def _relay(self, request: Incoming, caller: Caller) -> Json:
        params, relay = eras.without_envelope(request.params), self._backend.relay
        match request.method:
            case "tools/call":
                return await self._call_tool(params, caller)
            case "prompts/get":
                return await relay.get_prompt(params, caller)
            case "resources/read":
                return await relay.read_resource(params, caller)
            case "completion/complete":
                return await relay.complete(params, caller)
            case method if method in _KINDS:
                return {_KINDS[method].key: await relay.merged(_KINDS[method], self.agent)}
        raise method_not_found(request.method)

    async def _call_tool(self, params: Json, caller: Caller) -> Json:
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str) or not (arguments is None or is_object(arguments)):
            raise RpcError(INVALID_PARAMS, "A call needs a name, and its arguments as an object")
        params = {**params, "arguments": {} if arguments is None else arguments}
        try:
            return await self._backend.calls.call_tool(name, params, caller)
        except CallError as error:
            return error_result(error)

    async def _list_tools(self) -> list[Json]:
        with suppress(CallError), self._backend.admitting():
            await self._backend.catalog.wait_settled()
        return [definition for _, definition in self._backend.calls.listing(self.agent)]

    def _listing(self, tools: list[Json], identity: object) -> Json:
        """Another gateway is told which ones are behind this, so that it can see a loop."""
        if as_object(identity).get("name") != eras.identity()["name"]:
            return {"tools": tools}
        behind = {self._backend.gateway_id}.union(
            *(it.gateways for it in self._backend.catalog.sources.values())
        )
        return {"tools": tools, "_meta": {eras.GATEWAYS_KEY: sorted(behind)}}

    def _offer(self) -> Json:
        """Everything, because any server that we have may come to offer it."""
        capabilities = {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "completions": {},
            "logging": {},
        }
        catalog, pins = self._backend.catalog, self._backend.calls.pins
        instructions = "\n\n".join(
            f"About the server {name}:\n{text}"
            for name, source in catalog.sources.items()
            if (text := pins.instructions(source)) and may_use_source(self.agent, name, catalog)
        )
        return {"capabilities": capabilities} | (
            {"instructions": instructions} if instructions else {}
        )
