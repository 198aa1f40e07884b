"""Every profile of Hermes's as an agent, with its own servers and keys and nobody else's.

Our file says what came from a profile, so that a later import can bring it up to date. An agent
has its profile's folder in `env`. An entry has a mark: its name in Hermes, and a digest of what
was imported, which tells a change in the profile from a change in our file.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from glob import escape
from itertools import chain, count
from pathlib import Path

from attrs import define, field

from ..._addresses import source_name
from ..._config.hosts.dialects import normalise
from ..._config.hosts.host import Listed, Rule
from ..._config.hosts.locating import profile_homes
from ..._config.hosts.programs import HERMES, HOSTS, HostFile, servers_in
from ..._config.hosts.sections import find_gateway
from ..._config.models import Config, Server
from ..._config.origin import Origin, in_memory, user_home
from ..._config.reader import Reader
from ..._config.syntax.document import Node, table_of
from ..._config.syntax.files import from_mapping
from ..._config.syntax.spelling import fold, sort_keys
from ..._config.variables import literal
from ..._errors import ConfigError
from ..._home import find_home
from ..._store.engines.sqlite import state_path
from ..._store.tables import agents as stored_agents
from ..lookup import find_store, open_database
from .editing import Change, OwnFile, Typed
from .merged_entry import MAX_NAME_LENGTH
from .own_files import current_text
from .portable import PIECE, VARIABLE, Portable, make_portable, map_text, resolve, usual_variables
from .survey import IS_THIS_GATEWAY, Found, Survey

_FOLDER, _NAME, _MARK = "HERMES_PROFILE_HOME", "HERMES_PROFILE_NAME", "x-hermes"
# The keys that can hold `${agent:NAME}`. A URL can hold it only after its host and port.
_PERSONAL = ("env", "args", "headers", "identity_header", "url")
_SAVED = re.compile(r"SAVED_\w+")


@define(eq=False)
class Profile:
    """A profile, and the agent that stands for it."""

    name: str
    folder: Path
    agent: str = ""
    # The variables that its entries use, and the keys that were typed into them.
    values: dict[str, str] = field(factory=dict)
    # The entries that it is to have, by their names in Hermes.
    wanted: dict[str, Typed] = field(factory=dict)
    # The names of those that its agent has from an earlier import, and of those that it gets.
    had: dict[str, str] = field(factory=dict)
    sources: dict[str, str] = field(factory=dict)
    # Its servers have been replaced by this gateway, so one that is missing was not given up.
    has_moved_in: bool = False

    @property
    def file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def prefix(self) -> str:
        """The digest keeps `a-b` apart from `a_b`."""
        digest = hashlib.sha256(bytes(self.folder)).hexdigest()[:8]
        return f"SAVED_{self.name.replace('-', '_')}_{digest}_".upper()

    @property
    def given(self) -> dict[str, str]:
        return {"HERMES_HOME": str(self.folder), _NAME: self.name}

    @cached_property
    def reader(self) -> Reader:
        """It sees neither this shell's variables nor our .env, which may hold another's keys."""
        managed = {it: os.environ[it] for it in os.environ.keys() & {"HERMES_MANAGED_DIR"}}
        environ = usual_variables() | managed | self.given | {"HERMES_ACTORS_HOME": os.devnull}
        return Reader(Origin(self.file, user_home(environ), is_hermes=True), environ)


@define
class ProfilePlan(Survey):
    """The entries, agents and secrets that our file needs in order to serve every profile."""

    # The profiles whose files could be read.
    profiles: list[Profile] = field(factory=list, init=False)
    # Sentences for the user.
    notes: list[str] = field(factory=list, init=False)

    def take(self) -> None:
        if self._agents.is_list and self._agents.data:
            raise self._agents.error("is a list; write it as a mapping by name, and import again")
        homes = profile_homes(os.environ)
        if any(self._is_ours(HostFile(HERMES, it / "config.yaml")) for it in homes.values()):
            raise ConfigError(f"{self.own.path} is a profile's own file; name another one")
        for name, folder in homes.items():
            profile = Profile(name, folder)
            self._name_agent(profile, homes)
            self.profiles.append(profile)
            try:
                self._read_profile(profile)
            except (ConfigError, OSError) as error:
                self.profiles.pop()
                self._report(profile, "", f"not imported: {error}", is_problem=True)
        self._place_entries()
        for profile in self.profiles:
            self._plan_agent(profile)
        self._remove_unused()
        for name, folder in self._folders.items():
            if not os.path.isdir(folder):
                self.notes.append(f"{folder} is gone. Its agent {name} stays until you remove it.")

    @property
    def unrestricted(self) -> list[str]:
        """The agents and roles that have every server, and so the profiles' too."""
        rights = [*self.present.agents.values(), *(it.rights for it in self.present.roles.values())]
        ours = {it.agent for it in self.profiles}
        return [it.name for it in rights if it.allow is None and it.name not in ours]

    @property
    def spent(self) -> list[str]:
        """The secrets that were saved for a profile, and that our file will no longer name."""
        before = current_text(self.own.path)
        gone = set(_SAVED.findall(before)) - set(_SAVED.findall(self.own.edited(before)))
        return sorted(it for it in gone if it.startswith(tuple(it.prefix for it in self.profiles)))

    def portable_of(self, server: Listed) -> Portable:
        profile = next(it for it in self.profiles if it.file == server.file)
        reader, table = profile.reader, HERMES.translate(server)
        for node in sort_keys(table, ("env_file", "env_http_headers"))[0].values():
            raise node.error("would be read with all profiles' variables; use `env` or `headers`")
        entry = normalise(table, reader)
        identity = entry.get("identity_header")
        if identity and identity.is_table and identity.has("value_from"):
            keys, _ = sort_keys(identity, ("name", "value_from"))
            if reader.word(keys["value_from"]).lower() == "profile":
                del keys["value_from"]
                keys["value"] = identity.holding(f"${{{_NAME}}}")
                entry["identity_header"] = identity.holding(table_of(keys))
                table = table.holding(table_of(entry))
        target = in_memory(reader.environ)._replace(base=self.own.origin.folder)
        new = make_portable(
            server.name, table, reader.origin, target, profile.values, environ=reader.environ
        )
        profile.values |= new.secrets
        return new

    @cached_property
    def _agents(self) -> Node:
        return self.own.root.at(*self.own.keys_of("gateway", "agents"))

    @cached_property
    def _folders(self) -> dict[str, Path]:
        """The agents that stand for profiles."""
        agents = self._agents.entries() if self._agents.is_table else {}
        marks = {name: it.at("env", _FOLDER) for name, it in agents.items()}
        return {name: Path(self._ours.text(it)) for name, it in marks.items() if not it.is_null}

    @cached_property
    def _stored(self) -> set[str]:
        """The names in the store. An agent of such a name would be open to another's token."""
        store = self.present.store or find_store(self.own.path if self.own.path.exists() else None)
        if store is None and not state_path(find_home()).exists():
            return set()
        with open_database(store) as database:
            return database.run_blocking(stored_agents.names)

    @cached_property
    def _ours(self) -> Reader:
        return Reader(self.own.origin, os.environ)

    def _report(self, profile: Profile, name: str, said: str, *, is_problem: bool = False) -> None:
        self.rows.append((name, profile.name, None, said))
        self.has_problems |= is_problem

    def _patterns(self, agent: str, key: str) -> tuple[str, ...]:
        node = self._agents.at(agent, key)
        return () if node.is_null else self._ours.words(node)

    def _name_agent(self, profile: Profile, others: Iterable[str]) -> None:
        known = (name for name, folder in self._folders.items() if folder == profile.folder)
        if agent := next(known, None):
            profile.agent, allowed = agent, self._patterns(agent, "allow")
            for name, entry in self.own.servers[None].items():
                if (theirs := _mark(entry).get("name")) and _about(name, allowed):
                    profile.had[str(theirs)] = name
            return
        # A plain import adds a host's servers to the agent that has that host's name.
        taken = {"owner", *(it.name for it in HOSTS), *(it.agent for it in self.profiles)}
        taken |= {
            *self.present.agents,
            *self.present.locked_out,
            *self.present.roles,
            *self._stored,
        }
        taken = {it.casefold() for it in taken} | set(others) - {profile.name}
        names = _names(profile.name, "profile")
        profile.agent = next(it for it in names if it not in taken)
        if profile.agent != profile.name:
            self.notes.append(
                f"The name {profile.name} is taken, so that profile's agent is {profile.agent}."
            )

    def _read_profile(self, profile: Profile) -> None:
        for path in (profile.folder, profile.file, profile.folder / ".env"):
            if os.path.lexists(path) and not os.access(path, os.R_OK):
                raise ConfigError(f"{path} cannot be read")
        section = self.files.read(profile.file).at("mcp_servers")
        if not (section.is_table or section.is_empty):
            raise section.error("expected a mapping of names to servers")
        profile.values |= {it: profile.reader.variables.get(it) or "" for it in profile.given}
        servers = servers_in(HostFile(HERMES, profile.file), self.files)
        rules = HERMES.rules(servers, Path.cwd(), self.files)
        hidden = {it.server for it in rules if isinstance(it, Rule)}
        for found in map(self.assess, servers):
            name = found.listed.name
            profile.has_moved_in |= found.obstacle == IS_THIS_GATEWAY
            if name in hidden and not found.obstacle:
                found.obstacle = "skipped: `platform_toolsets` keeps it from one of the platforms"
                profile.had.pop(name, None)
            if found.link is not None:
                found.obstacle = "not imported: it is wired. Run `unwire`, and import again"
                found.is_problem = True
            try:
                if not found.obstacle:
                    profile.wanted[name] = self._entry_for(found, profile)
            except ConfigError as error:
                found.obstacle, found.is_problem = f"not imported: {error}", True
            if found.obstacle:
                self._report(profile, name, found.obstacle, is_problem=found.is_problem)
            if found.is_problem and name in profile.had:
                profile.sources[name] = profile.had[name]
        if profile.has_moved_in:
            profile.sources |= {k: v for k, v in profile.had.items() if k not in profile.wanted}

    def _entry_for(self, found: Found, profile: Profile) -> Typed:
        assert found.portable is not None
        new, name = found.portable, found.listed.name
        entry, oauth, mark = dict(new.entry), new.server.oauth, {"name": name}
        if oauth and oauth.is_on_demand:
            # Hermes would not log in here, and one login on demand would serve every profile.
            entry["oauth"] = False
        elif oauth and oauth.flow == "browser":
            settings = entry["oauth"] if isinstance(entry.get("oauth"), dict) else {}
            entry["oauth"] = settings | {"per_agent": True}
        elif oauth:  # Such a login cannot be each agent's own, so the entry is this profile's.
            mark["profile"] = profile.agent
        saved = {profile.prefix + key: value for key, value in profile.values.items()}
        reader = Reader(self.own.origin, {**os.environ, **saved})

        def attempt(personal: tuple[str, ...]) -> Typed:
            result = {key: _own(it, profile, new, key in personal) for key, it in entry.items()}
            resolve(name, found.listed.table.holding(from_mapping(result).data), reader)
            return result

        try:
            result = attempt(_PERSONAL)
        except ConfigError:
            result = attempt(_PERSONAL[:-1])
        return result | {_MARK: mark | {"digest": _digest(result, mark)}}

    def _place_entries(self) -> None:
        groups: dict[tuple[str, str], list[Profile]] = {}
        for profile in self.profiles:
            for theirs, entry in profile.wanted.items():
                groups.setdefault((theirs, entry[_MARK]["digest"]), []).append(profile)
        entries = self.own.servers[None]
        known = {_mark(entry).get("digest"): name for name, entry in entries.items()}
        # The entries that stay are settled first. Then the most used gets the plain name.
        for theirs, digest in sorted(groups, key=lambda it: (it[1] not in known, -len(groups[it]))):
            users, name = groups[theirs, digest], known.get(digest)
            is_new = name is None
            name = name or self._replaceable(theirs, users) or self._free_name(theirs, users)
            users = [it for it in users if not self._is_held_back(it, theirs, name)]
            outcome = "changed" if name in entries else "new"
            if is_new and users:
                self.own.add(None, name, users[0].wanted[theirs])
            for profile in users:
                profile.sources[theirs] = name
                said = outcome if is_new else "already there"
                said = "changed" if profile.had.get(theirs, name) != name else said
                said += f", as {name}" * (name != theirs)
                said += ": another has its name" * (name != theirs and said.startswith("new"))
                if unset := sorted(_agent_variables(entries[name]) - profile.values.keys()):
                    said += f". Not shown to it until its .env has {', '.join(unset)}"
                self._report(profile, theirs, said)

    def _replaceable(self, theirs: str, users: list[Profile]) -> str | None:
        """An entry changes in place, and keeps its logins, if no other agent goes on using it."""
        for name in filter(None, (it.had.get(theirs) for it in users)):
            ours = {it.agent for it in users}
            others = (it for it in self._agents.entries() if it not in ours)
            is_given = any(name in it.sources.values() for it in self.profiles)
            if not (is_given or any(_about(name, self._patterns(it, "allow")) for it in others)):
                return name if _is_as_imported(self.own.servers[None][name]) else None
        return None

    def _free_name(self, theirs: str, users: list[Profile]) -> str:
        """An `allow` admits any project's server of that name, so their names are taken too."""
        names = _names(theirs, users[0].name if len(users) == 1 else "profiles")
        return next(
            name
            for name in names
            if not any(self.own.is_taken(scope, name) for scope in self.own.servers)
        )

    def _is_held_back(self, profile: Profile, theirs: str, name: str) -> bool:
        """An agent stays with its old entry if the user's own limits would lapse with it."""
        if (old := profile.had.get(theirs, name)) == name:
            return False
        lists = (self._patterns(profile.agent, key) for key in ("allow", "deny", "ask"))
        rules = [it for it in chain(*lists) if it != _all_of(old)]
        policies = find_gateway(self.own.root).get("policies")
        if not _is_as_imported(self.own.servers[None][old]):
            why = f"you have edited our {old}. Remove that entry"
        elif _about(old, rules) or (policies and fold(old) in fold(str(policies.value()))):
            why = f"a rule names {old}, and it would become {name}. Take the rule out"
        else:
            return False
        profile.sources[theirs] = old
        self._report(profile, theirs, f"not changed: {why}, and import again", is_problem=True)
        return True

    def _plan_agent(self, profile: Profile) -> None:
        entries, sources = self.own.servers[None], profile.sources.values()
        allow = list(old_allow := self._patterns(profile.agent, "allow"))
        for name, entry in entries.items():
            if _mark(entry) and name not in sources and (given_up := _about(name, allow)):
                allow = [it for it in allow if it not in given_up]
                self.notes.append(f"The agent {profile.agent} no longer has {name}.")
        allow += [_all_of(it) for it in sorted(sources) if not _about(it, allow)]

        node = self._agents.at(profile.agent, "env")
        old_env = node.as_typed() if node.is_table else {}
        # What the user has put there stands.
        env = {k: v for k, v in old_env.items() if profile.prefix not in str(v) and k != _NAME}
        typed = set(env)
        env[_FOLDER] = literal(str(profile.folder))
        for theirs, name in profile.sources.items():
            is_kept = _mark(profile.wanted.get(theirs, {})) != _mark(entries[name])
            # The keys of an entry that is held back may be meant for another server by now.
            is_renewed = not is_kept or (profile.has_moved_in and theirs not in profile.wanted)
            for key in sorted(_agent_variables(entries[name]) - typed):
                if key == _NAME:
                    env[key] = profile.name
                elif (is_renewed and self._save(profile, key)) or (is_kept and key in old_env):
                    env[key] = f"${{{profile.prefix}{key}}}"
            for key in re.findall(rf"{profile.prefix}(\w+)", json.dumps(entries[name])):
                if is_renewed:
                    self._save(profile, key)
        for key in sorted(old_env.keys() - env.keys() - {_NAME}):
            self.notes.append(f"The agent {profile.agent} no longer has a {key}.")

        keys = self.own.keys_of("gateway", "agents")
        values: Typed = {"allow": list(map(literal, allow)), "env": env}
        if profile.agent not in self._folders:
            values["max_name_length"] = MAX_NAME_LENGTH
            self.own.changes.append(Change(keys, {profile.agent: values}))
            return
        if tuple(allow) == old_allow and self._agents.has(profile.agent, "allow"):
            del values["allow"]
        if env == old_env:
            del values["env"]
        if values:
            self.own.changes.append(Change((*keys, profile.agent), values))

    def _save(self, profile: Profile, key: str) -> bool:
        """Plan to keep one of the profile's values in our .env. Return whether it has one."""
        value, name = profile.values.get(key), profile.prefix + key
        if value is None and key in profile.reader.variables:
            value = profile.reader.variables.expand(f"${{{key}}}", Node("", ""))
        if value and value != self._ours.variables.peek(name) and name not in self.secrets:
            self.secrets[name] = value
            if name in self._ours.variables:
                self.notes.append(f"The {key} of the profile {profile.name} has changed.")
        return bool(value)

    def _remove_unused(self) -> None:
        ours = {it.agent for it in self.profiles}
        others = [it for it in self.present.agents.keys() | self._folders.keys() if it not in ours]
        allowed = [it for agent in others for it in self._patterns(agent, "allow")]
        used = {name for it in self.profiles for name in it.sources.values()}
        for name in sorted({name for it in self.profiles for name in it.had.values()} - used):
            if _is_as_imported(self.own.servers[None][name]) and not _about(name, allowed):
                self.own.remove(None, name, keep_comments=True)
                self.notes.append(f"No profile has {name} now, so it is removed.")


def login_in_profile(config: Config, server: Server, agent: str) -> tuple[Path, str]:
    """Return the Hermes home that has this agent's own login, and the server's name there."""
    rights = config.agents.get(agent)
    if config.path is None or rights is None or _FOLDER not in rights.env:
        raise ConfigError(
            f"{agent} is not the agent of a Hermes profile, so it has no login of its own to "
            "adopt. Leave out --adopt, or run `hermes-actors import --profiles`"
        )
    own = OwnFile(in_memory(os.environ)._replace(path=config.path))
    theirs = _mark(own.servers[None].get(server.name, {})).get("name")
    if not (theirs and _about(server.name, rights.allow or ())):
        raise ConfigError(f"{server.name} was not imported for {agent}; leave out --adopt")
    return Path(rights.env[_FOLDER]), str(theirs)


def _own(value: object, profile: Profile, new: Portable, is_personal: bool) -> object:
    """Rewrite each variable so that only this profile's value can fill it in."""

    def fill(piece: re.Match[str]) -> str:
        variable = VARIABLE.fullmatch(piece[0])
        if variable is None or variable[1] in {*usual_variables(), "HERMES_ACTORS_HOME"}:
            return piece[0]
        name, own = variable[1], profile.values.get(variable[1])
        if not own and (variable[2] or own == ""):
            return PIECE.sub(fill, (variable[2] or "")[2:])
        if own is None and name not in new.unset:  # It is one of an editor's, such as `userHome`.
            return piece[0]
        if own is None and not is_personal:
            raise ConfigError(f"{profile.folder / '.env'} does not set {name}")
        return f"${{agent:{name.upper()}}}" if is_personal else f"${{{profile.prefix}{name}}}"

    return map_text(value, lambda text, _: PIECE.sub(fill, text))


def _agent_variables(entry: Typed) -> set[str]:
    return set(re.findall(r"(?<!\$)\$\{agent:(\w+)\}", json.dumps(entry)))


def _mark(entry: Typed) -> Typed:
    return mark if isinstance(mark := entry.get(_MARK), dict) else {}


def _digest(entry: Typed, mark: Typed) -> str:
    """`found_in` depends on the shell that imports, so it does not count."""
    rest = {key: it for key, it in entry.items() if key not in (_MARK, "found_in")}
    whole = from_mapping(rest | {_MARK: {key: it for key, it in mark.items() if key != "digest"}})
    text = json.dumps(whole.as_typed(), sort_keys=True, default=str)
    return f"d{hashlib.sha256(text.encode()).hexdigest()[:11]}"


def _is_as_imported(entry: Typed) -> bool:
    return _digest(entry, _mark(entry)) == _mark(entry).get("digest")


def _all_of(name: str) -> str:
    return f"{escape(source_name(name))}.*"


def _about(name: str, patterns: Iterable[str]) -> list[str]:
    """Return the patterns that name this server, or some of its tools."""
    return [it for it in patterns if it.partition(".")[0] == escape(source_name(name))]


def _names(name: str, suffix: str) -> Iterator[str]:
    return chain([name, f"{name}-{suffix}"], (f"{name}-{suffix}-{it}" for it in count(2)))
