"""`agents` and `roles`. A mistake here is fatal: a right that is misread lets calls through.

A token that is gone is no mistake, since deleting it is how it is revoked. Its agent is *locked
out*: left out of the configuration, so that there is no way at all to act as it.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from attrs import evolve

from ..._errors import ConfigError
from ..hosts.sections import named_entries
from ..models import Agent, Role
from ..reader import Reader, check_name, keys_of
from ..syntax.document import Node
from ..syntax.spelling import sort_keys
from ..variables import PLACEHOLDER, literal
from .context import warn_of_missing_extra
from .rules import read_rates
from .stdio import read_environment, switch_or_names

MIN_TOKEN_LENGTH = 16
ROLE_KEYS = (
    "groups",
    *(it for it in keys_of(Agent) if it not in ("token", "anonymous", "can_provide")),
)


def read_agents(section: Node, reader: Reader) -> tuple[dict[str, Agent], dict[str, str]]:
    """Return the agents, and the reason for each that is locked out."""
    agents: dict[str, Agent] = {}
    locked_out: dict[str, str] = {}
    for name, table in named_entries(section):
        if name in agents or name in locked_out:
            raise table.error("duplicate agent; keep one of the two")
        entry = reader.known_keys(table, keys_of(Agent))
        if "token" in entry and (why := why_gone(entry["token"], reader)):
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


def read_roles(section: Node, reader: Reader, agents: Collection[str]) -> dict[str, Role]:
    roles: dict[str, Role] = {}
    for name, table in named_entries(section):
        if name in roles or name in agents:
            raise table.error("has the name of an agent, or of another role; rename one")
        entry = reader.known_keys(table, ROLE_KEYS)
        given = entry.pop("groups", None)
        # A group's name may have spaces and commas, as one from LDAP does.
        items = [] if given is None or given.is_null else given.items()
        roles[name] = Role(tuple(map(reader.word, items)), _agent(name, table, entry, reader))
    return roles


def read_credentials(section: Node, reader: Reader) -> Iterator[Agent]:
    """Yield each agent with only its way in, whatever else is wrong with the file."""
    for name, table in named_entries(section):
        with suppress(ConfigError):
            entry, _ = sort_keys(table, ("token", "anonymous"))
            yield reader.build(Agent, entry | {"name": table.holding(literal(name))})


def why_gone(token: Node, reader: Reader) -> str | None:
    if not re.search(PLACEHOLDER, token.text()):
        return None
    try:
        return None if reader.word(token) else token.say("is empty")
    except ConfigError as error:
        return str(error)


def _own_values(table: Node, reader: Reader) -> dict[str, str]:
    """Read an agent's `env`. A variable that is not set blocks only the servers that need it."""
    given = table.entries()
    for name, node in list(given.items()):
        if why := why_gone(node, reader):
            reader.warnings.append(
                f"{why}. Without it, the agent cannot use a server that needs it"
            )
            del given[name]
    values = {name: it for name, it in read_environment(given, reader).items() if it}
    for name, value in values.items():
        reader.secrets.add_named(name, value)
        reader.secrets.suspect(value)
    return values


def _agent(name: str, table: Node, entry: dict[str, Node], reader: Reader) -> Agent:
    check_name(name, table)
    if name.casefold() == "owner":
        raise table.error("is the name of the built-in owner; give this agent another name")
    if "allow" in entry and entry["allow"].is_null:
        raise entry["allow"].error("has no value; write [] for no tool, or remove it for all")
    plain = {key: it for key, it in entry.items() if key not in ("can_approve", "rate", "env")}
    agent = evolve(
        reader.build(Agent, plain | {"name": table.holding(literal(name))}),
        can_approve=switch_or_names(entry.get("can_approve"), reader),
        rate=read_rates(entry.get("rate"), reader),
        env=_own_values(entry["env"], reader) if "env" in entry else {},
    )
    if agent.scripts:
        warn_of_missing_extra("scripts", entry["scripts"], reader)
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
