"""What a source offers, and a tool as the gateway lists it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from attrs import field, frozen

from .._config.models import Agent, Config, Entry, Override
from .._protocol import apps
from .._protocol.codec import Json, encode
from .._protocol.tokens import tokens_of
from .definitions import OfferedTool
from .names import Identity
from .policies import Plan, plan_for

EXPOSURE_REASONS = {
    "host-owned": "host-owned: a harness has its own, with its own approvals",
    "loop-bound": "loop-bound: it needs a live agent loop",
}


@frozen
class Offer:
    """All that a source lists."""

    tools: Sequence[OfferedTool] = ()
    # What it has besides tools, in the form of MCP's capabilities.
    capabilities: Json = field(factory=dict)
    instructions: str | None = None
    # MCP's `serverInfo`, for a client that sees the source as itself.
    info: Json = field(factory=dict)
    # Whether its server has answered in the legacy era.
    is_legacy: bool = False
    # The tools that it knows of but offers to nobody, each with the reason.
    withheld: Mapping[str, str] = field(factory=dict)
    # The patterns of its entry's `exclude` that cover none of its tools.
    idle_excludes: Sequence[str] = ()


@frozen(eq=False)
class Tool:
    """A tool as it is listed under one configuration.

    The catalog makes new ones after each change. So while a call's tool is still the catalog's,
    nothing has changed that could bear on the call's rights, pins or policy.
    """

    source: str
    # The source's name in the store, which for a project's server tells the project too.
    scope: str
    entry: Entry
    config: Config
    offered: OfferedTool
    identity: Identity
    name: str
    address: str
    listed_name: str
    # The listed name if model APIs accept that, else one that they do.
    model_name: str
    definition: Json
    # Its App's page, as its server names that.
    page: str | None = None
    override: Override | None = None
    _plans: dict[str, tuple[Agent, Plan]] = field(factory=dict, init=False, repr=False)

    @property
    def key(self) -> str:
        """Its address in the store, by which pins, approvals and grants go."""
        return f"{self.scope}.{self.name}"

    @property
    def shown_name(self) -> str:
        """Its name within its source, as a model knows it."""
        return self.identity.alias or self.name

    @property
    def shown_address(self) -> str:
        return f"{self.source}.{self.shown_name}"

    @cached_property
    def plan(self) -> Plan:
        return plan_for(self.offered, self.identity, self.entry, self.config)

    def plan_of(self, agent: Agent) -> Plan:
        known = self._plans.get(agent.name)
        if known is None or known[0] is not agent:
            plan = plan_for(self.offered, self.identity, self.entry, self.config, agent)
            self._plans[agent.name] = known = agent, plan
        return known[1]

    @property
    def is_for_models(self) -> bool:
        return apps.is_for(self.definition, "model")

    @property
    def tokens(self) -> int:
        """About what its definition costs in a model's context."""
        return tokens_of(len(encode(self.definition)))
