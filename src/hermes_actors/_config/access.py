"""`agents` and `policies`. Any doubt here is fatal: a rule that is skipped lets calls through."""

import re

from .document import Node
from .models import Agent, Policy, PolicyRule
from .sections import named_entries
from .structuring import Reader, check_name, keys_of, missing
from .variables import literal


def read_policies(section: Node, reader: Reader) -> tuple[PolicyRule, ...]:
    return tuple(_rule(item, reader) for item in section.items() if item.data != {})


def read_agents(section: Node, reader: Reader) -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    for name, table in named_entries(section):
        agent = _agent(name, table, reader)
        for other in agents.values():
            if other.name == name:
                raise table.error("duplicate agent; keep one of the two")
            if agent.token is not None and agent.token == other.token:
                raise table.error(f"has the same token as `{other.name}`; give each its own")
            if agent.anonymous and other.anonymous:
                raise table.error(f"`{other.name}` is anonymous too; only one agent can be")
        agents[name] = agent
    return agents


def _rule(table: Node, reader: Reader) -> PolicyRule:
    entry = reader.known_keys(table, ("match", *keys_of(Policy)))
    if "match" not in entry:
        raise missing(table, "match")
    for node in entry.values():
        if node.is_null:
            raise node.error("has no value; give one or remove the key")
    if not (patterns := reader.words(entry["match"])):
        raise entry["match"].error('is empty; give a pattern, or "*" for every tool')
    return PolicyRule(match=patterns, policy=reader.build(Policy, entry))


def _agent(name: str, table: Node, reader: Reader) -> Agent:
    check_name(name, table)
    if name.casefold() == "owner":
        raise table.error("is the name of the built-in owner; give this agent another name")
    entry = reader.known_keys(table, keys_of(Agent))
    if "allow" in entry and entry["allow"].is_null:
        raise entry["allow"].error("has no value; write [] for no tool, or remove it for all")
    agent = reader.build(Agent, entry | {"name": table.holding(literal(name))})
    reader.secrets.add(agent.token)
    if "token" in entry:
        if not agent.token:
            raise entry["token"].error("is empty; give a token or remove the key")
        if not re.fullmatch(r"[!-~]+", agent.token):
            raise entry["token"].error("must be printable ASCII with no spaces, and no `Bearer`")
        if re.fullmatch(r"\$[A-Za-z_]\w*", entry["token"].text()):
            raise entry["token"].error("looks like a variable; write it as ${NAME}")
        if agent.anonymous:
            raise entry["token"].error("an anonymous agent has no token; remove one of the two")
    return agent
