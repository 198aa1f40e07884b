"""A host: where it lists its servers, what its entries mean, and how one is made a link."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal

from attrs import define, field, frozen

from ..._errors import ConfigError
from ..origin import git_root, user_home
from ..shell import script_in
from ..syntax.document import Bare, Keys, Node, Null, table_of
from ..syntax.files import parse_file
from ..syntax.spelling import fold
from ..variables import literal
from .dialects import Entry

WORKSPACE = "${workspaceFolder}"
# The keys of any host that say how a server is started or reached. A link replaces them.
_STARTING = frozenset(
    """command args env environment envfile url serverurl httpurl headers httpheaders
    envhttpheaders bearertoken bearertokenenvvar auth oauth scopes oauthresource transport
    transporttype sslverify clientcert clientkey identityheader""".split()  # noqa: SIM905
)
_RELATIVE_PROGRAM = re.compile(r"[\w.@-]+/")


class LeftDirect(ConfigError):
    """The server cannot work through us. The message says why."""


@define
class Files:
    """The hosts' files of one user, each of which is read once."""

    environ: Mapping[str, str]
    documents: dict[Path, Node] = field(factory=dict)

    def read(self, path: Path) -> Node:
        """A file that is not there reads as null."""
        if path not in self.documents:
            exists = os.path.isfile(path)
            self.documents[path] = parse_file(path) if exists else Node(Null(), str(path))
        return self.documents[path]

    @property
    def home(self) -> Path:
        return user_home(self.environ)

    def folder(self, variable: str, default: str) -> Path:
        return Path(self.environ.get(variable) or self.home / default).absolute()

    @property
    def xdg_config(self) -> Path:
        return self.folder("XDG_CONFIG_HOME", ".config")

    @property
    def app_settings(self) -> Path:
        is_mac = sys.platform == "darwin"
        return self.home / "Library/Application Support" if is_mac else self.xdg_config


@frozen(eq=False)
class Listed:
    """A server, as one file of a host lists it."""

    host: "Host"
    name: str
    table: Node
    file: Path
    # Where its entry is in the file. It is empty if the host would not find the entry.
    keys: Keys
    project: Path | None
    # The host's entry of the same name that this one overrides, or adds to.
    beneath: "Listed | None" = None

    @property
    def whole(self) -> Node:
        """The entry that the host acts on."""
        if self.beneath is None or not self.host.merges_entries:
            return self.table
        return _merged(self.beneath.whole, self.table)

    @property
    def is_local(self) -> bool:
        """Whether it is a project's entry in one of the user's own files."""
        return self.keys[:1] == ("projects",)

    def reaches(self, project: Path) -> bool:
        """Whether the host uses this entry when it works in `project`."""
        if self.project in (None, project):
            return True
        if self.is_local:
            return git_root(project) == self.project
        return self.host.runs_in_a_terminal and self.project in project.parents

    @property
    def starting_keys(self) -> list[str]:
        return [key for key in self.table.entries() if fold(key) in _STARTING]


@frozen
class Rule:
    """A host's rule on a server's tools, which are given by a glob. The server may be `*`."""

    effect: Literal["deny", "ask"]
    server: str
    tools: str = "*"


@frozen
class Link:
    """What a host has to start, in place of a server."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(factory=dict)
    # The host's variables that the link needs, by the names that the link needs them under.
    variables: Mapping[str, str] = field(factory=dict)
    # The project that it has to start in, if the host would not start it there.
    folder: Path | None = None


class Host:
    """A program that starts MCP servers. By default, its file means what one of ours would."""

    # It names the host's agent, and is the suffix for a server whose own name is taken.
    name = ""
    title = ""

    # Each project's files, the weakest first.
    project_files: tuple[str, ...] = ()
    # The ends of the paths by which its other files are known, wherever they are.
    user_file_names: tuple[str, ...] = ()
    sections: tuple[Keys, ...] = (("mcpServers",),)
    # It starts servers in the folder where the user started it, and looks for a project's files
    # there and above. An editor does neither.
    runs_in_a_terminal = False
    # An entry adds its keys to a weaker one of the same name, and does not replace it.
    merges_entries = False

    # Whether a server gets all of the host's variables.
    passes_environment = False
    # Whether the host is known to start a link in its `cwd`.
    has_cwd = True
    # Whether a project's server starts within that project, if it has no `cwd`.
    starts_in_project = True
    timeout_is_in_ms = False
    # Keys that are the host's own business.
    own_keys: tuple[str, ...] = ()
    # Keys that ask for what only the host can do, each with the reason.
    direct_keys: ClassVar[Mapping[str, str]] = {}
    # How the host spells a variable, if a link would not get it otherwise.
    variable: str | None = None
    # The `type` that a link must have.
    link_type: str | None = None
    env_key = "env"

    def user_files(self, files: Files) -> list[Path]:
        return []

    def other_projects(self, files: Files) -> list[Path]:
        """Return the projects whose files can change what the user's entries mean."""
        return []

    def wrote(self, root: Node) -> bool:
        """Tell its file by the content, where the path does not tell."""
        return False

    def servers_in(self, path: Path, project: Path | None, files: Files) -> Iterator[Listed]:
        for keys in self.sections:
            yield from self.servers_at(keys, path, project, files)

    def servers_at(
        self, keys: Keys, path: Path, project: Path | None, files: Files
    ) -> Iterator[Listed]:
        section = files.read(path).at(*keys)
        for name, table in section.entries().items() if section.is_table else ():
            if not isinstance(table.data, str):  # People write notes among their servers.
                yield Listed(self, name, table, path, (*keys, name), project)

    def why_off(self, server: Listed, files: Files) -> str | None:
        """Say which setting outside its entry keeps the host from starting a server."""
        return None

    def disabled_in(self, project: Path, files: Files, file: Path | None = None) -> list[str]:
        """Return the servers that the user's `file` turns off in one project."""
        return []

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        """Yield its rules on these servers, and a description of each that no `Rule` can say."""
        return iter(())

    def translate(self, server: Listed) -> Node:
        """Return an entry that means to us what this one means to the host. Raises `LeftDirect`."""
        table = server.whole
        entry = {key: node for key, node in table.entries().items() if key not in self.own_keys}
        for key, reason in self.direct_keys.items():
            if key in entry and not entry[key].is_empty:
                raise LeftDirect(f"`{key}` {reason}")
        self.respell(entry)
        if not self.name:
            return table.holding(table_of(entry))
        words = table.holding(table_of(entry))
        argv = words.at("command").texts() + words.at("args").texts()
        is_script = script_in(argv or [""]) is not None
        for key, node in entry.items():
            entry[key] = map_texts(node, self.placeholders, key, is_script and key != self.env_key)
        if self.timeout_is_in_ms and "timeout" in entry:
            entry["timeout"] = in_seconds(entry["timeout"])
        if "command" in entry:
            base = WORKSPACE if server.project or self.runs_in_a_terminal else "~"
            entry |= _with_paths_from(base, entry)
            if self.passes_environment:
                entry.setdefault("inherit_env", table.holding(Bare("true")))
        return table.holding(table_of(entry))

    def respell(self, entry: Entry) -> None:
        """Put our keys in place of those that `dialects` does not know, or would misread."""

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        """Spell its variables our way, in a text under an entry's `key`. By default it has none."""
        return literal(text)

    def withholds(self, variable: str) -> bool:
        """Whether this variable is an exception to `passes_environment`."""
        return False

    def why_not_wired(self, server: Listed, files: Files) -> str | None:
        """Say what a server that works through us would lose behind a link."""
        return None

    def override_of(self, server: Listed, files: Files) -> tuple[Path, Keys] | None:
        """Return the place in the user's own files for an entry that beats a project's."""
        return None

    def writing(self, path: Path) -> AbstractContextManager[object]:
        """Keep the host from writing one of its files."""
        return nullcontext()

    def link_keys(self, link: Link, table: Node) -> dict[str, Any]:
        """Return the keys that make a link of the entry `table`."""
        argv, env = link.argv, dict(link.env)
        keys: dict[str, Any] = {}
        if self.link_type or table.has("type"):
            keys["type"] = self.link_type or "stdio"
        if link.folder and not self.has_cwd:
            argv = [
                "/bin/sh",
                "-c",
                f"cd {shlex.quote(str(link.folder))} && exec {shlex.join(argv)}",
            ]
        keys |= {"command": argv[0], "args": list(argv[1:])}
        if link.folder and self.has_cwd:
            keys["cwd"] = str(link.folder)
        for ours, theirs in link.variables.items():
            if theirs.startswith("workspace"):
                env[ours] = f"${{{theirs}}}"
            elif self.variable:
                env[ours] = self.variable.format(theirs)
        return keys | ({self.env_key: env} if env else {})


def map_texts(node: Node, change: Callable[..., str], *arguments: object) -> Node:
    if node.is_table:
        changed = {key: map_texts(it, change, *arguments) for key, it in node.entries().items()}
        return node.holding(table_of(changed))
    if node.is_list:
        return node.holding([map_texts(it, change, *arguments) for it in node.items()])
    if isinstance(node.data, str) and (text := change(node.data, *arguments)) != node.data:
        return node.holding(text)
    return node


def respelt(text: str, pattern: str, spell: Callable[[re.Match[str]], str]) -> str:
    """Have `spell` write each of a host's placeholders, and protect all the other text."""
    found = re.compile(rf"{pattern}|(?P<other>\$\{{)")
    return found.sub(lambda match: literal(match[0]) if match["other"] else spell(match), text)


def editor_placeholders(text: str, key: str, is_script: bool) -> str:
    """In a script, a plain `${NAME}` is the shell's. Elsewhere it can only be meant for us."""
    names = r"workspace\w+|userHome|pathSeparator|/|(?:env|input|command|config):[^{}]+"
    plain = "" if is_script else r"|\w+(?::-[^{}]*)?"
    return respelt(text, rf"\$\{{(?:{names}{plain})\}}", lambda match: match[0])


def in_seconds(milliseconds: Node) -> Node:
    try:
        return milliseconds.holding(Bare(f"{float(milliseconds.text()) / 1000:.12g}"))
    except ValueError:
        raise milliseconds.error("expected a number of milliseconds") from None


def rules_for(
    effect: Literal["deny", "ask"], glob: str, prefixes: Mapping[str, str]
) -> Iterator[Rule]:
    """Read a glob over a host's names for tools. Those of each server start with its prefix."""
    rests = {}
    for server, prefix in prefixes.items():
        for cut in range(len(glob), 0, -1):
            if fnmatchcase(prefix, glob[:cut]):
                rests[server] = glob[cut - glob[:cut].endswith("*") :]
                break
    if 1 < len(rests) == len(prefixes) and len(set(rests.values())) == 1:
        rests = {"*": rests.popitem()[1]}
    return (Rule(effect, server, tools) for server, tools in rests.items() if tools)


def _with_paths_from(base: str, entry: Entry) -> Entry:
    """A host's relative paths start where it starts servers, and ours at the file."""
    moved = {}
    for key, node in entry.items():
        if not isinstance(node.data, str) or node.data[:1] in ("", "/", "~", "$"):
            continue
        if key in ("cwd", "envFile") or (key == "command" and _RELATIVE_PROGRAM.match(node.data)):
            moved[key] = node.holding(f"{base}/{node.data.removeprefix('./')}".removesuffix("/."))
    return moved


def _merged(weak: Node, strong: Node) -> Node:
    if not (weak.is_table and strong.is_table):
        return strong
    below, above = weak.entries(), strong.entries()
    both = {key: _merged(below[key], node) for key, node in above.items() if key in below}
    return strong.holding(table_of(below | above | both))
