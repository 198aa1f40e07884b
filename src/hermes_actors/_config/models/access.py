"""Who may call, and how calls are made."""

from typing import Annotated, Literal

from attrs import field, frozen

from .numbers import Bounds, Count, NotNegative, Positive

Exposure = Literal["stateless", "host-owned", "loop-bound"]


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


@frozen(kw_only=True)
class PolicyRule:
    """An entry of `policies`. In the file, the policy's keys stand beside `match`."""

    match: tuple[str, ...]
    policy: Policy


@frozen(kw_only=True)
class Agent:
    name: str
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    # Its calls to these tools wait for approval.
    ask: tuple[str, ...] = ()
    can_approve: bool = False
    can_provide: bool = False
    # A harness has its own terminal and files, so it gets only stateless tools.
    profile: Literal["harness"] | None = None
    discovery: Literal["list", "search"] = "list"
    # For a host that puts a prefix of its own before each tool's name.
    max_name_length: Annotated[int, Bounds(least=32)] | None = None


OWNER = Agent(name="owner", can_approve=True)
