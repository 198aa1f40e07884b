"""The handles that others hold on an actor."""

from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, TypeVar, final

import trio

from ._errors import ActorUnavailable, describe
from ._events import ActorStatistics
from ._mailbox import Reply
from ._node import Node

M_contra = TypeVar("M_contra", contravariant=True)
P = ParamSpec("P")
T = TypeVar("T")


class Handle:
    """What can be done to an actor and to a supervisor alike."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._node.path}, {self._node.state}>"

    @property
    def path(self) -> str:
        """The names from the root down to here, joined by slashes."""
        return self._node.path

    def statistics(self) -> ActorStatistics:
        """Return a frozen snapshot of this part of the tree."""
        return self._node.statistics()

    async def wait_ready(self) -> None:
        """Wait until an incarnation is ready, through any number of restarts.

        Raises:
            ActorUnavailable: if it is stopped or parked, or becomes so.
        """
        node = self._node
        await node.wait_until(lambda: node.state in ("running", "parked", "stopped"))
        if node.state != "running":
            cause = "" if node.last_error is None else f": {describe(node.last_error)}"
            raise ActorUnavailable(f"{node.path} is {node.state}{cause}") from node.last_error

    def restart_soon(self) -> None:
        """Restart now, cutting short any backoff, together with the siblings that depend on it.

        This counts as no failure, and toward no intensity.

        Raises:
            ActorUnavailable: if it is stopped.
        """
        node = self._supervised_node()
        if node.retired:
            raise ActorUnavailable(f"{node.path} is stopped")
        node.restart_requested = True
        node.interrupt()

    async def stop(self) -> None:
        """Stop it for good, and wait until its cleanup is over or its deadline has passed.

        Queued messages are dropped and queued asks fail. If this call is cancelled, the stop
        goes ahead all the same.
        """
        node = self._supervised_node()
        node.retire()
        await node.wait_interrupted()
        if node.task is None:
            await node.wait_until(lambda: node.state == "stopped")

    def _supervised_node(self) -> Node:
        if self._node.parent is None:
            raise RuntimeError("the root supervisor lives as long as its `async with` block")
        return self._node


@final
class Ref(Handle, Generic[M_contra]):
    """An actor's address. It stays valid across restarts."""

    __slots__ = ()

    def tell_nowait(self, message: M_contra) -> None:
        """Like `tell`, but raise `trio.WouldBlock` if the mailbox is full."""
        self._node.mailbox.tell_nowait(message)

    async def tell(self, message: M_contra) -> None:
        """Queue `message`, waiting for room. If this call is cancelled, nothing was queued.

        Raises:
            ActorUnavailable: if the actor is stopped or parked.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self.tell_nowait(message)
        except trio.WouldBlock:
            pass
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()
            return
        self._forbid_own_task("wait for room in its own mailbox")
        await self._node.mailbox.tell_when_there_is_room(message)

    async def ask(
        self,
        request: Callable[Concatenate[Reply[T], P], M_contra],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Send `request(reply, *args, **kwargs)` and return the answer.

        For a timeout, use a cancel scope. A cancelled ask is withdrawn if it is still queued;
        otherwise the actor sees `Reply.cancelled`, and its answer is dropped.

        Raises:
            ActorUnavailable: if the actor is stopped or parked. The request never ran.
            ActorCrashed: if the actor ended while it held the request. It may have run.
            Exception: whatever the actor passed to `Reply.fail`.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._forbid_own_task("ask itself")
        return await self._node.mailbox.ask(lambda reply: request(reply, *args, **kwargs))

    def _forbid_own_task(self, action: str) -> None:
        if trio.lowlevel.current_task() is self._node.task:
            raise RuntimeError(f"{self.path} cannot {action}: it would wait for ever")
