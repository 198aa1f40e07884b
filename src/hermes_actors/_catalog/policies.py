"""How a tool is called: its own wishes, its entry's policy and the rules, laid over each other."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

from attrs import evolve, field, fields, frozen, has

from .._addresses import source_name
from .._config.models import Agent, Bridge, Config, Entry, Policy, PolicyRule
from .._config.models.own_entries import ApiEntry
from .._protocol.codec import Json
from .._store.tables.pins import hash_of
from .._store.tables.rates import Quota
from .conditions import Check, check_for
from .definitions import OfferedTool
from .names import Identity
from .overrides import trusted_hints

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
    # The tool is not safe to repeat. With `sends_key` its API spots a repeat, so a retry is safe.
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
    checks: tuple[tuple[PolicyRule, Check], ...] = ()
    quotas: tuple[Quota, ...] = ()
    # Why a rule on its arguments holds this one call, if one does. No standing grant covers that.
    breach: str | None = None
    # The call path keeps here the steps that it has chosen for calls with this plan.
    route: dict[object, Any] = field(factory=dict, init=False, eq=False, repr=False)


def plan_for(
    tool: OfferedTool, identity: Identity, entry: Entry, config: Config, agent: Agent | None = None
) -> Plan:
    """With no `agent`, the plan has only the rules that apply to all agents."""
    source_limit = entry.policy.max_concurrency
    policy = _overlay(tool.policy, evolve(entry.policy, max_concurrency=None))
    rules = []
    is_exempt = tool.is_built_in or identity.is_login
    for rule in () if is_exempt else _rules_for(agent, config):
        if entry.name in rule.match or source_name(entry.name) in rule.match:
            rules.append(rule)
            # A limit on a source is for all its tools together.
            source_limit = rule.policy.max_concurrency or source_limit
            policy = _overlay(policy, evolve(_part_for(identity, rule), max_concurrency=None))
        elif identity.is_restricted_by(rule.match):
            rules.append(rule)
            policy = _overlay(policy, _part_for(identity, rule))

    is_async, is_trusted = policy.mode == "async", entry.trust == "full"
    usual_ms = None if is_async or tool.is_built_in else config.settings.default_timeout_ms
    attempt = (policy.timeout_ms or usual_ms or 0) / 1000
    whole = policy.timeout or max(_DEFAULT_TIMEOUT, attempt)
    hints = trusted_hints(tool.definition, entry.overrides.get(identity.name))
    is_read_only = hints.get("readOnlyHint") is True
    is_hinted_safe = is_trusted and (is_read_only or hints.get("idempotentHint") is True)
    is_doubtful = not is_trusted and not is_read_only
    is_idempotent = _or(policy.idempotent, is_hinted_safe)
    needs_approval = is_doubtful if policy.approval is None else policy.approval == "required"
    is_asked = bool(agent and agent.ask and identity.is_restricted_by(agent.ask))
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
        needs_approval=(needs_approval or is_asked) and not identity.is_login,
        is_async=is_async,
        exposure=policy.exposure or "stateless",
        # The bridge's tools have no checks but their schemas.
        validates=policy.validate is not False or isinstance(entry, Bridge),
        checks=tuple((it, check_for(*each)) for it in rules for each in it.arguments.items()),
        quotas=tuple(_quotas(agent, rules)) if agent and not is_exempt else (),
    )


def relay_plan(entry: Entry, reader: Plan | None) -> Plan:
    """A request for resources or prompts gets its entry's timeout.

    One that does what the tool `reader` does is also held, ruled on and counted as that would be.
    """
    own = entry.policy.timeout
    return Plan(
        timeout=own or _DEFAULT_TIMEOUT,
        has_usual_timeout=not own,
        needs_approval=reader.needs_approval if reader else False,
        checks=reader.checks if reader else (),
        quotas=reader.quotas if reader else (),
    )


def _rules_for(agent: Agent | None, config: Config) -> Iterator[PolicyRule]:
    """A person's name comes from their token, so it can bring them safeguards but no waiver."""
    sure = () if agent is None else agent.roles if agent.person else (agent.name, *agent.roles)
    names = (agent.name, agent.name.rpartition("#")[0], agent.claimed_name) if agent else ()
    likely = set(map(str.casefold, names))
    for rule in config.policies:
        if not rule.agents or any(name in rule.agents for name in sure):
            yield rule
        elif any(name.casefold() in likely for name in rule.agents):
            yield evolve(rule, policy=_safeguards_of(rule.policy, Policy()))


def _quotas(agent: Agent, rules: list[PolicyRule]) -> Iterator[Quota]:
    """A count outlasts a reload for as long as its rule covers the same tools."""
    for rate in agent.rate:
        yield Quota(hash_of([agent.name, rate.seconds]), rate, "this agent")
    for rule in rules:
        for rate in rule.rate:
            key = hash_of([agent.name, rate.seconds, sorted(rule.match)])
            yield Quota(key, rate, f"the rule {rule.name}")


def _part_for(identity: Identity, rule: PolicyRule) -> Policy:
    """A rule's safeguards apply if it may mean this tool, its waivers only if it surely does."""
    if identity.is_granted_by(rule.match):
        return rule.policy
    return _safeguards_of(
        rule.policy, rule.policy if identity.is_named_by(rule.match) else Policy()
    )


def _safeguards_of(policy: Policy, rest: Policy) -> Policy:
    values = {key: getattr(policy, key) for key in WAIVERS}
    safeguards: Json = {key: None if it == WAIVERS[key] else it for key, it in values.items()}
    return evolve(rest, **safeguards)


def _overlay(base: Any, later: Any) -> Any:
    if later is None or not has(type(later)):
        return base if later is None else later
    merged = {
        f.name: _overlay(getattr(base, f.name), getattr(later, f.name)) for f in fields(type(later))
    }
    return type(later)(**merged)


def _or(value: T | None, default: T) -> T:
    return default if value is None else value
