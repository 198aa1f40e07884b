"""How a tool is called: its own wishes, its entry's policy and the rules, laid over each other."""

import math
from typing import Any, TypeVar

from attrs import evolve, fields, frozen, has

from .._addresses import source_name
from .._config.models import Bridge, Config, Entry, Policy, PolicyRule
from .._config.models.own_entries import ApiEntry
from .._protocol.codec import Json, as_object
from .definitions import OfferedTool
from .names import Identity

T = TypeVar("T")

_DEFAULT_TIMEOUT = 300

# The keys that are safeguards, each with the value that waives it.
WAIVERS = {
    "approval": "none",
    "idempotent": True,
    "retryable": True,
    "repeats": "allow",
    "exposure": "stateless",
    "validate": False,
}


@frozen(kw_only=True)
class Plan:
    """The policy in force for one tool. Times are seconds."""

    timeout: float
    # Whether `timeout` is the default, which progress restarts.
    has_usual_timeout: bool = False
    attempt_timeout: float = math.inf
    max_retries: int = 0
    backoff: float = 0
    is_idempotent: bool = False
    # A call to a tool that is not safe to repeat. With a key that its API knows, an attempt is.
    is_write: bool = False
    sends_key: bool = False
    checks_repeats: bool = True
    # With none, there is no breaker.
    breaker_failures: int | None = None
    breaker_cooldown: float = 0
    tool_limit: int | None = None
    source_limit: int | None = None
    needs_approval: bool = False
    is_async: bool = False
    exposure: str = "stateless"
    validates: bool = True


def plan_for(tool: OfferedTool, identity: Identity, entry: Entry, config: Config) -> Plan:
    source_limit = entry.policy.max_concurrency
    policy = _overlay(tool.policy, evolve(entry.policy, max_concurrency=None))
    for rule in () if tool.is_built_in else config.policies:
        if entry.name in rule.match or source_name(entry.name) in rule.match:
            # A limit on a source is for all its tools together.
            source_limit = rule.policy.max_concurrency or source_limit
            policy = _overlay(policy, evolve(_part_for(identity, rule), max_concurrency=None))
        elif identity.is_restricted_by(rule.match):
            policy = _overlay(policy, _part_for(identity, rule))

    is_async, is_trusted = policy.mode == "async", entry.trust == "full"
    usual_ms = None if is_async or tool.is_built_in else config.settings.default_timeout_ms
    attempt = (policy.timeout_ms or usual_ms or 0) / 1000
    whole = policy.timeout or max(_DEFAULT_TIMEOUT, attempt)
    hints = as_object(tool.definition.get("annotations"))
    is_read_only = hints.get("readOnlyHint") is True
    is_hinted_safe = is_trusted and (is_read_only or hints.get("idempotentHint") is True)
    is_doubtful = not is_trusted and not is_read_only
    is_idempotent = _or(policy.idempotent, is_hinted_safe)
    return Plan(
        timeout=config.settings.limits.task_timeout_ms / 1000 if is_async else whole,
        has_usual_timeout=not (is_async or policy.timeout),
        attempt_timeout=attempt or math.inf,
        max_retries=0 if policy.retryable is False else _or(policy.retry.max_retries, 2),
        backoff=_or(policy.retry.backoff_ms, 250) / 1000,
        is_idempotent=is_idempotent,
        is_write=not (is_idempotent or tool.is_built_in),
        sends_key=isinstance(entry, ApiEntry) and entry.idempotency_header is not None,
        checks_repeats=policy.repeats != "allow",
        breaker_failures=_or(policy.breaker.failures, 5),
        breaker_cooldown=_or(policy.breaker.cooldown_ms, 30_000) / 1000,
        tool_limit=policy.max_concurrency,
        source_limit=source_limit,
        needs_approval=is_doubtful if policy.approval is None else policy.approval == "required",
        is_async=is_async,
        exposure=policy.exposure or "stateless",
        # The bridge's tools have no checks but their schemas.
        validates=policy.validate is not False or isinstance(entry, Bridge),
    )


def relay_plan(entry: Entry, *, needs_approval: bool) -> Plan:
    """A request for resources or prompts gets its entry's timeout, and no other policy."""
    own = entry.policy.timeout
    return Plan(
        timeout=own or _DEFAULT_TIMEOUT, has_usual_timeout=not own, needs_approval=needs_approval
    )


def _part_for(identity: Identity, rule: PolicyRule) -> Policy:
    """Of a rule that may mean this tool, the safeguards always apply, and the waivers least."""
    if identity.is_granted_by(rule.match):
        return rule.policy
    values = {key: getattr(rule.policy, key) for key in WAIVERS}
    safeguards: Json = {key: None if it == WAIVERS[key] else it for key, it in values.items()}
    return evolve(rule.policy if identity.is_named_by(rule.match) else Policy(), **safeguards)


def _overlay(base: Any, later: Any) -> Any:
    if later is None or not has(type(later)):
        return base if later is None else later
    merged = {
        f.name: _overlay(getattr(base, f.name), getattr(later, f.name)) for f in fields(type(later))
    }
    return type(later)(**merged)


def _or(value: T | None, default: T) -> T:
    return default if value is None else value
