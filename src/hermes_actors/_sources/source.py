"""The interface of a source. A new kind writes `spawn` and `send`; the rest has defaults."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Never, TypeVar, cast

from .._calls.call import Call, Caller
from .._calls.destination import AtOnce, Attempt, Send, SourceStatus
from .._calls.outcome import Outcome
from .._catalog.catalog import Registration
from .._config.models import Agent, Entry
from .._in_flight import InFlight
from .._observe.logfile import log_path
from .._observe.source_log import SourceLog
from ..actors import ActorUnavailable, Context, Ref, Supervisor
from .services import Services

if TYPE_CHECKING:
    from .oauth.credentials import Credentials

E = TypeVar("E", bound=Entry)


class Unfit(Exception):
    """The files that an entry names cannot be used."""


class Source(Generic[E]):
    """Something that has tools. Its maker adds it to the registry, and `delist` takes it out.

    It says what it offers with `registration.publish`. Rights, validation, approval, retries and
    records are the concern of the steps before it, and it never calls back into those.
    """

    credentials: "Credentials | None" = None
    # The actor whose state is the source's, and which a restart restarts.
    actor: Ref[Any] | None = None
    # The files that it has read besides those that its entry names. An edit to one is a reload.
    files: Collection[Path] = ()

    def __init__(self, entry: E, services: Services, project: Path | None = None) -> None:
        self.registration = Registration(services.registry, entry, self, project)
        self.name = self.registration.name
        self.services = services
        self.log = SourceLog(log_path(services.home, self.name), services.redactor)
        self.calls = InFlight()
        self._subtree: Supervisor | None = None

    @property
    def entry(self) -> E:
        return cast(E, self.registration.entry)

    # Calls

    def checkout(self, call: Call) -> AbstractAsyncContextManager[Send]:
        """Wait until the call can be sent at once, or it is clear that it cannot be."""
        return AtOnce(self.calls, self.send)

    async def send(self, call: Call, attempt: Attempt) -> Outcome:
        """Make one attempt. Set `attempt.is_sent` before anything can have an effect."""
        raise NotImplementedError

    def given_keys(self, agent: Agent) -> frozenset[str]:
        """Return the secrets that the source is given for this agent's calls."""
        return frozenset()

    def check_state(self, call: Call) -> None:
        """Raise `StateReset` if it is already known that sending the call would end in that."""

    async def subscribe(self, uri: str, caller: Caller) -> Callable[[], None]:
        """Have a resource's changes announced, and return the function that ends that."""
        return lambda: None

    async def hear_logs(self, level: str, caller: Caller) -> None:
        """Send log messages of this level at least."""

    # Its life

    @property
    def is_started(self) -> bool:
        return self._subtree is not None

    async def start(self, parent: Supervisor) -> None:
        """Give it a supervisor of its own, so that its bugs stay its own."""
        self._subtree = spawn_subtree(parent, self.name)
        self.spawn(self._subtree)

    def spawn(self, subtree: Supervisor) -> None:
        """Add its actors to its supervisor, without waiting for them."""

    def restart(self, why: str, *, drain: bool) -> None:
        """With `drain`, the calls in flight may finish."""
        if self.actor is not None:
            self.actor.restart_soon()

    def delist(self) -> None:
        """Take no new calls. Its name is free for another source from now on."""
        self.registration.remove()

    async def stop(self) -> None:
        """Stop its actors, once its calls have ended."""
        await self.calls.wait_idle()
        if self._subtree is not None:
            await self._subtree.stop()

    def status(self) -> SourceStatus:
        if self.actor is None:
            return SourceStatus(name=self.name, state="starting")
        actor = self.actor.statistics()
        return SourceStatus(
            name=self.name,
            state="restarting" if actor.state == "stopping" else actor.state,
            tools=len(self.registration.offer.tools),
            restarts=actor.restarts,
            last_error=actor.last_error and self.services.clean(actor.last_error),
        )

    def pids(self) -> dict[str, int | None]:
        """Its processes, by the path of the actor that owns each."""
        return {}

    # Reloads

    async def prepare(self, entry: Entry) -> bool:
        """Try the files that `entry` names, and return whether they have been edited.

        Raises:
            Unfit: if they cannot be used. The source is then left as it is.
        """
        return False

    def can_become(self, entry: Entry) -> bool:
        """Whether it can take up this entry. If not, a new source takes its place."""
        return False

    def reconfigure(self, entry: E, *, is_edited: bool) -> bool:
        """Take up a prepared entry, and return whether that took a restart."""
        raise NotImplementedError


def spawn_subtree(parent: Supervisor, name: str, *, is_chain: bool = False) -> Supervisor:
    """Add a supervisor that parks an actor which keeps crashing, and never gives up itself.

    In a chain, each actor depends on those before it. Nothing is waited for, since `parent` may
    be restarting, and the caller may be among the actors that it must first stop.
    """
    return parent.spawn_supervisor_nowait(
        name=free_name(parent, name),
        strategy="rest_for_one" if is_chain else "one_for_one",
        ordered=is_chain,
        intensity=None,
    )


def finish_soon(parent: Supervisor, work: Callable[[], Awaitable[None]]) -> None:
    """Do `work` in an actor of its own, and again after each restart, until it is done."""

    async def finish(ctx: Context[Never]) -> None:
        ctx.ready()
        with suppress(ActorUnavailable):
            await work()

    with suppress(ActorUnavailable):  # The supervisor is ending all its children for good.
        parent.spawn_nowait(finish, restart="transient")


def free_name(parent: Supervisor, name: str) -> str:
    """What was removed holds its name while it drains."""
    while name in parent:
        name += "'"
    return name
