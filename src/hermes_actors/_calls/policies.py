"""The policy in force for each tool, and the state that goes with it."""

import math
from typing import Any, TypeVar

import trio
from attrs import evolve, fields, frozen, has

from .._catalog.catalog import Catalog, ListChanged, Notice
from .._catalog.source import Tool
from .._config.live import LiveConfig
from .._config.models import Config, Policy, PolicyRule
from .._protocol.codec import Json, as_object
from .breaker import Breaker
from .queues import FairQueue
from .retries import RetryRule

T = TypeVar("T")

DEFAULT_TIMEOUT = 300

Queue = FairQueue[trio.Event]

# The keys that are safeguards, each with the value that waives it.
WAIVERS = {"approval": "none", "idempotent": True, "retryable": True, "exposure": "stateless"}


@frozen(kw_only=True)
class Plan:
    """How one tool is called. Times are seconds."""

    attempt_timeout: float
    timeout: float
    retry: RetryRule
    breaker_failures: int
    breaker_cooldown: float
    tool_limit: int | None
    source_limit: int | None
    needs_approval: bool
    is_async: bool
    exposure: str


def plan_for(tool: Tool, config: Config) -> Plan:
    source = tool.source
    source_limit, policy = (
        source.policy.max_concurrency,
        _overlay(tool.offered.policy, evolve(source.policy, max_concurrency=None)),
    )
    for rule in () if tool.offered.is_built_in else config.policies:
        if source.name in rule.match or tool.identity.entry in rule.match:
            # A limit on a source is for all its tools together.
            source_limit = rule.policy.max_concurrency or source_limit
            policy = _overlay(policy, evolve(_part_for(tool, rule), max_concurrency=None))
        elif tool.identity.is_restricted_by(rule.match):
            policy = _overlay(policy, _part_for(tool, rule))

    is_async = policy.mode == "async"
    usual_ms = None if is_async or tool.offered.is_built_in else config.settings.default_timeout_ms
    attempt = (policy.timeout_ms or usual_ms or 0) / 1000
    whole = policy.timeout or max(DEFAULT_TIMEOUT, attempt)
    hints = as_object(tool.definition.get("annotations"))
    is_read_only = hints.get("readOnlyHint") is True
    is_hinted_safe = source.is_trusted and (is_read_only or hints.get("idempotentHint") is True)
    is_doubtful = not source.is_trusted and not is_read_only
    return Plan(
        attempt_timeout=attempt or math.inf,
        timeout=config.settings.limits.task_timeout_ms / 1000 if is_async else whole,
        retry=RetryRule(
            max_retries=0 if policy.retryable is False else _or(policy.retry.max_retries, 2),
            backoff=_or(policy.retry.backoff_ms, 250) / 1000,
            idempotent=_or(policy.idempotent, is_hinted_safe),
        ),
        breaker_failures=_or(policy.breaker.failures, 5),
        breaker_cooldown=_or(policy.breaker.cooldown_ms, 30_000) / 1000,
        tool_limit=policy.max_concurrency,
        source_limit=source_limit,
        needs_approval=is_doubtful if policy.approval is None else policy.approval == "required",
        is_async=is_async,
        exposure=policy.exposure or "stateless",
    )


def _part_for(tool: Tool, rule: PolicyRule) -> Policy:
    """Of a rule that may mean this tool, the safeguards always apply, and the waivers least."""
    identity = tool.identity
    if identity.is_granted_by(rule.match):
        return rule.policy
    values = {key: getattr(rule.policy, key) for key in WAIVERS}
    safeguards: Json = {key: None if it == WAIVERS[key] else it for key, it in values.items()}
    return evolve(rule.policy if identity.is_named_by(rule.match) else Policy(), **safeguards)


class Policies:
    """Breakers and queues go by address, so they outlive a new list of tools and a reload."""

    def __init__(self, live: LiveConfig, catalog: Catalog) -> None:
        self.breakers: dict[str, Breaker] = {}
        self.queues: dict[str, Queue] = {}
        self._live = live
        self._catalog = catalog
        self._plans: dict[Tool, Plan] = {}
        catalog.exposure_of = lambda tool: self.plan(tool).exposure

    def plan(self, tool: Tool) -> Plan:
        if tool not in self._plans:
            self._plans[tool] = plan_for(tool, self._live.config)
        return self._plans[tool]

    def breaker(self, tool: Tool, plan: Plan) -> Breaker:
        breaker = self.breakers.get(tool.address)
        if breaker is None:
            breaker = self.breakers[tool.address] = Breaker(0, 0)
        breaker.threshold, breaker.cooldown = plan.breaker_failures, plan.breaker_cooldown
        return breaker

    def queues_of(self, tool: Tool, plan: Plan) -> list[tuple[str, Queue]]:
        """The tool's first, so that a call waiting for it holds no place of its source's."""
        limits = (tool.address, plan.tool_limit), (tool.source.name, plan.source_limit)
        return [
            (name, self.queues.setdefault(name, Queue(limit))) for name, limit in limits if limit
        ]

    def on_news(self, news: ListChanged | Notice) -> None:
        if isinstance(news, ListChanged) and news.kind == "tools":
            self.refresh()

    def refresh(self) -> None:
        """Take up a change in the tools or in the configuration."""
        self._plans.clear()
        if not self.breakers and not self.queues:
            return
        find = self._catalog.find
        self.breakers = {address: each for address, each in self.breakers.items() if find(address)}
        limits: dict[str, int | None] = {}
        queueing = {name.partition(".")[0] for name in self.queues}
        for tool in (each for each in self._catalog.tools() if each.source.name in queueing):
            plan = self.plan(tool)
            limits |= {tool.address: plan.tool_limit, tool.source.name: plan.source_limit}
        for name, queue in list(self.queues.items()):
            queue.limit = limits.get(name) or math.inf
            for ticket in queue.admit():
                ticket.set()
            if queue.limit == math.inf:
                del self.queues[name]


def _overlay(base: Any, later: Any) -> Any:
    if later is None or not has(type(later)):
        return base if later is None else later
    merged = {
        f.name: _overlay(getattr(base, f.name), getattr(later, f.name)) for f in fields(type(later))
    }
    return type(later)(**merged)


def _or(value: T | None, default: T) -> T:
    return default if value is None else value
