"""What the last step of a call needs of a source. `_sources/source.py` has the whole interface."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, cast

from attrs import define, frozen

from .._catalog.catalog import Registration
from .._config.models import Agent
from .._in_flight import InFlight
from .call import Call
from .outcome import Outcome

NEEDS_LOGIN = "needs login"
UNRESPONSIVE = "unresponsive"


@define
class Attempt:
    """A source sets `is_sent` before the first byte can leave.

    An attempt that is cancelled returns no outcome, so this is all that is known of it.
    """

    is_sent: bool = False
    # What a server calls its progress by, which still holds if the server makes a task of it.
    token: int = 0


Send = Callable[[Call, Attempt], Awaitable[Outcome]]


def ending_in(outcome: Outcome) -> Send:
    """For a source that knows the outcome without sending, as when it is down."""

    async def send(call: Call, attempt: Attempt) -> Outcome:
        return outcome

    return send


class AtOnce:
    """A checkout that has nothing to wait for. It counts the call among a source's `calls`."""

    def __init__(self, calls: InFlight, send: Send) -> None:
        self._calls, self._send = calls, send

    async def __aenter__(self) -> Send:
        self._calls.__enter__()
        return self._send

    async def __aexit__(self, *_: object) -> None:
        self._calls.__exit__()


@frozen(kw_only=True)
class SourceStatus:
    """How a source is doing."""

    name: str
    # "starting", "running", "idle", "restarting", "parked", "needs login", "detached",
    # "unresponsive", "refused" or "stopped".
    state: str
    pid: int | None = None
    protocol: str | None = None
    tools: int = 0
    restarts: int = 0
    last_error: str | None = None


class Destination(Protocol):
    """A source, as a call sees it."""

    def checkout(self, call: Call) -> AbstractAsyncContextManager[Send]:
        """Wait until the call can be sent at once, or it is clear that it cannot be."""

    def status(self) -> SourceStatus: ...

    def given_keys(self, agent: Agent) -> frozenset[str]: ...

    def check_state(self, call: Call) -> None: ...


def destination_of(registration: Registration) -> Destination:
    return cast(Destination, registration.source)
