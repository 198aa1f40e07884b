"""Supervisors as their users see them."""

import contextvars
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Never, TypeVar, TypeVarTuple, Unpack, final

import trio

from ._context import Context
from ._errors import ActorCrashed, ActorUnavailable, describe
from ._events import Event, Subscription
from ._keeper import Keepers
from ._node import Node
from ._policy import Backoff, ChildOptions, ChildSpec, Restart, SupervisorOptions, SupervisorSpec
from ._ref import Handle, Ref

M = TypeVar("M")
Args = TypeVarTuple("Args")


@final
class Supervisor(Handle):
    """Starts, restarts and stops children. Get one from `open_supervisor`."""

    __slots__ = ("_keepers", "_serials")

    def __init__(self, node: Node, spec: SupervisorSpec, context: contextvars.Context) -> None:
        super().__init__(node)
        self._keepers = Keepers(node, spec, context)
        self._serials = itertools.count(2)

    def spawn_nowait(
        self,
        actor: Callable[[Context[M], *Args], Awaitable[object]],
        *args: *Args,
        name: str | None = None,
        **options: Unpack[ChildOptions],
    ) -> Ref[M]:
        """Like `spawn`, but return at once. A failure to start is supervised like any other."""
        if not callable(actor):
            raise TypeError(f"expected an async function, such as spawn(actor, arg), not {actor!r}")
        node = self._new_child(name or self._name_after(actor), ChildSpec(**options))
        self._keepers.add(node, lambda ctx: actor(ctx, *args))
        return Ref(node)

    async def spawn(
        self,
        actor: Callable[[Context[M], *Args], Awaitable[object]],
        *args: *Args,
        name: str | None = None,
        **options: Unpack[ChildOptions],
    ) -> Ref[M]:
        """Run `actor(ctx, *args)` as the youngest child, and wait until it is ready.

        If its first start meets an `Outage`, this returns then, and the restarts go on. If this
        call is cancelled, the child is stopped.

        Args:
            name: Unique among its siblings. By default it is made from the function's name.
            restart: `"permanent"` (the default) restarts it whenever it ends, `"transient"` only
                after an exception, and `"temporary"` never.
            backoff: The waits between restarts.
            mailbox_size: How many messages can be queued; 64 by default.
            stop_timeout: How many seconds a stop waits for its cleanup; 5 by default.

        Raises:
            ActorCrashed: if it raised before it was ready. It is not restarted.
            ActorUnavailable: if this supervisor is stopped, or stops it before it is ready.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        ref = self.spawn_nowait(actor, *args, name=name, **options)
        await _wait_started(ref._node)
        return ref

    async def spawn_supervisor(
        self,
        *,
        name: str,
        restart: Restart = "permanent",
        backoff: Backoff | None = None,
        **options: Unpack[SupervisorOptions],
    ) -> "Supervisor":
        """Add a supervisor as the youngest child. The options are those of `open_supervisor`.

        When it gives up, that is a crash like any other. Its restart starts its children again,
        except the temporary ones, with the same refs and mailboxes.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        child = self.spawn_supervisor_nowait(name=name, restart=restart, backoff=backoff, **options)
        await _wait_started(child._node)
        return child

    def spawn_supervisor_nowait(
        self,
        *,
        name: str,
        restart: Restart = "permanent",
        backoff: Backoff | None = None,
        **options: Unpack[SupervisorOptions],
    ) -> "Supervisor":
        """Like `spawn_supervisor`, but return at once. It can be given children straight away."""
        spec = ChildSpec(restart=restart, backoff=backoff or Backoff(), stop_timeout=1)
        node = self._new_child(name, spec)
        supervisor = Supervisor(node, SupervisorSpec(**options), self._keepers.context)
        self._keepers.add(node, supervisor._run_as_child)
        return supervisor

    @contextmanager
    def events(self, max_buffer_size: int = 256) -> Iterator[trio.MemoryReceiveChannel[Event]]:
        """Yield a channel of this subtree's events. It ends when the supervisor has stopped."""
        subscription = Subscription(self.path, max_buffer_size)
        if self._node.state == "stopped":
            subscription.close()
        else:
            self._node.subscriptions.append(subscription)
        try:
            with subscription.receiver:
                yield subscription.receiver
        finally:
            if subscription in self._node.subscriptions:
                self._node.subscriptions.remove(subscription)

    async def _run_as_child(self, ctx: Context[Never]) -> None:
        async with self._keepers.running():
            ctx.ready()
            await trio.sleep_forever()

    def __contains__(self, name: str) -> bool:
        """Return whether a child has this name. It holds that until it has stopped."""
        return name in self._node.children

    def _new_child(self, name: str, spec: ChildSpec) -> Node:
        if self._node.retired:
            raise ActorUnavailable(f"{self.path} is stopped")
        if name in self._node.children:
            raise ValueError(f"{self.path} already has a child named {name!r}")
        return Node(name, spec, self._node)

    def _name_after(self, actor: Callable[..., Any]) -> str:
        name = stem = str(getattr(actor, "__name__", "actor"))
        while name in self._node.children:
            name = f"{stem}-{next(self._serials)}"
        return name


async def _wait_started(node: Node) -> None:
    node.spawner_waits = not node.outcomes
    try:
        await node.wait_for_outcome(0)
    except BaseException:
        node.retire()
        raise
    failed_to_start, node.spawner_waits = node.spawner_waits, False
    if failed_to_start and node.last_error is not None:
        message = f"{node.path} failed to start: {describe(node.last_error)}"
        raise ActorCrashed(message) from node.last_error
    if failed_to_start and node.retired:
        raise ActorUnavailable(f"{node.path} was stopped before it was ready")


@asynccontextmanager
async def open_supervisor(
    *, name: str = "root", **options: Unpack[SupervisorOptions]
) -> AsyncIterator[Supervisor]:
    """Open the root of a tree. Leaving the block, in any way, stops every child.

    A lone exception leaves the block as itself. Only several at once come as a group.

    Args:
        strategy: Who restarts along with a child: nobody (`"one_for_one"`, the default), its
            younger siblings (`"rest_for_one"`), or all of them (`"one_for_all"`).
        intensity: How many restarts are too many. With `None` it never gives up, and a child
            that keeps crashing is parked, as after outages.
        ordered: By default, a restart of this supervisor starts its children one by one, and they
            stop in reverse. Pass `False` for independent children, which then start and stop side
            by side. To order their first start, await each `spawn`.

    Raises:
        TooManyRestarts: if it gave up. The block is cancelled first.
    """
    node = Node(name, ChildSpec(), None)
    supervisor = Supervisor(node, SupervisorSpec(**options), contextvars.copy_context())
    node.begin_incarnation()
    node.become_ready()
    try:
        async with supervisor._keepers.running():
            try:
                yield supervisor
            finally:
                node.retired = True
    finally:
        node.end_incarnation(None)
        node.retire()
