"""Awaiting across two threads, one with asyncio and one with Trio.

Neither loop ever blocks on the other, so a host that stalls cannot stall supervision. A
cancellation is passed on at once, and is not waited for, since the other loop may be gone.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import outcome
import trio

T = TypeVar("T")


class Closed(Exception):
    """The other side has ended. The work `was_begun`, or else it never ran."""

    def __init__(self, *, was_begun: bool) -> None:
        super().__init__("the other event loop has cancelled it, or has closed")
        self.was_begun = was_begun


class TrioSide:
    """A nursery in which asyncio's tasks have work done. Make it on Trio, and close it there."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery: trio.Nursery | None = nursery
        self.token = trio.lowlevel.current_trio_token()

    def close(self) -> None:
        if self._nursery is not None:
            self._nursery.cancel_scope.cancel()
        self._nursery = None

    def soon(self, function: Callable[[], object]) -> bool:
        """Any thread may call this. Functions run in the order in which they came."""
        with suppress(trio.RunFinishedError):
            self.token.run_sync_soon(function)
            return True
        return False

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Call this under asyncio. Raises what `work` does, or `Closed`."""
        host, scope = AsyncioSide(), trio.CancelScope()
        future: asyncio.Future[outcome.Outcome[T]] = host.loop.create_future()

        def settle(result: outcome.Outcome[T]) -> None:
            if not future.done():
                future.set_result(result)

        def answer(result: outcome.Outcome[T]) -> None:
            host.soon(partial(settle, result))

        async def job() -> None:
            result: outcome.Outcome[T] = outcome.Error(Closed(was_begun=True))
            try:
                with scope:
                    result = outcome.Value(await work())
            except Exception as error:
                result = outcome.Error(error)
            finally:
                answer(result)

        def start() -> None:
            if self._nursery is None:
                answer(outcome.Error(Closed(was_begun=False)))
            else:  # The caller's context goes along, so that a trace does.
                host.context.copy().run(self._nursery.start_soon, job)

        if not self.soon(start):
            raise Closed(was_begun=False)
        try:
            return (await future).unwrap()
        except asyncio.CancelledError:
            self.soon(scope.cancel)
            raise


class AsyncioSide:
    """The running loop, with the context of the task that has made this."""

    def __init__(self) -> None:
        self.loop, self.context = asyncio.get_running_loop(), contextvars.copy_context()
        # The loop itself holds a task only weakly.
        self.tasks: set[asyncio.Task[Any]] = set()

    def soon(self, function: Callable[[], object]) -> bool:
        """Any thread may call this."""
        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(function, context=self.context.copy())
            return True
        return False

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Call this on Trio. Raises what `work` does, or `Closed`."""
        token, ended = trio.lowlevel.current_trio_token(), trio.Event()
        task: asyncio.Task[None] | None = None
        result: outcome.Outcome[T] = outcome.Error(Closed(was_begun=True))

        async def job() -> None:
            nonlocal result
            try:
                result = outcome.Value(await work())
            except (Exception, SystemExit) as error:  # That would end the host's whole loop.
                result = outcome.Error(error)

        def start() -> None:
            nonlocal task
            self.tasks.add(task := self.loop.create_task(job()))
            task.add_done_callback(finish)

        def finish(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

        if not self.soon(start):
            raise Closed(was_begun=False)
        try:
            await ended.wait()
        except trio.Cancelled:
            self.soon(lambda: task and task.cancel())
            raise
        return result.unwrap()
