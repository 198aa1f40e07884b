"""Which of the hosts' servers are new to our file, and under what names.

A link names a source, and the gateway looks that name up first in the link's project. So a name
is fit for a host's server only if it means that server in every folder where the host uses it.
A server for which its own name is not fit gets its host's name after it, as in `db-codex`. The
host still knows it as `db`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from attrs import define

from ..._config.hosts.host import Listed
from ..._config.hosts.programs import HostFile
from ..._config.hosts.sections import find_gateway
from ..._config.syntax.spelling import fold
from .editing import Scope, Typed
from .matching import Matcher
from .misplaced import find_misplaced, own_name
from .survey import Found, Survey


@define
class Plan(Survey):
    """Which entry of ours stands for each server that was found, once the changes are made."""

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.own.origin, self.secrets)

    def take(self, chosen: Sequence[HostFile]) -> None:
        """Plan to import the servers of these files."""
        self._move_misplaced()
        paths = {file.path for file in chosen}
        wanted = [it for it in self.found if it.listed.file in paths]
        # The deepest scope chooses its names first, so that a project's servers keep theirs.
        by_depth = sorted(wanted, key=lambda it: -len((it.listed.project or Path()).parts))
        outcomes = {it: it.obstacle or self._take(it) for it in by_depth}
        for it in wanted:
            remark = ". Its project's entry has changed: `unwire`, and import again"
            outcome = outcomes[it] + remark * self._hides_a_change(it)
            self.rows.append((it.listed.name, it.origin, it.listed.project, outcome))
            self.has_problems |= it.is_problem
        self._copy_inwards()

    def match(self, found: Found) -> tuple[str, Typed] | None:
        """Return the entry of ours that is this server, with the keys that it lacks."""
        server, scope = found.listed, found.listed.project
        assert found.portable is not None
        entries = self.own.servers.get(scope, {})
        siblings = [it for it in self._in_scope(found) if it.listed.host is server.host]
        spoken_for = {it.link or it.source or it.listed.name for it in siblings if server.host.name}
        own_names = [server.name, *(it for it in entries if it.startswith(f"{server.name}-"))]
        # Logins are kept by name, so one server under two hosts' names for it is better as one.
        for name in dict.fromkeys([*own_names, *(() if scope else entries)]):
            if name not in entries or name in spoken_for - {server.name}:
                continue
            lacking = self._lacks(found, scope, name)
            is_changeable = name in own_names or any(
                it.source == name for it in self._in_scope(found)
            )
            if (
                lacking is not None
                and (is_changeable or not lacking)
                and self._means_it(name, found)
            ):
                return name, lacking
        return None

    def _take(self, found: Found) -> str:
        server, scope = found.listed, found.listed.project
        # Other entries' secrets have taken names in our .env since it was first read.
        found.portable = new = self.portable_of(server)
        if matched := self.match(found):
            name, lacking = matched
            entry = self.own.servers[scope][name]
            if name == server.name and "found_in" in new.entry.keys() - entry.keys():
                lacking["found_in"] = new.entry["found_in"]
            is_shared = any(it.source == name for it in self._in_scope(found))
            outcome = f"merged into {name}" if is_shared else f"already there, as {name}"
            if lacking:
                self.own.update(scope, name, lacking)
                outcome += f", which gains {', '.join(f'`{key}`' for key in lacking)}"
            self.secrets |= {k: v for k, v in new.secrets.items() if f"${{{k}}}" in str(lacking)}
            found.source = name
            return outcome
        stem = f"{server.name}-{server.host.name}" if server.host.name else server.name
        names = chain([server.name, stem], (f"{stem}-{number}" for number in count(2)))
        found.source = name = next(it for it in names if self._is_free(it, found))
        self.own.add(scope, name, new.entry)
        self.secrets |= new.secrets
        outcome = "new" if name == server.name else f"new, as {name}: another has its name"
        wanted = [f"Set {', '.join(new.unset)}"] if new.unset else []
        direct = [f"Only {found.origin} can ask for an input, so it is left direct"] * bool(
            new.inputs
        )
        return ". ".join([outcome, *wanted, *direct, *new.remarks])

    def _in_scope(self, found: Found) -> Iterator[Found]:
        scope = found.listed.project
        return (it for it in self.found if it is not found and it.listed.project == scope)

    def _lacks(self, found: Found, scope: Scope, name: str) -> Typed | None:
        assert found.portable is not None
        entry = self.own.servers[scope][name]
        if not self._matcher.is_same(entry, found.portable, scope):
            return None
        sharers = [
            it.portable.server
            for it in self.found
            if it is not found and it.portable and it.listed.project == scope
            if it.link == name or self._matcher.is_same(entry, it.portable, scope)
        ]
        return self._matcher.lacks(entry, found.portable, scope, sharers)

    def _is_overridden(self, server: Listed, project: Path) -> bool:
        """Whether its host has another entry of its name for that project."""
        # To the gateway the home holds every folder beneath it, but not to a host.
        return project != self.files.home and any(
            (other.host, other.name) == (server.host, server.name) and other.reaches(project)
            for other in (it.listed for it in self.found if it.portable)
            if other.project and other.project != server.project
            if server.project is None or server.project in other.project.parents
        )

    def _means_it(self, name: str, found: Found) -> bool:
        """Whether no project has another server of this name where the host would use this one."""
        server = found.listed
        return all(
            self._is_overridden(server, project) or self._lacks(found, project, taken) == {}
            for project in self.own.projects
            if project != server.project and server.reaches(project)
            if (taken := self.own.find(project, name))
        )

    def _is_free(self, name: str, found: Found) -> bool:
        project = found.listed.project
        if self.own.is_taken(project, name) or not self._means_it(name, found):
            return False
        # A new server of a project must not hide one that another host is using there.
        return project is None or all(
            self._is_overridden(it.listed, project)
            or self._lacks(found, it.listed.project, name) == {}
            for it in self.found
            if it.portable and it.listed.project != project and it.listed.reaches(project)
            if (it.link or it.listed.name) == name
            and name in self.own.servers.get(it.listed.project, ())
        )

    def _copy_inwards(self) -> None:
        """The gateway looks only in the deepest project, but a host looks around it too."""
        for found in sorted(self.found, key=lambda it: -len((it.listed.project or Path()).parts)):
            outer = found.listed.project
            name = found.link or found.source or found.listed.name
            if outer and found.portable and (entry := self.own.servers.get(outer, {}).get(name)):
                for project in filter(found.listed.reaches, self.own.projects):
                    if not self.own.is_taken(project, name):
                        self.own.add(project, name, entry)

    def _hides_a_change(self, found: Found) -> bool:
        """Whether a link overrides a project's entry that is no longer the one that we imported."""
        under, project = found.listed.beneath, found.listed.project
        if not (found.link and found.listed.is_local and under and under.project == project):
            return False
        theirs, entry = (
            self.assess(under).portable,
            self.own.servers.get(project, {}).get(found.link),
        )
        return bool(theirs and entry and not self._matcher.is_same(entry, theirs, project))

    def _move_misplaced(self) -> None:
        """Move into its project each server that was imported for one, and is no user's server."""
        moves: dict[str, Path] = find_misplaced(self.present.servers)
        for name, entry in self.own.servers[None].items():
            for it in self.found:
                project = it.listed.project
                if not (it.portable and self._matcher.is_same(entry, it.portable, project)):
                    continue
                if project is None:
                    moves.pop(name, None)
                    break
                is_marked = "cwd" in entry or name != it.listed.name
                if is_marked and "inherit_env" not in entry and own_name(name) == it.listed.name:
                    moves.setdefault(name, project)
        gateway = find_gateway(self.own.root)
        rules = fold(str([gateway[key].value() for key in gateway.keys() & {"agents", "policies"}]))
        for name, project in moves.items():
            new = own_name(name)
            if any(it.link == name and it.listed.project is None for it in self.found):
                continue
            if self.own.is_taken(project, new):
                outcome = f"not moved: its project has a {new} already; remove one of the two"
            elif new != name and fold(name) in rules:
                outcome = f"not moved: a rule names it. Have the rule name {new}, and import again"
            else:
                self.own.add(project, new, self.own.remove(None, name, keep_comments=True))
                outcome = f"moved into its project, as {new}"
            self.has_problems |= outcome.startswith("not")
            self.rows.append((name, self.own.path.name, project, outcome))
