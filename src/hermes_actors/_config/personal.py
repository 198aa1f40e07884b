"""An entry as one agent has it, with that agent's own values and nobody else's."""

import re
from collections.abc import Collection, Mapping

from attrs import evolve

from .._errors import ConfigError
from .entries.remote import HEADER_VALUE
from .models import OWNER, Agent, Server

_AGENTS_OWN = re.compile(r"\$\{agent:(\w+)\}")


def for_agent(server: Server, agent: Agent) -> Server:
    """No two agents get equal entries, so they never share an instance, a list or a login.

    Raises:
        ConfigError: if the agent lacks a value.
    """
    if not server.is_personal:
        return server
    names = server.agent_variables
    return evolve(
        server,
        args=tuple(_filled(it, names, agent) for it in server.args),
        env={key: _filled(it, names, agent) for key, it in server.env.items()},
        url=server.url and _filled(server.url, names, agent),
        headers=headers_for(server.headers, names, agent),
        agent=agent.name,
        holder=None if agent is OWNER else agent.holder,
    )


def headers_for(headers: Mapping[str, str], names: Collection[str], agent: Agent) -> dict[str, str]:
    """Fill in the agent's own values. Raises `ConfigError` if one is missing or does not fit."""
    filled = {key: _filled(it, names, agent).strip() for key, it in headers.items()}
    for key, value in filled.items():
        if not HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"its header {key} cannot hold the value of the agent {agent.name}")
    return filled


def common_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with no `${agent:NAME}`, for a request that is no agent's."""
    return {key: it for key, it in headers.items() if not _AGENTS_OWN.search(it)}


def _filled(text: str, names: Collection[str], agent: Agent) -> str:
    def fill(found: re.Match[str]) -> str:
        if (name := found[1]) in names and name not in agent.env:
            who = "the owner" if agent is OWNER else f"the agent {agent.name}"
            raise ConfigError(f"it needs each agent's own {name}, and {who} has none in `env`")
        return agent.env[name] if name in names else found[0]

    return _AGENTS_OWN.sub(fill, text)
