"""The gateway as a library."""

import inspect
import logging
import os
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, final

import trio
from attrs import evolve

from .._addresses import source_name
from .._calls.call import Caller
from .._calls.destination import SourceStatus
from .._calls.outcome import Outcome, reply_of
from .._calls.steps.approval import Approver
from .._config.models import Config, Plugin
from .._errors import ConfigError, GatewayError, ValidationError
from .._gateway.changes import Change
from .._gateway.core import Core, open_core
from .._gateway.reloading import Reloader
from .._home import find_home
from .._observe.redaction import Redactor
from .._protocol.codec import Json, decode, decode_own, encode
from .._protocol.content import ToolResult
from .._protocol.eras import IDEMPOTENCY_KEY, unwrap_result
from .._protocol.payloads import all_opened
from .._protocol.receipts import Receipt
from .._protocol.requests import BadAnswer
from .._relay.listings import PROMPTS, RESOURCES, TEMPLATES, Kind
from .._schemas.model_formats import to_anthropic, to_openai
from .._sources.oauth.account import Account
from .._sources.oauth.login import ShowLogin, log_in
from .._toolbox.function import Function
from .._toolbox.middleware import Middleware, check_middleware
from ..actors import ActorStatistics, Event, Supervisor
from .fronts import at_address, check_can_serve, open_fronts, open_port
from .serving import end_of_grace, wind_down

logger = logging.getLogger(__name__)

# So many notifications wait for an async `on_progress`. Beyond that, the oldest are dropped.
_MAX_PROGRESS = 1000


@final
class Gateway:
    """A running gateway. Get one from `open_gateway`.

    Where a method takes `agent`, it acts with that agent's rights, and otherwise with the owner's.
    """

    def __init__(self, core: Core, apply: Callable[[Config], Awaitable[list[Change]]]) -> None:
        self._core = core
        self._apply = apply
        # A program asks at each turn of its model. By format and agent, and then by name.
        self._converted: dict[tuple[str, str | None], dict[str, tuple[Json, bytes]]] = {}

    @property
    def url(self) -> str | None:
        """Where it serves MCP over HTTP, if it was opened with `listen`."""
        return self._core.live.address and f"{self._core.live.address}/mcp"

    def tools(
        self, format: Literal["mcp", "openai", "anthropic"] = "mcp", *, agent: str | None = None
    ) -> list[Json]:
        """Return the definitions of the tools that are known now. `call` takes all their names."""
        tools = self._core.calls.listing(self._core.caller(agent))
        if format == "mcp":
            return [decode_own(encode(definition)) for _, definition in tools]
        if format not in ("openai", "anthropic"):
            raise ValueError(f"format must be 'mcp', 'openai' or 'anthropic', not {format!r}")
        convert = to_openai if format == "openai" else to_anthropic
        known, fresh = self._converted.get((format, agent), {}), {}
        for name, definition in tools:
            is_known = name in known and known[name][0] == definition
            fresh[name] = (
                known[name]
                if is_known
                else (definition, encode(convert({**definition, "name": name})))
            )
        self._converted[format, agent] = fresh
        return [decode_own(converted) for _, converted in fresh.values()]

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        agent: str | None = None,
        on_progress: Callable[[Json], object] | None = None,
        on_elicitation: Callable[[Json], Awaitable[Json]] | None = None,
        idempotency_key: str | None = None,
    ) -> ToolResult:
        """Call a tool by its listed name or its address. Cancelling this cancels it at its source.

        `on_progress` is given each progress notification, in order. It may be async, and is then
        awaited before this returns. If it is not, it must not block.
        `on_elicitation` is given the params of a request for input, and returns MCP's result.
        For 24 hours, a call with the same `idempotency_key` gets this result and does not run.

        Raises:
            CallError: if the tool gave no answer. Its `may_have_run` says if a repeat is safe.
            UnknownTool: if there is no such tool for this agent.
            RpcError: if the server answered with a JSON-RPC error.
        """
        receipt = Receipt()
        try:
            return await self._call(
                *(name, arguments, agent, idempotency_key),
                on_progress=on_progress,
                on_elicitation=on_elicitation,
                asker=on_elicitation,
                receipt=lambda: receipt,
            )
        except BaseException as error:
            if not isinstance(error, GatewayError):
                receipt.lose()
            raise
        finally:
            receipt.arrive()

    async def _call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        agent: str | None,
        idempotency_key: str | None,
        *,
        on_progress: Callable[[Json], object] | None,
        on_elicitation: Callable[[Json], Awaitable[Json]] | None,
        asker: object,
        receipt: Callable[[], Receipt],
    ) -> ToolResult:
        """Calls with the same `asker` would answer questions alike, so they need not be told apart.

        The `receipt` is settled by the caller, which may be cancelled after its write has ended.
        """
        await trio.lowlevel.checkpoint()  # A call that is refused would otherwise have none.
        elicit = on_elicitation and _answering(on_elicitation)
        principal, progress = self._core.principal(agent), on_progress and _Progress(on_progress)
        caller = Caller(
            principal=principal,
            client=self._core.clients.of_agent(principal.admitted),
            session_id=f"embedded-{agent or 'owner'}-{id(asker):x}",
            on_progress=progress.take if progress else None,
            capabilities={"elicitation": {"form": {}, "url": {}}} if elicit else {},
            ask=elicit and (lambda question: elicit(question.as_sent or question.params)),
            receipt=receipt,
        )
        params = _as_json({"name": name, "arguments": dict(arguments or {})})
        if idempotency_key is not None:
            params["_meta"] = {IDEMPOTENCY_KEY: idempotency_key}
        if progress:
            return _opened(reply_of(await progress.during(self._core.calls.start, params, caller)))
        return _opened(reply_of(await self._core.calls.start(params, caller)))

    async def list_resources(self, *, agent: str | None = None) -> list[Json]:
        """Return the resources of all the servers, as MCP describes them."""
        return await self._list(RESOURCES, agent)

    async def list_resource_templates(self, *, agent: str | None = None) -> list[Json]:
        """Return the templates of their resources' URIs."""
        return await self._list(TEMPLATES, agent)

    async def read_resource(self, uri: str, *, agent: str | None = None) -> Json:
        """Return MCP's result, which has `contents`. Raises `CallError` or `RpcError`."""
        await trio.lowlevel.checkpoint()
        return dict(
            _opened(await self._core.relay.read_resource({"uri": uri}, self._caller(agent)))
        )

    async def list_prompts(self, *, agent: str | None = None) -> list[Json]:
        """Return the prompts of all the servers, under names in the style of their tools'."""
        return await self._list(PROMPTS, agent)

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, agent: str | None = None
    ) -> Json:
        """Return MCP's result, which has `messages`. Raises `CallError` or `RpcError`."""
        await trio.lowlevel.checkpoint()
        params = _as_json({"name": name, "arguments": dict(arguments or {})})
        return dict(_opened(await self._core.relay.get_prompt(params, self._caller(agent))))

    async def _list(self, kind: Kind, agent: str | None) -> list[Json]:
        await trio.lowlevel.checkpoint()
        return list(decode_own(encode(await self._core.relay.merged(kind, self._caller(agent)))))

    def _caller(self, agent: str | None) -> Caller:
        return self._core.caller(agent, f"embedded-{agent or 'owner'}")

    async def reload(self, config: Config) -> list[str]:
        """Apply a new configuration, restarting only what it must. Return a line for each change.

        Raises:
            ConfigError: if its secrets or its middleware could not be had. Nothing has changed.
        """
        return list(map(str, await self._apply(config)))

    async def wait_started(self) -> None:
        """Wait until every source has listed its tools or failed to. A cancel scope bounds it.

        That includes the logins that `on_login` is showing.
        """
        registry, sources = self._core.registry, self._core.sources
        await trio.lowlevel.checkpoint()
        await registry.wait_until(
            lambda: not registry.expected and not any(each.is_offering for each in sources.logins)
        )

    async def login(self, name: str, on_login: ShowLogin, *, agent: str | None = None) -> None:
        """Log in to a server now. `on_login` is as in `open_gateway`.

        With `agent`, it is that agent's own login, at a server with `oauth.per_agent`.

        Raises:
            LoginFailed: with the reason. An earlier login goes on working.
            ConfigError: if no such server uses OAuth.
        """
        credentials = await self._core.sources.credentials_of(name, agent)
        await credentials.change(lambda it: log_in(it, on_login))
        await self._note_login(f"Logged in to {name}.", agent)

    async def logout(self, name: str, *, agent: str | None = None) -> bool:
        """Forget a server's login, and return whether it was revoked too. Raises as `login`."""
        credentials = await self._core.sources.credentials_of(name, agent)
        was_logged_in, failure = await credentials.change(Account.log_out)
        if was_logged_in:
            await self._note_login(f"Logged out of {name}.", agent)
        return was_logged_in and failure is None

    async def _note_login(self, told: str, agent: str | None) -> None:
        self._core.calls.journal.audit("login", told, agent or "")
        if agent is not None:
            await self._core.roster.note_login(agent)

    def sources(self) -> dict[str, SourceStatus]:
        """Return how each source is doing, by name."""
        return {status.name: status for status in self._core.sources.statuses()}

    def statistics(self) -> ActorStatistics:
        """Return a snapshot of the supervision tree."""
        return self._core.root.statistics()

    def events(self) -> AbstractContextManager[trio.MemoryReceiveChannel[Event]]:
        """Follow the tree's lifecycle events, as with `Supervisor.events`."""
        return self._core.root.events()


@asynccontextmanager
async def open_gateway(
    config: Config,
    *,
    home: str | os.PathLike[str] | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    resources: Mapping[str, Callable[[], Any]] | None = None,
    on_sampling: Callable[[Json], Awaitable[Json]] | None = None,
    on_approval: Approver | None = None,
    on_login: ShowLogin | None = None,
    on_send: Callable[[str, str], Awaitable[Json | None]] | None = None,
    middleware: Iterable[Middleware] = (),
    listen: str | None = None,
    supervisor: Supervisor | None = None,
) -> AsyncIterator[Gateway]:
    """Run a gateway for the length of the block. No signal or logging handler is installed.

    The block begins when the sources have listed their tools, but one that is slow holds up the
    others for 2 s at most. When the block ends, so has every process that it started.

    Args:
        config: From `load_config`.
        home: The folder for logs and state; by default `HERMES_ACTORS_HOME`, or `~/.hermes-actors`.
        tools: Functions, with or without `HermesTool`. Each is a source under the tool's name.
        resources: By name, functions that return context managers, for `ctx.get_resource`.
        on_sampling: Given the params of a server's request for a model's reply; returns MCP's
            result. A configured endpoint comes first.
        on_approval: Given an `ApprovalRequest`; returns `"once"` (or true), `"always"` or `"deny"`.
            It is cancelled if the command line answers first.
        on_login: Given a `LoginRequest` when a server needs a login, to show its `url` to a person.
            It is cancelled when the login ends. Without it, no login starts by itself.
        on_send: Given a target and a message, in place of `hermes send`; returns the answer of a
            bridge's `messages_send`.
        middleware: Each an `async def f(call, proceed)`. The first is the outermost.
        listen: `"HOST:PORT"`, to serve there as `hermes-actors run` does. See `Gateway.url`.
        supervisor: One of your own, whose child the gateway's tree then is.
    """

    def as_asked(config: Config) -> Config:
        if not isinstance(config, Config):
            raise TypeError("a gateway takes the result of load_config(...)")
        return at_address(_with_tools(config, own_tools), listen, "listen")

    async def apply(fresh: Config) -> list[Change]:
        fresh = as_asked(fresh)
        if port is None:
            return await core.sources.apply(fresh)
        # One that listens has tokens to check, and to revoke for good.
        return await Reloader(core, lambda: fresh, partial(check_can_serve, config)).reload()

    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "This open_gateway needs Trio. Under asyncio, use hermes_actors.aio.open_gateway"
        )
    own_tools = [Plugin(name=Function(each).name, function=each) for each in tools]
    for each in (middleware := list(middleware)):
        check_middleware(each)
    config, folder = as_asked(config), _resolve_home(home)
    async with AsyncExitStack() as sockets:
        port = None if listen is None else await open_port(config, folder, sockets)
        async with open_core(
            config,
            folder,
            Redactor(config.secrets),
            on_sampling=on_sampling and _answering(on_sampling),
            on_approval=on_approval,
            on_login=on_login,
            on_send=on_send,
            given_resources=resources,
            middleware=middleware,
            under=supervisor,
            owns_process=False,
        ) as core:
            if port is not None:
                await (fronts := await open_fronts(core, sockets)).serve_web(port)
            await core.catalog.wait_settled()
            yield Gateway(core, apply)
            if port is not None:
                await wind_down(core, deadline := end_of_grace(core, in_haste=False))
                await fronts.finish(deadline)


def _as_json(params: Json) -> Json:
    """The round trip also keeps later changes to the caller's objects out of the call."""
    try:
        return dict(decode(encode(params)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValidationError(f"The arguments cannot be sent as JSON: {error}") from error


def _opened(result: Json) -> ToolResult:
    return ToolResult(all_opened(unwrap_result(result)))


def _with_tools(config: Config, tools: Sequence[Plugin]) -> Config:
    entries = (*config.entries, *tools)
    for name, count in Counter(source_name(entry.name) for entry in entries).items():
        if count > 1:
            raise ConfigError(f"{count} sources are named {name}; rename the tool that is passed")
    return evolve(config, entries=entries)


def _resolve_home(home: str | os.PathLike[str] | None) -> Path:
    return find_home() if home is None else Path(home).expanduser().absolute()


def _answering(callback: Callable[[Json], Awaitable[Json]]) -> Callable[[Json], Awaitable[Json]]:
    async def answer(params: Json) -> Json:
        try:
            return dict(decode(encode(await callback(params))))
        except Exception:  # To the server that is a refusal, and never a consent.
            logger.exception("%r failed", callback)
            raise BadAnswer("the program's callback failed") from None

    return answer


class _Progress:
    """Passes a call's progress to the program. It comes in a reader's task, which must not wait."""

    def __init__(self, callback: Callable[[Json], object]) -> None:
        self._callback = callback
        self._nursery: trio.Nursery | None = None
        # `None` while no earlier notification is being awaited.
        self._backlog: deque[Json] | None = None

    async def during(
        self, start: Callable[[Json, Caller], Awaitable[Outcome]], params: Json, caller: Caller
    ) -> Outcome:
        async with trio.open_nursery() as self._nursery:
            try:
                return await start(params, caller)
            finally:
                self._nursery = None

    def take(self, params: Json) -> None:
        if self._backlog is not None:
            self._backlog.append(params)
        elif self._nursery is not None and inspect.isawaitable(told := self._tell(params)):
            self._backlog = deque(maxlen=_MAX_PROGRESS)
            self._nursery.start_soon(self._catch_up, told, self._backlog)

    def _tell(self, params: Json) -> object:
        try:
            return self._callback({key: it for key, it in params.items() if key != "progressToken"})
        except Exception:
            logger.exception("on_progress failed")
            return None

    async def _catch_up(self, told: object, backlog: deque[Json]) -> None:
        while True:
            try:
                if inspect.isawaitable(told):
                    await told
            except Exception:
                logger.exception("on_progress failed")
            if not backlog:
                break
            told = self._tell(backlog.popleft())
        self._backlog = None
