"""Messages on their way to an actor, and the replies that it owes.

An ask is always in exactly one place, and that place decides how it ends if the actor does:

    blocked, queued   it waits for the next incarnation, or fails with ActorUnavailable
    taken             it fails with ActorCrashed

A memory channel cannot do this job, because it can neither give up a cancelled ask from its
middle nor hand over its buffer when it closes.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar, final

import trio

from ._errors import ActorCrashed, ActorUnavailable

M = TypeVar("M")
T = TypeVar("T")


@final
class Reply(Generic[T]):
    """Where the answer to one ask goes. It is the first field of every request message.

    The first answer wins. Later ones, and one to a caller that has left, are dropped.
    """

    __slots__ = ("_cancelled", "_done", "_error", "_forget", "_scope", "_value", "_waiter")

    def __init__(self, forget: Callable[["Reply[T]"], None]) -> None:
        self._forget = forget
        self._done = False
        self._waiter: trio.lowlevel.Task | None = None
        self._cancelled = False
        self._error: Exception | None = None
        self._scope: trio.CancelScope | None = None

    def send(self, value: T) -> None:
        """Make the ask return `value`."""
        if not self._done:
            self._value = value
            self._finish()

    def fail(self, error: Exception) -> None:
        """Make the ask raise `error`. The actor carries on."""
        if not self._done:
            self._error = error
            self._finish()

    @property
    def cancelled(self) -> bool:
        """Whether the caller stopped waiting before it had an answer."""
        return self._cancelled

    @property
    def cancel_scope(self) -> trio.CancelScope:
        """A scope that is cancelled when the caller stops waiting. Enter it around the work."""
        if self._scope is None:
            self._scope = trio.CancelScope()
            if self._cancelled:
                self._scope.cancel()
        return self._scope

    @trio.lowlevel.enable_ki_protection
    def _finish(self) -> None:
        self._done = True
        self._forget(self)
        if self._waiter is not None:
            trio.lowlevel.reschedule(self._waiter)

    def _withdraw(self, _: object) -> trio.lowlevel.Abort:
        # This runs at the moment of cancellation. If it were left to the caller's next turn, the
        # actor could take the message first.
        self._waiter = None
        self._cancelled = True
        self._finish()
        return trio.lowlevel.Abort.SUCCEEDED

    @trio.lowlevel.enable_ki_protection
    async def _wait(self) -> T:
        if not self._done:
            self._waiter = trio.lowlevel.current_task()
            try:
                await trio.lowlevel.wait_task_rescheduled(self._withdraw)
            finally:
                if self._cancelled and self._scope is not None:
                    self._scope.cancel()
        if self._error is not None:
            raise self._error
        return self._value


class Mailbox(Generic[M]):
    """A bounded queue that outlives its reader."""

    __slots__ = ("_blocked", "_queued", "_refusal", "_size", "_taken", "arrivals")

    def __init__(self, size: int) -> None:
        self._size = size
        # Keyed by the ask's reply, or by a bare object for a tell.
        self._queued: OrderedDict[object, M] = OrderedDict()
        # Senders that wait for room, each with its message and whether it is an ask.
        self._blocked: OrderedDict[Reply[Any], tuple[M, bool]] = OrderedDict()
        self._taken: dict[Reply[Any], None] = {}
        self._refusal: str | None = None
        self.arrivals = trio.lowlevel.ParkingLot()

    def __len__(self) -> int:
        return len(self._queued)

    @property
    def accepting(self) -> bool:
        return self._refusal is None

    def tell_nowait(self, message: M) -> None:
        if not self._has_room():
            raise trio.WouldBlock
        self._enqueue(object(), message)

    async def tell_when_there_is_room(self, message: M) -> None:
        admitted = Reply[None](self._forget)
        self._blocked[admitted] = (message, False)
        await admitted._wait()

    async def ask(self, make_message: Callable[[Reply[T]], M]) -> T:
        reply: Reply[T] = Reply(self._forget)
        message = make_message(reply)
        if self._has_room():
            self._enqueue(reply, message)
        else:
            self._blocked[reply] = (message, True)
        return await reply._wait()

    def take_nowait(self) -> M:
        key, message = self._queued.popitem(last=False)
        if isinstance(key, Reply):
            self._taken[key] = None
        self._admit_blocked()
        return message

    def fail_taken(self, reason: str, cause: BaseException | None) -> None:
        for reply in list(self._taken):
            error = ActorCrashed(reason)
            error.__cause__ = cause
            reply.fail(error)

    def refuse(self, reason: str) -> None:
        """Turn away new messages and everyone who waits. Queued tells stay."""
        self._refusal = reason
        # The blocked go first, or they would be admitted to the places that the queued free.
        for key in [*self._blocked, *self._queued]:
            if isinstance(key, Reply):
                key.fail(ActorUnavailable(reason))

    def accept(self) -> None:
        self._refusal = None

    def clear(self) -> None:
        self._queued.clear()

    def _has_room(self) -> bool:
        if self._refusal is not None:
            raise ActorUnavailable(self._refusal)
        return len(self._queued) < self._size

    def _enqueue(self, key: object, message: M) -> None:
        self._queued[key] = message
        if self.arrivals:
            self.arrivals.unpark()

    def _admit_blocked(self) -> None:
        while self._blocked and len(self._queued) < self._size:
            reply, (message, is_ask) = self._blocked.popitem(last=False)
            self._enqueue(reply if is_ask else object(), message)
            if not is_ask:
                reply.send(None)

    def _forget(self, reply: Reply[Any]) -> None:
        self._taken.pop(reply, None)
        self._blocked.pop(reply, None)
        if reply in self._queued:
            del self._queued[reply]
            self._admit_blocked()
