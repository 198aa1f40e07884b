"""Finding the patterns of a configuration that cover nothing, and so are probably mistyped."""

from collections.abc import Callable, Iterator, Sequence

from .._addresses import source_name
from .._config.live import LiveConfig
from .._config.models import OWNER, Policy
from .catalog import Catalog
from .names import Identity, without_source
from .patterns import IdlePattern
from .policies import WAIVERS

Reach = Callable[[Identity, Sequence[str]], bool]


def idle_patterns(live: LiveConfig, catalog: Catalog) -> Iterator[IdlePattern]:
    """Yield them, but for those that name a source which has not listed its tools yet."""
    config, members = live.config, live.roster.members
    named = [*catalog.sources, *catalog.registry.providers, *config.refused, *config.disabled]
    # Servers that have no instance in this catalog may have any tool.
    named += [entry.name for entry in config.servers if source_name(entry.name) not in named]
    named += [name for project in config.projects.values() for name in project.of_project]
    absent = {name for name in named if not catalog.has_listed(source_name(name))}
    absent |= {name for project in config.projects.values() for name in project.of_project}
    local = {name for name, source in catalog.sources.items() if source.is_local}
    known = [tool.identity for tool in catalog.tools()]
    known += [catalog.identity(name) for name in named]
    for name, source in catalog.sources.items():
        known += [catalog.identity(name, tool) for tool in source.offer.withheld]

    def idle(place: str, patterns: Sequence[str], reach: Reach) -> Iterator[IdlePattern]:
        for pattern in patterns:
            mentioned = {it for it in named if _mentions(pattern, catalog.identity(it).entry)}
            if not mentioned & absent and not any(reach(it, [pattern]) for it in known):
                # A bare name may be that of a tool which an absent source has yet to list.
                is_certain = bool(mentioned) or not absent
                yield IdlePattern(place, pattern, is_certain and reach is Identity.is_restricted_by)

    for rule in config.policies:
        reach = Identity.is_restricted_by if rule.arguments or rule.rate else _reach_of(rule.policy)
        yield from idle("policies", rule.match, reach)
        for name in rule.agents:
            if name not in (OWNER.name, *config.agent_names, *config.roles, *members):
                may_yet_come = config.auth is not None and "@" in name
                is_a_gap = reach is Identity.is_restricted_by and not may_yet_come
                yield IdlePattern("policies", name, is_a_gap, "agent or role")
    rights = {f"agents.{name}": it for name, it in config.agents.items()}
    for place, agent in (
        rights | {f"roles.{k}": v.rights for k, v in config.roles.items()}
    ).items():
        approves = () if isinstance(agent.can_approve, bool) else agent.can_approve
        yield from idle(f"{place}.allow", agent.allow or (), Identity.is_granted_by)
        yield from idle(f"{place}.can_approve", approves, Identity.is_granted_by)
        yield from idle(f"{place}.deny", agent.deny, Identity.is_restricted_by)
        yield from idle(f"{place}.ask", agent.ask, Identity.is_restricted_by)
    for name, source in catalog.sources.items():
        for pattern in source.offer.idle_excludes:
            # Entries that share a plugin's file exclude each other's names without being told to.
            if source_name(pattern) not in local:
                yield IdlePattern(f"{name}: exclude", pattern, is_a_gap=True)
        yield from source.idle_overrides()


def _mentions(pattern: str, source: str) -> bool:
    return len(without_source(source, [pattern])) > 1


def _reach_of(policy: Policy) -> Reach:
    values = {key: getattr(policy, key) for key in WAIVERS}
    if any(value not in (None, WAIVERS[key]) for key, value in values.items()):
        return Identity.is_restricted_by
    has_a_waiver = any(value is not None for value in values.values())
    return Identity.is_granted_by if has_a_waiver else Identity.is_named_by
