"""The plugins' shared resources. Each has an actor, which opens it, holds it and closes it.

The sync ones all live on one thread, because some objects work only where they were made.
"""

import contextvars
import inspect
import logging
import math
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import Any, Never, TypeVar

import trio
from attrs import frozen

from .._in_flight import InFlight
from ..actors import Context, Outage, Ref, Supervisor
from .loader import Loader

logger = logging.getLogger(__name__)

T = TypeVar("T")

_OPEN_SECONDS = 30
CLOSE_SECONDS = 5
_PATIENCE_SECONDS = 5


class HomeThread:
    """One lasting thread that runs jobs in turn.

    An executor will not do, since the interpreter waits for its threads at exit, even stuck ones.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._abandoned: tuple[Future[Any], float] | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether a job that was abandoned a while ago is still running."""
        if self._abandoned is None or self._abandoned[0].done():
            return False
        return trio.current_time() > self._abandoned[1] + _PATIENCE_SECONDS

    async def run(self, job: Callable[[], T]) -> T:
        """If this is cancelled, a job that has begun is abandoned, and any other is dropped."""

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="resources", daemon=True)
            self._thread.start()
        future: Future[T] = Future()
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        future.add_done_callback(wake)
        self._jobs.put((future, partial(contextvars.Context().run, job)))
        try:
            await done.wait()
        finally:
            if not future.cancel() and not future.done():
                self._abandoned = future, trio.current_time()
        return future.result()

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        for future, job in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)


@frozen
class InFile:
    """An opener that is imported when it is first needed."""

    path: Path
    attribute: str
    is_alone: bool = False


Opener = Callable[[], Any] | InFile


class SharedResources:
    """The shared resources of one gateway, worker or attached agent, by name."""

    def __init__(self, supervisor: Supervisor, thread: HomeThread) -> None:
        self.thread = thread
        self.users = InFlight()
        self.are_wanted = False
        self._supervisor = supervisor
        self._actors: dict[str, tuple[Opener, Ref[Never]]] = {}
        self._values: dict[str, Any] = {}
        self._failures: dict[str, str] = {}
        self._thread_bound: set[str] = set()
        self._changing = trio.Lock()

    async def keep(self, openers: Mapping[str, Opener]) -> None:
        """Have these open, and no others. One that cannot be opened is tried again and again."""
        self.are_wanted = True
        async with self._changing:
            for name, (opener, actor) in reversed(list(self._actors.items())):
                if openers.get(name) != opener:
                    with trio.move_on_after(CLOSE_SECONDS):
                        await self.users.wait_idle()
                    del self._actors[name]
                    await actor.stop()
            for name, opener in openers.items():
                if name not in self._actors:
                    actor = await self._supervisor.spawn(
                        self._hold, name, opener, name=name, stop_timeout=CLOSE_SECONDS + 1
                    )
                    self._actors[name] = opener, actor

    def get(self, name: str) -> Any:
        """Return an open resource, or raise `LookupError`. Any thread may call this."""
        with suppress(KeyError):
            return self._values[name]
        if name in self._actors:
            why = self._failures.get(name, "is closed")
            raise LookupError(f"the resource {name!r} is not open: it {why}")
        known = ", ".join(self._actors) or "none"
        raise LookupError(f"no resource is named {name!r}. Those that this tool has: {known}")

    def need_their_thread(self, names: frozenset[str] | None) -> bool:
        """Whether any of these lives on the `HomeThread`. `None` stands for all of them."""
        return bool(self._thread_bound if names is None else self._thread_bound & names)

    async def _hold(self, ctx: Context[Never], name: str, opener: Opener) -> None:
        async def hold() -> None:
            with limit:
                async with AsyncExitStack() as stack:
                    self._values[name] = await self._open(name, opener, stack)
                    stack.callback(self._values.pop, name)
                    if not stopping.is_set():
                        limit.deadline = math.inf
                        ctx.ready()
                        await stopping.wait()
            if not stopping.is_set():
                raise TimeoutError(f"it did not open within {_OPEN_SECONDS} s")

        # The shield lets a resource's own cleanup run. Opening and closing each have a deadline.
        stopping, limit = trio.Event(), trio.move_on_after(_OPEN_SECONDS, shield=True)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hold)
                try:
                    await trio.sleep_forever()
                finally:
                    stopping.set()
                    limit.relative_deadline = CLOSE_SECONDS
        except* (Exception, SystemExit) as errors:
            error = errors.exceptions[0]
            reason = f"failed with {type(error).__name__}: {error}"
            if reason != self._failures.get(name):
                logger.warning("The resource %s %s", name, reason)
            self._failures[name] = reason
            raise Outage(reason) from None

    async def _open(self, name: str, opener: Opener, stack: AsyncExitStack) -> Any:
        def begin() -> tuple[bool, Any]:
            made = _make(opener, stack)
            if isinstance(made, AbstractAsyncContextManager) or inspect.isawaitable(made):
                return False, made
            if hasattr(made, "close"):  # The `with` of a database connection may only commit.
                sync_stack.callback(made.close)
            if isinstance(made, AbstractContextManager):
                return True, sync_stack.enter_context(made)
            return True, made

        sync_stack = ExitStack()
        stack.push_async_callback(self.thread.run, sync_stack.close)
        is_bound, value = await self.thread.run(begin)
        (self._thread_bound.add if is_bound else self._thread_bound.discard)(name)
        if not is_bound and inspect.isawaitable(value):
            value = await value
        if not is_bound and isinstance(value, AbstractAsyncContextManager):
            value = await stack.enter_async_context(value)
        return value


def _make(opener: Opener, owner: object) -> Any:
    if isinstance(opener, InFile):
        (loader := Loader(opener.path, is_alone=opener.is_alone)).unload_with(owner)
        opener = getattr(loader.load(), opener.attribute)
    assert callable(opener)
    return as_context(opener)()


def as_context(opener: Callable[[], Any]) -> Callable[[], Any]:
    """A generator function stands for the context manager that it would make."""
    if inspect.isgeneratorfunction(opener):
        return contextmanager(opener)
    return asynccontextmanager(opener) if inspect.isasyncgenfunction(opener) else opener
