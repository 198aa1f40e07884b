"""One entry in a host's file, in place of all its servers.

Behind it the tools have other names, so the host's rules on them would lapse. The entry therefore
acts as an agent of ours, which has only that host's servers and as many of its rules as we can say.
"""

import os
import sys
from collections.abc import Iterator
from glob import escape
from pathlib import Path

from attrs import frozen

from ..._addresses import source_name
from ..._config.hosts.host import Host, Link, Rule
from ..._config.hosts.programs import HOSTS
from ..._config.syntax.document import Node, Null
from ..._config.syntax.editing import edit
from ..._config.variables import literal
from ..._errors import ConfigError
from ..._home import find_home
from .editing import Change, Typed
from .merging import Plan
from .survey import Found, Survey

# Model APIs take 64 characters. The longest prefix of any host is `mcp__gateway__`.
MAX_NAME_LENGTH = 64 - len("mcp__gateway__")


@frozen
class MergedEntry:
    """What to put in a host's file, and the rules that would lapse with it."""

    host: Host
    text: str
    lapsing: list[str]


def own_link(config: Path, *words: str) -> Link:
    """An editor that is started from a menu has neither our PATH nor our other variables."""
    script, home = Path(sys.executable).with_name("hermes-actors"), find_home()
    # Without -P, a folder of the project's could stand in for one of our modules.
    argv = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "hermes_actors"]
    argv += ["connect", *words, *(["--config", str(config)] * (config != home / "config.yaml"))]
    return Link(argv, {} if home == find_home({}) else {"HERMES_ACTORS_HOME": os.fspath(home)})


def plan_agents(plan: Plan) -> Iterator[MergedEntry]:
    """Give each host whose servers were taken its agent, or add to the one that it has."""
    for host in HOSTS:
        found = [it for it in plan.found if it.listed.host is host and it.source]
        if not found:
            continue
        try:
            lists, lapsing = _rights(host, found, plan)
        except ConfigError as error:
            plan.has_problems = True
            plan.rows.append(("", host.title, None, f"it gets no agent: {error}"))
            continue
        if _plan_agent(host, lists, plan):
            yield MergedEntry(host, _snippet(host, found, plan), lapsing)
        else:
            outcome = f"it gets no agent: `{host.name}` is in a list, or is someone else's"
            plan.rows.append(("", host.title, None, outcome))


def _rights(host: Host, found: list[Found], plan: Plan) -> tuple[dict[str, list[str]], list[str]]:
    def pattern(it: Found) -> str:
        return literal(escape(source_name(it.source or "")))

    lists = {"allow": list(map(pattern, found)), "deny": [], "ask": []}
    lapsing = []
    for project in dict.fromkeys([Path.cwd(), *filter(None, (it.listed.project for it in found))]):
        seen = [it for it in found if it.listed.reaches(project)]
        for rule in host.rules([it.listed for it in seen], project, plan.files):
            if not isinstance(rule, Rule):
                lapsing.append(rule)
            elif rule.server == "*":
                lists[rule.effect].append(f"*.{literal(rule.tools)}")
            else:
                named = (it for it in seen if it.listed.name == rule.server)
                lists[rule.effect] += [f"{pattern(it)}.{literal(rule.tools)}" for it in named]
    return lists, list(dict.fromkeys(lapsing))


def _plan_agent(host: Host, lists: dict[str, list[str]], plan: Plan) -> bool:
    keys = plan.own.keys_of("gateway", "agents")
    agents = plan.own.root.at(*keys)
    if (agents.is_list and agents.data) or any(
        agents.has(host.name, it) for it in ("token", "anonymous")
    ):
        return False
    has = plan.present.agents.get(host.name)
    values: Typed = {}
    for key, patterns in lists.items():
        old = getattr(has, key) if has else ()
        # An agent with no `allow` has every server already.
        if old is not None and (
            new := [it for it in dict.fromkeys(patterns) if it not in map(literal, old)]
        ):
            values[key] = [*map(literal, old), *new]
    if has is None:
        plan.own.changes.append(
            Change(keys, {host.name: values | {"max_name_length": MAX_NAME_LENGTH}})
        )
    elif values:
        plan.own.changes.append(Change((*keys, host.name), values))
    return True


def _snippet(host: Host, found: list[Found], plan: Plan) -> str:
    variables: dict[str, str] = {}
    for it in found:
        assert it.portable is not None
        passed = it.portable.server.inherit_env
        variables |= plan.variables_for(it) | {
            name: name for name in (passed is not True and passed) or ()
        }
    return entry_text(host, host.name, variables, plan)


def entry_text(host: Host, agent: str, variables: dict[str, str], plan: Survey) -> str:
    """Return the entry with which a host connects as an agent, as its file would have it."""
    link = own_link(plan.own.path, "--agent", agent)
    entry = host.link_keys(Link(link.argv, link.env, variables), Node(Null(), ""))
    text = edit("", host.user_files(plan.files)[0], (host.sections[0], {"gateway": entry}))
    return (
        " ".join(map(str.strip, text.split("\n"))).strip()
        if text[0] == "{"
        else text.replace("\n\n", "\n").strip()
    )
