"""The gateway's methods for asyncio, and the thread in which its tree lives."""

import asyncio
import os
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar, final

import trio

from .._calls.destination import SourceStatus
from .._calls.steps.approval import Approver
from .._config.models import Config
from .._errors import CHECK_ITS_EFFECT, OutcomeUnknown, Unavailable
from .._program import embedding
from .._protocol.codec import Json
from .._protocol.content import ToolResult
from .._protocol.receipts import Receipt
from .._sources.oauth.login import ShowLogin
from .._toolbox.middleware import Middleware
from ..actors import ActorStatistics, Event
from ._bridge import AsyncioSide, Closed, TrioSide
from ._hosting import hosted, hosted_middleware, hosted_resource, hosted_tool

T = TypeVar("T")

# No event tells that a loop has been closed, or that the program has come to its end.
_LOOK_SECONDS = 0.2
# How long the program's callbacks have to end, once they are cancelled.
_CALLBACK_SECONDS = 5
_THREAD_NAME = "hermes-actors"
_CLOSED = "The gateway is closed, so nothing was sent."


class _Thread:
    """Runs one gateway until it is told to stop, or nobody is left who could tell it."""

    def __init__(
        self, opening: AbstractAsyncContextManager[embedding.Gateway], host: AsyncioSide
    ) -> None:
        self.opened: Future[tuple[embedding.Gateway, TrioSide]] = Future()
        self._ended: Future[None] = Future()
        for future in self.opened, self._ended:
            future.set_running_or_notify_cancel()  # A waiter that gives up does not cancel it.
        self._opening, self._host = opening, host
        self._must_stop = False
        self._wake: Callable[[], object] = lambda: None
        # The interpreter waits for it, since it is no daemon.
        threading.Thread(target=self._run, name=_THREAD_NAME, daemon=False).start()

    async def stop(self) -> None:
        """If this is cancelled, the stop goes on by itself."""
        self._must_stop = True
        self._wake()
        await asyncio.wrap_future(self._ended)
        others = self._host.tasks - {asyncio.current_task()}
        if others and asyncio.get_running_loop() is self._host.loop:
            await asyncio.wait(others, timeout=_CALLBACK_SECONDS)

    def _run(self) -> None:
        try:
            trio.run(self._live)
        except BaseException as error:
            if self.opened.done():
                self._ended.set_exception(error)
                return
            self.opened.set_exception(error)
        self._ended.set_result(None)

    async def _live(self) -> None:
        """The program's calls outlast the tree, so that each is told what has become of it."""
        stopping, opening, failure = trio.Event(), trio.CancelScope(), None

        async def watch() -> None:
            while not self._is_forsaken and not stopping.is_set():
                with trio.move_on_after(_LOOK_SECONDS):
                    await stopping.wait()
            stopping.set()
            if not self.opened.done():
                opening.cancel()

        async with trio.open_nursery() as nursery:
            side = TrioSide(nursery)
            self._wake = partial(side.soon, stopping.set)
            nursery.start_soon(watch)
            try:
                with opening:
                    async with self._opening as gateway:
                        self.opened.set_result((gateway, side))
                        await stopping.wait()
            except Exception as error:  # The nursery would put it in a group.
                failure = error
            side.close()
        if failure is not None:
            raise failure

    @property
    def _is_forsaken(self) -> bool:
        others = (it for it in threading.enumerate() if it.name != _THREAD_NAME and not it.daemon)
        return (
            self._must_stop
            or self._host.loop.is_closed()
            or not any(it.is_alive() for it in others)
        )


@final
class Gateway:
    """A running gateway, like `hermes_actors.Gateway`. Any task may use or close it."""

    def __init__(
        self, inner: embedding.Gateway, side: TrioSide, thread: _Thread, host: AsyncioSide
    ) -> None:
        self._inner, self._side, self._thread, self._host = inner, side, thread, host
        self._is_closed = False

    @property
    def url(self) -> str | None:
        """Where it serves MCP over HTTP, if it was opened with `listen`."""
        return self._inner.url

    def tools(
        self, format: Literal["mcp", "openai", "anthropic"] = "mcp", *, agent: str | None = None
    ) -> list[Json]:
        """Return the definitions of the tools that are known now."""
        return self._look(partial(self._inner.tools, format, agent=agent))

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
        """Call a tool. Cancelling this cancels it at its source.

        A write's result counts as lost if this is cancelled while the result is on its way here.
        """

        def receipt() -> Receipt:
            receipts[:] = receipts or [Receipt()]
            return receipts[0]

        receipts: list[Receipt] = []
        host = AsyncioSide() if on_progress or on_elicitation else self._host
        work = partial(
            self._inner._call,
            *(name, arguments and dict(arguments), agent, idempotency_key),
            on_progress=hosted(host, on_progress),
            on_elicitation=hosted(host, on_elicitation),
            asker=on_elicitation,
            receipt=receipt,
        )
        try:
            return await self._run(work)
        except asyncio.CancelledError:
            self._side.soon(lambda: receipt().lose())
            raise
        finally:
            if receipts:
                self._side.soon(receipts[0].arrive)

    async def list_resources(self, *, agent: str | None = None) -> list[Json]:
        """Return the resources of all the servers."""
        return await self._run(partial(self._inner.list_resources, agent=agent))

    async def list_resource_templates(self, *, agent: str | None = None) -> list[Json]:
        """Return the templates of their resources' URIs."""
        return await self._run(partial(self._inner.list_resource_templates, agent=agent))

    async def read_resource(self, uri: str, *, agent: str | None = None) -> Json:
        """Return MCP's result, which has `contents`."""
        return await self._run(partial(self._inner.read_resource, uri, agent=agent))

    async def list_prompts(self, *, agent: str | None = None) -> list[Json]:
        """Return the prompts of all the servers."""
        return await self._run(partial(self._inner.list_prompts, agent=agent))

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, agent: str | None = None
    ) -> Json:
        """Return MCP's result, which has `messages`."""
        return await self._run(partial(self._inner.get_prompt, name, arguments, agent=agent))

    async def reload(self, config: Config) -> list[str]:
        """Apply a new configuration, and return a line for each change."""
        return await self._run(partial(self._inner.reload, config))

    async def wait_started(self) -> None:
        """Wait until every source has listed its tools or failed to."""
        await self._run(self._inner.wait_started)

    async def login(self, name: str, on_login: ShowLogin, *, agent: str | None = None) -> None:
        """Log in to a server now."""
        show = hosted(AsyncioSide(), on_login)
        await self._run(partial(self._inner.login, name, show, agent=agent))

    async def logout(self, name: str, *, agent: str | None = None) -> bool:
        """Forget a server's login, and return whether it was revoked too."""
        return await self._run(partial(self._inner.logout, name, agent=agent))

    def sources(self) -> dict[str, SourceStatus]:
        """Return how each source is doing, by name."""
        return self._look(self._inner.sources)

    def statistics(self) -> ActorStatistics:
        """Return a snapshot of the supervision tree."""
        return self._look(self._inner.statistics)

    @contextmanager
    def events(self) -> Iterator[AsyncIterator[Event]]:
        """Follow the tree's lifecycle events, with `async for`. They end when the gateway does."""
        stack = ExitStack()
        channel = self._look(lambda: stack.enter_context(self._inner.events()))
        try:
            yield _Events(channel, self._side)
        finally:
            self._side.soon(stack.close)

    async def aclose(self) -> None:
        """Stop it, and wait until its processes are gone. Calls in flight get their errors."""
        self._is_closed = True
        await self._thread.stop()

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._is_closed:
            raise Unavailable(_CLOSED)
        try:
            return await self._side.run(work)
        except Closed as closed:
            if closed.was_begun:
                raise OutcomeUnknown(
                    f"The gateway was closed. The call {CHECK_ITS_EFFECT}"
                ) from None
            raise Unavailable(_CLOSED) from None

    def _look(self, function: Callable[[], T]) -> T:
        """This blocks for one turn of the tree's loop, which never waits for the host's."""
        try:
            return trio.from_thread.run_sync(function, trio_token=self._side.token)
        except trio.RunFinishedError:
            raise Unavailable("The gateway is closed.") from None


class _Events:
    """A wait that is cancelled goes on in the background, so that no event is lost to it."""

    def __init__(self, channel: trio.MemoryReceiveChannel[Event], side: TrioSide) -> None:
        self._channel, self._side = channel, side
        self._next: asyncio.Task[Event | None] | None = None

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> Event:
        self._next = self._next or asyncio.create_task(self._receive())
        event, self._next = await asyncio.shield(self._next), None
        if event is None:
            raise StopAsyncIteration
        return event

    async def _receive(self) -> Event | None:
        with suppress(trio.EndOfChannel, trio.ClosedResourceError, trio.WouldBlock):
            try:
                return await self._side.run(self._channel.receive)
            except Closed:  # The last events are still there, and nothing else touches them now.
                return self._channel.receive_nowait()
        return None


class _Opening:
    def __init__(self, start: Callable[[], Awaitable[Gateway]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, Gateway]:
        return self._start().__await__()

    async def __aenter__(self) -> Gateway:
        self._gateway = await self
        return self._gateway

    async def __aexit__(self, *_: object) -> None:
        await self._gateway.aclose()


def open_gateway(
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
) -> _Opening:
    """Start a gateway: in an `async with`, or with `await` and then `Gateway.aclose`.

    The arguments are those of `hermes_actors.open_gateway`. Every async function among them runs
    on the loop that opens the gateway. If that loop is closed, or the program ends, so does the
    gateway with all its processes.
    """

    async def start() -> Gateway:
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("This is for asyncio. Under Trio, use hermes_actors.open_gateway")
        host = AsyncioSide()
        opening = embedding.open_gateway(
            config,
            home=home,
            tools=[hosted_tool(host, each) for each in tools],
            resources={name: hosted_resource(host, it) for name, it in (resources or {}).items()},
            on_sampling=hosted(host, on_sampling),
            on_approval=hosted(host, on_approval),
            on_login=hosted(host, on_login),
            on_send=hosted(host, on_send),
            middleware=[hosted_middleware(host, each) for each in middleware],
            listen=listen,
        )
        thread = _Thread(opening, host)
        try:
            return Gateway(*await asyncio.wrap_future(thread.opened), thread, host)
        except BaseException:
            await thread.stop()
            raise

    return _Opening(start)
