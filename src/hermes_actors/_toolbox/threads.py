"""A thread that stays the same, for objects that may be used only where they were made."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

T = TypeVar("T")

_PATIENCE_SECONDS = 5


class HomeThread:
    """Not an executor's, since the interpreter waits for those at exit, even if they are stuck."""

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
