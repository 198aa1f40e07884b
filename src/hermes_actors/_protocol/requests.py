"""A request of ours in flight, the ways it can fail, and what carries it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import trio

from .codec import Json


class WireError(Exception):
    """A request got no usable answer. Its `sent` flag says whether it may have run."""


class ConnectionLost(WireError):
    pass


class MessageTooLarge(WireError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"{size:,} bytes or more, over the limit of {limit:,}")


class Congested(WireError):
    """The other side is not reading what we have already sent."""


class Looped(ConnectionLost):
    """The server is a gateway with this one behind it."""


class BadAnswer(WireError):
    pass


class BadStatus(WireError):
    """An HTTP response that holds no answer."""

    def __init__(self, reason: str, status: int, retry_after: float | None) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


class Unauthorized(BadStatus):
    """It takes a login to get the request through."""


class Request:
    """`sent` is the channel's to set, before the first byte can leave. It errs toward true."""

    def __init__(self, method: str, params: Json | None = None, context: Any = None) -> None:
        self.method = method
        self.params = params
        self.context = context
        self.id = 0
        self.sent = False
        # On HTTP: more headers for it, and the status of its response if that was a failure.
        self.headers: Mapping[str, str] = {}
        self.status: int | None = None
        self.settled = False
        # Given an answer that comes after the sender has given up.
        self.on_late: Callable[[Json | Exception], None] | None = None
        self._waiter: trio.lowlevel.Task | None = None

    def settle(self, outcome: Json | Exception) -> None:
        if not self.settled:
            self.settled, self._outcome = True, outcome
            if self._waiter is not None:
                trio.lowlevel.reschedule(self._waiter)

    async def wait(self) -> Json:
        """Only its sender waits for it, so it needs no event, which is costly on this path."""
        if self.settled:
            await trio.lowlevel.checkpoint()
        else:
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._stop_waiting)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _stop_waiting(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


class Channel(Protocol):
    """Takes messages for the other side, without ever blocking."""

    def send(self, message: Json | list[Json], request: Request | None = None) -> None:
        """Queue `message`. Only if it is a `request` may this raise a `WireError`."""

    def withdraw(self, request: Request) -> bool:
        """Give up `request`. Return false if the other side must still be told to cancel it."""
