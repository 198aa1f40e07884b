"""The seam between the call path and every kind of source."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from attrs import Factory, field, frozen

from .._config.models import Policy
from .._protocol.codec import Json, encode
from .._protocol.jsonrpc import method_not_found
from .._schemas.validation import Schema
from .._store.tables.pins import hash_of
from .calls import Call
from .names import Identity, Rank

NEEDS_LOGIN = "needs login"
UNRESPONSIVE = "unresponsive"

EXPOSURE_REASONS = {
    "host-owned": "host-owned: a harness has its own, with its own approvals",
    "loop-bound": "loop-bound: it needs a live agent loop",
}


class Unfit(Exception):
    """Edited code, or an edited spec, cannot be used."""


@frozen
class OfferedTool:
    """A tool as its source gives it: a well-formed MCP definition under its original name."""

    definition: Json
    rank: Rank = Rank.SERVER
    warnings: tuple[str, ...] = field(default=(), eq=False)
    # Whether some of its arguments are to be repeated in HTTP headers.
    marks_arguments: bool = False
    # What the tool itself asks for. The configuration overrides it.
    policy: Policy = field(factory=Policy)
    # The gateway's own, to which no rule of the configuration applies.
    is_built_in: bool = False
    # Mends arguments before they are validated.
    coerce: Callable[[Json], Json] | None = None
    input_schema: Schema = field(
        default=Factory(lambda tool: Schema(tool.definition["inputSchema"]), takes_self=True),
        eq=False,
    )

    @cached_property
    def digest(self) -> str:
        """The hash of its definition, to which pins and grants are tied."""
        return hash_of(self.definition)

    @cached_property
    def output_schema(self) -> Schema | None:
        declared = self.definition.get("outputSchema")
        return None if declared is None else Schema(declared)


@frozen(eq=False)
class Tool:
    """A tool as the gateway lists it."""

    source: "Source"
    offered: OfferedTool
    identity: Identity
    name: str
    address: str
    listed_name: str
    # The listed name if model APIs accept that, else one that they do.
    model_name: str
    definition: Json

    @property
    def tokens(self) -> int:
        """About what its definition costs in a model's context, at 4 bytes a token."""
        return len(encode(self.definition)) // 4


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


class Source(Protocol):
    @property
    def name(self) -> str:
        """Its entry's name, with any dot turned into an underscore."""

    @property
    def policy(self) -> Policy: ...

    @property
    def is_trusted(self) -> bool:
        """Whether its hints are believed, and its writes need no approval."""

    @property
    def is_pinned(self) -> bool:
        """Whether a tool of its that changes is blocked."""

    @property
    def capabilities(self) -> Json:
        """What it offers besides tools, as it last said, in the form of MCP's capabilities."""

    @property
    def instructions(self) -> str | None: ...

    @property
    def withheld(self) -> Mapping[str, str]:
        """The tools that it knows of but offers to nobody, each with the reason."""

    @property
    def idle_excludes(self) -> Sequence[str]:
        """The patterns of its entry's `exclude` that cover none of its tools."""

    def status(self) -> SourceStatus: ...

    async def perform(self, call: Call) -> Json:
        """Make one attempt, setting `call.may_have_run` once that is so, even if cancelled.

        Raises:
            RpcError: if that is the source's own answer.
            CallError: if there is no answer.
        """

    async def subscribe(self, uri: str, agent: str) -> None:
        """Have a resource's updates announced. Subscriptions are counted. Raises as `perform`."""

    def unsubscribe(self, uri: str, agent: str) -> None: ...

    async def hear_logs(self, level: str, agent: str) -> None:
        """Have log messages of this level announced from now on."""


class PlainSource:
    """The base of a source that has tools and nothing else, and is always up."""

    policy = Policy()
    is_trusted = True
    is_pinned = False
    instructions = None
    idle_excludes: Sequence[str] = ()

    def __init__(self, name: str) -> None:
        self.name = name
        self.capabilities: Json = {}
        self.withheld: Mapping[str, str] = {}

    def status(self) -> SourceStatus:
        return SourceStatus(name=self.name, state="running")

    async def subscribe(self, uri: str, agent: str) -> None:
        raise method_not_found("resources/subscribe")

    def unsubscribe(self, uri: str, agent: str) -> None:
        pass

    async def hear_logs(self, level: str, agent: str) -> None:
        pass
