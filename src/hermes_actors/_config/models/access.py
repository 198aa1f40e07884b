"""Who may call, and how calls are made."""

from collections.abc import Mapping
from typing import Annotated, Literal

from attrs import field, frozen

from .numbers import Bounds, Count, NotNegative, Positive

Exposure = Literal["stateless", "host-owned", "loop-bound"]

# Marks a field that the file has no key for.
NO_KEY = {"is_key": False}


@frozen(kw_only=True)
class Retry:
    max_retries: Annotated[int, Bounds(least=0)] | None = None
    backoff_ms: NotNegative | None = None


@frozen(kw_only=True)
class Breaker:
    failures: Count | None = None
    cooldown_ms: NotNegative | None = None


@frozen(kw_only=True)
class Policy:
    """How calls are made. `None` leaves a key to an earlier entry, or to its default."""

    validate: bool | None = None
    timeout: Positive | None = None
    timeout_ms: Positive | None = None
    retry: Retry = Retry()
    idempotent: bool | None = None
    retryable: bool | None = None
    repeats: Literal["check", "allow"] | None = None
    breaker: Breaker = Breaker()
    max_concurrency: Count | None = None
    approval: Literal["required", "none"] | None = None
    mode: Literal["sync", "async"] | None = None
    exposure: Exposure | None = None


@frozen
class Rate:
    """At most `count` calls in any span of `seconds`."""

    count: int
    seconds: float
    as_typed: str = field(eq=False)


@frozen(kw_only=True)
class Condition:
    """What an argument must be. All that is given must hold."""

    under: tuple[str, ...] = ()
    domain: tuple[str, ...] = ()
    # These two are JSON, in which `true` is not equal to 1.
    one_of: str | None = None
    schema: str | None = None
    matches: str | None = None
    min: float | None = None
    max: float | None = None
    # The file's `not`.
    opposite: "Condition | None" = None
    optional: bool = False

    @property
    def anchored_pattern(self) -> str:
        """`matches` must match a whole value, and not just a part of it."""
        return f"^(?:{self.matches})$"


@frozen(kw_only=True)
class PolicyRule:
    """An entry of `policies`. In the file, the policy's keys stand beside `match`."""

    match: tuple[str, ...]
    policy: Policy
    name: str = ""
    # The agents or roles that it applies to. With none, it applies to all.
    agents: tuple[str, ...] = ()
    arguments: Mapping[str, Condition] = field(factory=dict)
    otherwise: Literal["deny", "approval"] = "deny"
    rate: tuple[Rate, ...] = ()


@frozen(kw_only=True)
class Agent:
    name: str
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    # Its calls to these tools wait for approval.
    ask: tuple[str, ...] = ()
    # Whether it may decide on held calls: on all, or on those that these patterns cover.
    can_approve: bool | tuple[str, ...] = False
    can_provide: bool = False
    # A harness has its own terminal and files, so it gets only stateless tools.
    profile: Literal["harness"] | None = None
    discovery: Literal["list", "search"] = "list"
    # A larger result is kept under a handle, and only its start is shown.
    max_result_tokens: Annotated[int, Bounds(least=100)] | None = None
    scripts: bool = False
    # For a host that puts a prefix of its own before each tool's name.
    max_name_length: Annotated[int, Bounds(least=32)] | None = None
    rate: tuple[Rate, ...] = ()
    # What `${agent:NAME}` stands for in its own instances.
    env: Mapping[str, str] = field(factory=dict, repr=False, hash=False)
    # The roles that give it its rights, if it has no entry in the file.
    roles: tuple[str, ...] = field(default=(), metadata=NO_KEY)
    # The issuer and the subject of a person who has signed in.
    person: tuple[str, str] | None = field(default=None, repr=False, metadata=NO_KEY)
    # A person's groups, and the name that they claim, by the token in hand.
    groups: frozenset[str] | None = field(default=None, repr=False, metadata=NO_KEY)
    claimed_name: str = field(default="", repr=False, metadata=NO_KEY)

    @property
    def holder(self) -> str:
        """The key of its logins. A person's is never a name, since an agent could get that name."""
        return ascii(self.person or self.name)


@frozen
class Role:
    """Rights for the people in any of `groups`, and for the agents that are added with it."""

    groups: tuple[str, ...]
    rights: Agent


OWNER = Agent(name="owner", can_approve=True)
