"""`agents` and `policies`. A mistake here is fatal: a rule that is skipped lets calls through.

A token that is gone is no mistake, since deleting it is how it is revoked. Its agent is *locked
out*: left out of the configuration, so that there is no way at all to act as it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from ..._errors import ConfigError
from ..hosts.sections import named_entries
from ..models import Agent, Policy, PolicyRule
from ..reader import Reader, check_name, keys_of, missing
from ..syntax.document import Node
from ..syntax.spelling import sort_keys
from ..variables import PLACEHOLDER, literal

MIN_TOKEN_LENGTH = 16


def read_policies(section: Node, reader: Reader) -> tuple[PolicyRule, ...]:
    return tuple(_rule(item, reader) for item in section.items() if item.data != {})


def read_agents(section: Node, reader: Reader) -> tuple[dict[str, Agent], dict[str, str]]:
    """Return the agents, and the reason for each that is locked out."""
    agents: dict[str, Agent] = {}
    locked_out: dict[str, str] = {}
    for name, table in named_entries(section):
        if name in agents or name in locked_out:
            raise table.error("duplicate agent; keep one of the two")
        entry = reader.known_keys(table, keys_of(Agent))
        if "token" in entry and (why := _why_gone(entry["token"], reader)):
            _agent(name, table, {key: entry[key] for key in entry if key != "token"}, reader)
            locked_out[name] = f"{why}. Without its token, the agent has no access"
            reader.warnings.append(locked_out[name])
            continue
        agent = _agent(name, table, entry, reader)
        for other in agents.values():
            if agent.token is not None and agent.token == other.token:
                raise table.error(f"has the same token as `{other.name}`; give each its own")
            if agent.anonymous and other.anonymous:
                raise table.error(f"`{other.name}` is anonymous too; only one agent can be")
        agents[name] = agent
    return agents, locked_out


def read_credentials(section: Node, reader: Reader) -> Iterator[Agent]:
    """Yield each agent with only its way in, whatever else is wrong with the file."""
    for name, table in named_entries(section):
        with suppress(ConfigError):
            entry, _ = sort_keys(table, ("token", "anonymous"))
            yield reader.build(Agent, entry | {"name": table.holding(literal(name))})


def _why_gone(token: Node, reader: Reader) -> str | None:
    if not re.search(PLACEHOLDER, token.text()):
        return None
    try:
        return None if reader.word(token) else token.say("is empty")
    except ConfigError as error:
        return str(error)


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


def _agent(name: str, table: Node, entry: dict[str, Node], reader: Reader) -> Agent:
    check_name(name, table)
    if name.casefold() == "owner":
        raise table.error("is the name of the built-in owner; give this agent another name")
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
        if len(agent.token) < MIN_TOKEN_LENGTH:
            reader.warn(
                entry["token"],
                f"has under {MIN_TOKEN_LENGTH} characters, so it could be guessed, and is refused "
                "off loopback. Make one with `openssl rand -hex 32`",
            )
    return agent
