"""Whether an entry of ours would serve a host just as that host's own entry did.

Entries are compared as models, so that spelling does not matter. A variable stands for itself,
since each client fills in its own. Only a secret that we saved stands for its value.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import asdict, define, evolve, field

from ..._config.models import OAuth, Server, ToolFilter
from ..._config.origin import Origin, in_project
from ..._config.reader import Reader
from ..._config.syntax.files import from_mapping
from ..._errors import ConfigError
from .editing import Scope, Typed
from .portable import PIECE, VARIABLE, Portable, map_text, resolve

_IDENTITY = ("command", "args", "env", "cwd", "url", "headers")
# One entry can have the widest of these without changing what any host gets.
_WIDENED = ("name", "inherit_env", "found_in", "transport", "oauth", "timeout", "connect_timeout")
_RESTRICTING = ("tools", "trust", "pin", "isolation", "approval")
_DEFAULTS = {"timeout": 300, "connect_timeout": 60}


@define
class Matcher:
    """Compares entries for one file of ours."""

    target: Origin
    # The secrets that are on their way into our .env.
    secrets: Mapping[str, str]
    _models: dict[str, Server | None] = field(factory=dict, init=False)

    def is_same(self, entry: Typed, theirs: Portable, scope: Scope) -> bool:
        """Whether `entry` starts or reaches the same server."""
        ours = self.model(entry, scope, theirs.variables)
        other = self.model(theirs.entry, scope, theirs.variables, theirs.secrets)
        if ours is None or other is None:
            return all(entry.get(key) == theirs.entry.get(key) for key in _IDENTITY)
        return _identity(ours, scope) == _identity(other, scope)

    def lacks(
        self, entry: Typed, theirs: Portable, scope: Scope, sharers: Sequence[Server] = ()
    ) -> Typed | None:
        """Return the keys that `entry` needs in order to stand in for theirs, if it can at all.

        `sharers` are the other hosts' entries for the same server. A setting of ours that one of
        them has is that host's. Any other is the user's own choice, and stands.
        """
        if not self.is_same(entry, theirs, scope):
            return None
        if (model := self.model(entry, scope, theirs.variables)) is None:
            return {}
        ours, wanted, usual = _settings(model), _settings(theirs.server), _settings(Server(name=""))
        others = list(map(_settings, sharers))
        differing = {key for key in ours if ours[key] != wanted[key]}
        anothers = {key for key in differing if any(it[key] == ours[key] for it in others)}
        for key in differing - {*_IDENTITY, *_WIDENED}:
            is_looser = key in _RESTRICTING and wanted[key] != usual[key]
            if key in anothers or (is_looser and not _is_within(ours[key], wanted[key])):
                return None

        needed = {}
        for key, default in _DEFAULTS.items():
            if key in anothers and (longer := wanted[key] or default) > (ours[key] or default):
                needed[key] = None if longer == default else theirs.entry[key]
        if _asks_for_oauth(theirs.server) and not _asks_for_oauth(model):
            needed |= {k: v for k, v in theirs.entry.items() if "auth" in k or k == "scopes"}
        has, passed = model.inherit_env, theirs.server.inherit_env
        # The user who wrote `inherit_env: false` meant it.
        if passed and has is not True and entry.get("inherit_env") is not False:
            names = [] if passed is True else sorted({*(has or ()), *passed})
            if passed is True or len(names) > len(set(has or ())):
                needed["inherit_env"] = names or True
        return needed

    def model(
        self, entry: Typed, scope: Scope, variables: Sequence[str], saved: Mapping[str, str] = {}
    ) -> Server | None:
        """`variables` stand for themselves even if our .env has them."""
        saved = {**self.secrets, **saved}
        text = json.dumps(entry, default=str)
        key = repr(
            (
                text,
                scope,
                [it for it in variables if it in text],
                [it for it in saved.items() if it[0] in text],
            )
        )
        if key not in self._models:
            self._models[key] = self._resolve(entry, scope, variables, saved)
        return self._models[key]

    def _resolve(
        self, entry: Typed, scope: Scope, variables: Sequence[str], saved: Mapping[str, str]
    ) -> Server | None:
        homes = {
            name: os.environ[name] for name in os.environ.keys() & {"HOME", "HERMES_ACTORS_HOME"}
        }
        reader = Reader(self.target, {**saved, **homes})

        def stand_in(piece: str) -> str:
            variable = VARIABLE.fullmatch(piece)
            if variable is None or (scope and variable[1].startswith("workspace")):
                return piece
            name, default = variable[1], (variable[2] or "")[2:]
            if name in reader.variables and name not in variables:
                return piece
            return hashlib.sha256(f"{name} {default}".encode(errors="replace")).hexdigest()

        def with_stand_ins(text: str, key: str) -> str:
            start = "https://x." if key == "url" and text.startswith("${") else ""
            return start + PIECE.sub(lambda piece: stand_in(piece[0]), text)

        typed = {key: it for key, it in entry.items() if it is not None}
        # These may be read from a file or a variable that is not there, so only their text counts.
        late = [typed.pop(key, None) for key in ("env_file", "env_http_headers")]
        typed = map_text(typed, with_stand_ins)
        try:
            with reader.reading_from(in_project(self.target, scope) if scope else self.target):
                server = resolve("_", from_mapping(typed), reader)
        except ConfigError:
            return None
        return evolve(server, env={**server.env, "": json.dumps(late)})


def _identity(server: Server, project: Path | None) -> list[object]:
    """A project's server runs in that project, whether or not its `cwd` says so."""
    cwd = server.cwd and Path(os.path.realpath(server.cwd))
    return [server.command, server.args, server.env, server.url, server.headers, cwd or project]


def _asks_for_oauth(server: Server) -> bool:
    return server.oauth is not None and server.oauth != OAuth(is_on_demand=True)


def _settings(server: Server) -> dict[str, Any]:
    settings = asdict(server, recurse=False)
    return asdict(settings.pop("policy"), recurse=False) | settings


def _is_within(ours: object, theirs: object) -> bool:
    """Whether our filter plainly admits no tool that theirs does not."""
    if not (isinstance(ours, ToolFilter) and isinstance(theirs, ToolFilter)):
        return False
    is_included = theirs.include is None or (
        ours.include is not None and set(ours.include) <= set(theirs.include)
    )
    has_no_more = ours.resources <= theirs.resources and ours.prompts <= theirs.prompts
    return is_included and has_no_more and set(ours.exclude) >= set(theirs.exclude)
