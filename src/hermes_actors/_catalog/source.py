"""The seam between the call path and every kind of source."""

from collections.abc import Callable
from typing import Protocol

from attrs import define, field, frozen

from .._config.models import Agent, Policy
from .._wire.codec import Json
from .names import Rank


@frozen
class OfferedTool:
    """A tool as its source gives it: a well-formed MCP definition under its original name."""

    definition: Json
    rank: Rank = Rank.SERVER
    warnings: tuple[str, ...] = ()


@frozen(eq=False)
class Tool:
    """A tool as the gateway lists it."""

    source: "Source"
    offered: OfferedTool
    name: str
    address: str
    listed_name: str
    # The listed name if model APIs accept that, else one that they do.
    model_name: str
    definition: Json


@frozen(kw_only=True)
class Caller:
    """Who makes a request, and how to reach them while it runs."""

    agent: Agent
    on_progress: Callable[[Json], None] | None = None


@define(eq=False)
class Call:
    """One request on its way to a source. `params` are in the source's own names."""

    method: str
    params: Json
    caller: Caller
    # When the whole call is given up, on Trio's clock.
    deadline: float
    tool: Tool | None = None
    may_have_run: bool = field(default=False, init=False)


@frozen(kw_only=True)
class SourceStatus:
    """How a source is doing."""

    name: str
    # "starting", "running", "idle", "restarting", "parked", "refused" or "stopped".
    state: str
    pid: int | None = None
    protocol: str | None = None
    tools: int = 0
    restarts: int = 0
    last_error: str | None = None


class Source(Protocol):
    @property
    def name(self) -> str:
        """Its entry's name, with any dot turned into an underscore."""

    @property
    def policy(self) -> Policy: ...

    @property
    def timeout(self) -> float | None:
        """The bound on a whole call in seconds, if its entry sets one."""

    def status(self) -> SourceStatus: ...

    async def perform(self, call: Call) -> Json:
        """Make one attempt, setting `call.may_have_run` once that is so, even if cancelled.

        Raises:
            RpcError: if that is the source's own answer.
            CallError: if there is no answer.
        """


def source_name(entry_name: str) -> str:
    return entry_name.replace(".", "_")
