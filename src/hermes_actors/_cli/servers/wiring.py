"""`wire` and `unwire`: which of the hosts' entries become links, and what the user sees of that."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from ..._addresses import source_name
from ..._calls.destination import NEEDS_LOGIN
from ..._config.hosts.dialects import is_enabled
from ..._config.hosts.host import Listed
from ..._config.models import Place, Server
from ..._config.reader import Reader
from ..._config.secrets import Secrets
from ..._config.syntax.files import from_mapping, parse
from ..._errors import ConfigError, GatewayError
from ..check import try_sources
from ..options import OwnFileOption
from ..output import say, warn
from .asking import (
    DryRunOption,
    YesOption,
    is_confirmed,
    may_write,
    print_servers,
    require_working_directory,
)
from .editing import OwnFile
from .merged_entry import own_link
from .merging import Plan
from .own_files import current_text, find_own_file
from .portable import map_text, secrets_of
from .survey import Found
from .wired_files import (
    Swap,
    link_now,
    records,
    remove_links,
    why_not_editable,
    with_links,
    write_links,
)

_TRIAL_SECONDS = 10
_HOLDS_SECRETS = re.compile(
    r"(?i)env|environment|(http_)?headers?|o?auth|bearer_token|client_cert|identity_header"
)


def wire(
    yes: YesOption = False, dry_run: DryRunOption = False, config: OwnFileOption = None
) -> int:
    require_working_directory()
    wiring = _plan_wiring(config, try_logins=not dry_run)
    wiring.show()
    if not wiring.swaps:
        say("\nThere is nothing to wire.")
    elif not dry_run:
        if not may_write(yes):
            return 1
        return wiring.write() or int(wiring.plan.has_problems)
    return int(wiring.plan.has_problems)


def offer_to_wire(config: Path) -> bool:
    """Return whether the user took the offer."""
    wiring = _plan_wiring(config, try_logins=True)
    if wiring.swaps:
        say(
            "\n`wire` points each host at the gateway, under the names and rules that it has now.\n"
        )
        wiring.show()
    return bool(wiring.swaps) and is_confirmed("Wire them?", default=False) and not wiring.write()


def unwire(yes: YesOption = False, dry_run: DryRunOption = False) -> int:
    steps, status = {}, 0
    for record in records():
        path = Path(record.path)
        try:
            if reason := why_not_editable(path):
                raise GatewayError(f"{path} is left as it is: {reason}")
            root = parse(current_text(path), path)
            links = [it for it in record.swaps if link_now(root, it)]
        except GatewayError as error:
            warn(str(error))
            status = 1
            continue
        say(*_diff(path, [(it, it.link, it.direct) for it in links]))
        steps[path] = partial(remove_links, record)
    if not steps:
        say("Nothing is wired." if status == 0 else "Nothing was written.")
    elif not dry_run:
        if not may_write(yes):
            return 1
        status |= _write_each(steps, "Restored")
    return status


def _plan_wiring(config: Path | None, *, try_logins: bool) -> "_Wiring":
    own = OwnFile(find_own_file(config, may_hide_hermes=True))
    if not os.path.exists(own.path):
        raise ConfigError(f"{own.path} does not exist; run `hermes-actors import` first")
    plan = Plan(own)
    plan.survey()
    wiring = _Wiring(plan)
    for found in plan.found:
        wiring.consider(found)
    wiring.leave_those_that_cannot_be_edited()
    if try_logins:
        wiring.leave_those_without_a_login()
    wiring.leave_merged_halves()
    return wiring


@define
class _Wiring:
    """The entries that will become links, each with its file, and why the others will not."""

    plan: Plan
    swaps: dict[Found, tuple[Path, Swap]] = field(factory=dict)
    outcomes: dict[Found, str] = field(factory=dict)

    def consider(self, found: Found) -> None:
        try:
            if reason := found.obstacle is None and self._why_direct(found):
                self._leave(found, reason)
            elif found.obstacle:
                self.outcomes[found] = found.obstacle
            else:
                self._swap(found)
        except ConfigError as error:
            self._leave(found, str(error))

    def leave_those_that_cannot_be_edited(self) -> None:
        """A large file is slow to edit, so entries are tried singly only if together they fail."""

        def failure(path: Path, swaps: list[Swap]) -> str | None:
            try:
                with_links(current_text(path), path, swaps)
            except ConfigError as error:
                return str(error)
            return None

        doubtful = [path for (path, _), swaps in self._by_file().items() if failure(path, swaps)]
        for found, (path, swap) in list(self.swaps.items()):
            if path in doubtful and (reason := failure(path, [swap])):
                self._leave(found, reason)

    def leave_those_without_a_login(self) -> None:
        """A host's login stays with the host, so a link would only turn its user away."""
        config = self.plan.present
        for project in {it.listed.project for it in self.swaps}:
            wanted = [it for it in self.swaps if it.listed.project == project]
            servers = (
                config.servers_at(Place(project, os.environ)).entries if project else config.servers
            )
            tried = {
                source_name(it.name): evolve(it, lazy=False, connect_timeout=_TRIAL_SECONDS)
                for it in servers
                if it.url
                and (it.oauth or "authorization" not in map(str.lower, it.headers))
                and any(it.name == f.source for f in wanted)
            }
            alone = evolve(
                config, entries=tuple(tried.values()), projects={}, refused={}, warnings=()
            )
            for row in try_sources(alone) if tried else ():
                server = tried.get(source_name(row.name))
                if server and (
                    row.state == NEEDS_LOGIN or re.search("HTTP 40[13]", row.error or "")
                ):
                    first = "" if server.oauth else "give it `auth: oauth`, "
                    steps = f"{first}run `hermes-actors login {server.name}`, and wire again"
                    for found in (it for it in wanted if it.source == server.name):
                        self._leave(found, f"it needs a login; {steps}")

    def leave_merged_halves(self) -> None:
        """Where a host makes one entry of two, a link in only one of them would spoil the other."""
        by_entry = {it.listed: it for it in self.plan.found}
        pairs = [
            (upper, by_entry.get(beneath), beneath)
            for upper in self.plan.found
            if upper.listed.host.merges_entries and (beneath := upper.listed.beneath)
            if upper.listed.starting_keys and beneath.starting_keys
        ]
        for upper, lower, listed in pairs * 2:  # One that is left can strand an earlier pair.
            if not all(it and (it in self.swaps or it.link) for it in (upper, lower)):
                reason = (
                    f"{upper.origin} merges its entries in {listed.file} and {upper.listed.file}"
                )
                for it in (upper, lower):
                    if it and it in self.swaps:
                        self._leave(it, f"{reason}, and one of them stays direct")

    def show(self) -> None:
        rows = [
            (it.listed.name, it.origin, it.listed.project, self.outcomes[it])
            for it in self.plan.found
        ]
        if rows or self.plan.rows:
            print_servers([*self.plan.rows, *rows])
        for (path, _), swaps in self._by_file().items():
            say("", *_diff(path, [(it, it.direct, it.link) for it in swaps]))

    def write(self) -> int:
        steps = {
            path: partial(write_links, path, host, it)
            for (path, host), it in self._by_file().items()
        }
        status = _write_each(steps, "Wired")
        say("`hermes-actors unwire` puts them back.")
        return status

    def _by_file(self) -> dict[tuple[Path, str], list[Swap]]:
        files: dict[tuple[Path, str], list[Swap]] = {}
        for found, (path, swap) in self.swaps.items():
            files.setdefault((path, found.listed.host.name), []).append(swap)
        return files

    def _leave(self, found: Found, reason: str) -> None:
        self.swaps.pop(found, None)
        self.outcomes[found] = f"left direct: {reason}"

    def _why_direct(self, found: Found) -> str | None:
        server, own = found.listed, self.plan.own
        assert found.portable is not None
        if found.portable.inputs:
            return f"only {found.origin} can ask for `{found.portable.inputs[0]}`"
        if reason := server.host.why_not_wired(server, self.plan.files):
            return reason
        if not server.keys:
            return "it is not listed under its name"
        if not server.starting_keys:
            return "it only adds to an entry in another file"
        name, lacking = self.plan.match(found) or (None, None)
        if name is None or lacking:
            where = " in its project" if server.project else ""
            return f"it is not imported as it is now; run `hermes-actors import`{where}"
        found.source = name
        entry = from_mapping(own.servers[server.project][name])
        return (
            None
            if is_enabled(entry, Reader(own.origin, os.environ))
            else f"{name} is disabled here"
        )

    def _swap(self, found: Found) -> None:
        server, host = found.listed, found.listed.host
        assert found.portable is not None
        assert found.source is not None
        typed = server.table.as_typed()
        link = evolve(
            own_link(self.plan.own.path, "--source", found.source),
            variables=self.plan.variables_for(found),
            folder=self._folder_for(server, found.portable.server),
        )
        keys = host.link_keys(link, server.whole)
        dropped = [*server.starting_keys, *["cwd"] * _would_move_twice(server)]
        entry = {key: it for key, it in typed.items() if key in keys or key not in dropped} | keys
        path, swap, outcome = server.file, Swap(server.keys, typed, entry), "to be wired"
        if reason := why_not_editable(path):
            override = None if server.is_local else host.override_of(server, self.plan.files)
            if override is None or why_not_editable(override[0]):
                raise ConfigError(reason)
            path, swap = override[0], Swap(override[1], None, entry)
            outcome += f" in {path}, since {reason}"
        if found.portable.unset:
            outcome += f". It will start only where {', '.join(found.portable.unset)} is set"
        self.swaps[found], self.outcomes[found] = (path, swap), outcome

    def _folder_for(self, server: Listed, model: Server) -> Path | None:
        """The gateway tells a link's project by its folder. Our entry keeps the `cwd`."""
        if server.project is None or not server.host.starts_in_project:
            return server.project
        if not (server.host.has_cwd and model.cwd):
            return None
        is_inside = self.plan.own.project_of(Path(os.path.realpath(model.cwd))) == server.project
        return None if is_inside else server.project


def _would_move_twice(server: Listed) -> bool:
    """A user's server has its relative `cwd` in our entry, and that starts at the link's."""
    cwd = "".join(server.table.at("cwd").texts())
    return server.project is None and cwd not in ("", ".", "./") and cwd[0] not in "/~$"


def _write_each(steps: Mapping[Path, Callable[[], None]], done: str) -> int:
    """A file that cannot be written does not hold up the others."""
    status = 0
    print()
    for path, step in steps.items():
        try:
            step()
            say(f"{done} {path}")
        except GatewayError as error:
            warn(f"hermes-actors: {error}")
            status = 1
    say("A host that is running takes the change when you restart it.")
    return status


def _diff(
    path: Path, entries: Sequence[tuple[Swap, dict[str, Any] | None, dict[str, Any] | None]]
) -> Iterator[str]:
    """Show entries and not lines, since a host may keep its whole file on one, tokens and all."""
    yield from (f"--- {path}", f"+++ {path}")
    for swap, old, new in entries:
        old, new = old or {}, new or {}
        yield f"@@ {'.'.join(swap.keys)} @@"
        for key in old | new:
            if old.get(key) == new.get(key):
                yield f" {key}: {_shown(key, old)}"
                continue
            yield from (
                f"{sign}{key}: {_shown(key, it)}"
                for sign, it in [("-", old), ("+", new)]
                if key in it
            )


def _shown(key: str, entry: dict[str, Any]) -> str:
    """Return a value with its secrets hidden."""
    words, secrets = list(_texts_in(entry[key])), Secrets()
    secrets.add_named(key, " ".join(words))
    secrets_of(Server(name="", args=tuple(words)), secrets)

    def hide(text: str, name: str) -> str:
        is_secret = _HOLDS_SECRETS.fullmatch(key) or (key == "command" and name.isupper())
        is_plain = re.fullmatch(r"\$\{\w+\}", text) or name == "HERMES_ACTORS_HOME"
        return "..." if is_secret and not is_plain else secrets.hidden_in(text)

    return json.dumps(map_text(entry[key], hide), ensure_ascii=False)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield value
