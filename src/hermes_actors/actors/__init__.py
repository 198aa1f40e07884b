"""Supervised actors for Trio.

An actor is one async function. It opens its resources with `async with`, says that it is ready,
and loops over its mailbox::

    async def counter(ctx: Context[Add | Get]) -> None:
        total = 0
        ctx.ready()
        async for message in ctx:
            match message:
                case Add(n):
                    total += n
                case Get(reply):
                    reply.send(total)

    async with open_supervisor() as supervisor:
        ref = await supervisor.spawn(counter)
        await ref.tell(Add(2))
        assert await ref.ask(Get) == 2
"""

from ._context import Context, Timer
from ._errors import ActorCrashed, ActorError, ActorUnavailable, Outage, TooManyRestarts
from ._events import (
    ActorStatistics,
    CleanupFailed,
    Crashed,
    Escalated,
    Event,
    EventsLost,
    Parked,
    RestartScheduled,
    Started,
    Stopped,
    Straggled,
)
from ._mailbox import Reply
from ._policy import Backoff, Intensity
from ._ref import Ref
from ._supervisor import Supervisor, open_supervisor

__all__ = [
    "ActorCrashed",
    "ActorError",
    "ActorStatistics",
    "ActorUnavailable",
    "Backoff",
    "CleanupFailed",
    "Context",
    "Crashed",
    "Escalated",
    "Event",
    "EventsLost",
    "Intensity",
    "Outage",
    "Parked",
    "Ref",
    "Reply",
    "RestartScheduled",
    "Started",
    "Stopped",
    "Straggled",
    "Supervisor",
    "Timer",
    "TooManyRestarts",
    "open_supervisor",
]
