"""The actor that most tests use, its messages, and ways to watch it."""

from collections import defaultdict, deque
from contextlib import suppress

import trio
import trio.testing
from attrs import define, frozen

from hermes_actors.actors import ActorCrashed, Backoff, Intensity, Reply

STEADY = Backoff(initial=1, maximum=8, jitter=0, park_after=4, probe_interval=100)
PATIENT = Intensity(restarts=10_000)


class Bug(Exception):
    pass


@frozen
class Seen:
    """Answer with the plain messages that this incarnation has received."""

    reply: Reply[list]


@frozen
class Work:
    """Answer after `seconds`, and take nothing else meanwhile."""

    reply: Reply[str]
    seconds: float


@frozen
class Raise:
    """Raise `error`, or return if it is None. Either way, leave the ask unanswered."""

    reply: Reply[None]
    error: BaseException | None


class Stage:
    """Runs `actor` under any number of names, and records when each opens and closes."""

    def __init__(self):
        self.log = []
        self.opened_at = defaultdict(list)
        # What the next starts of each name raise.
        self.start_errors = defaultdict(deque)

    async def spawn(self, supervisor, name, *, opening=0, closing=0, **options):
        options.setdefault("backoff", STEADY)
        return await supervisor.spawn(self.actor, name, opening, closing, name=name, **options)

    def take_log(self):
        log, self.log = self.log, []
        return log

    async def actor(self, ctx, name, opening=0, closing=0):
        self.log.append(f"+{name}")
        self.opened_at[name].append(trio.current_time())
        try:
            await trio.sleep(opening)
            if self.start_errors[name]:
                raise self.start_errors[name].popleft()
            await serve(ctx)
        finally:
            if closing:
                with trio.CancelScope(shield=True):
                    await trio.sleep(closing)
            self.log.append(f"-{name}")


async def serve(ctx):
    seen = []
    async for message in ctx:
        match message:
            case Seen(reply):
                reply.send(list(seen))
            case Work(reply, seconds):
                await trio.sleep(seconds)
                reply.send("done")
            case Raise(_, None):
                return
            case Raise(_, error):
                raise error
            case _:
                seen.append(message)


async def end(ref, error):
    """End the current incarnation, and let everything happen that takes no time."""
    with suppress(ActorCrashed):
        await ref.ask(Raise, error)
    await settle()


async def settle():
    await trio.testing.wait_all_tasks_blocked()


@define
class Pending:
    """How a call in another task ended, and when."""

    outcome: object = None
    at: float | None = None


async def begin(nursery, call, *args):
    """Run `call` in the background until it has to wait."""
    pending = Pending()

    async def run():
        try:
            pending.outcome = await call(*args)
        except Exception as error:
            pending.outcome = error
        pending.at = trio.current_time()

    nursery.start_soon(run)
    await settle()
    return pending


def drain(events):
    drained = []
    with suppress(trio.WouldBlock, trio.EndOfChannel):
        while True:
            drained.append(events.receive_nowait())
    return drained


def states(supervisor):
    return {child.name: child.state for child in supervisor.statistics().children}
