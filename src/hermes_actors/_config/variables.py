"""`${...}` in values, and the .env files that feed it."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from .._errors import ConfigError
from .._home import find_home
from .._text import for_the_system
from .origin import Origin
from .secrets import Secrets
from .syntax.document import Node, shown
from .syntax.text import MAX_BYTES, file_error, read_text

# One level of braces may nest, for `${A:-${B}}`.
PLACEHOLDER = r"\$\{(?:[^{}]++|\{[^{}]*+\})*+\}"
# What a draft's variables are filled in with.
STAND_IN = "unknown.invalid"
_ESCAPE = "$${"
_MAX_SECOND_PASS = 100
_EXPANDABLE = re.compile(f"{re.escape(_ESCAPE)}|{PLACEHOLDER}")

# Answers `${scheme:argument}`, or raises the error of the node that asked.
Provider = Callable[[str, Node], str]


def literal(text: str) -> str:
    """Protect text from expansion."""
    return text.replace("${", _ESCAPE)


class Variables:
    """The variables of one configuration: the environment, with its .env files in layers."""

    def __init__(
        self, origin: Origin, environ: Mapping[str, str], secrets: Secrets, warnings: list[str]
    ) -> None:
        self.files: list[Path] = []
        # What `secrets.command` has printed.
        self.printed: dict[str, str] = {}
        self.unknown_places: set[str] = set()
        self._origin = origin
        self._environ = environ
        self._is_hermes = origin.is_hermes
        self._secrets = secrets
        self._warnings = warnings
        self._built_in = _editor_variables(origin)
        self._providers: dict[str, Provider] = {
            "env": self._require,
            "file": self._read_secret,
            "input": _ask_the_editor,
            "command": _ask_the_editor,
            "config": _ask_the_editor,
            "agent": self._leave_to_agent,
        }
        self._agents_own: dict[str, None] | None = None
        ours = find_home(environ) / ".env"
        self._suggested_file = origin.folder / ".env" if origin.path else ours
        # The first layer that has a name wins.
        self._layers = ChainMap(dict(environ))
        if origin.is_draft:
            self._providers |= {"env": self._stand_in, "file": self._stand_in}
            return
        if origin.is_hermes:
            managed = Path(environ.get("HERMES_MANAGED_DIR", "").strip() or "/etc/hermes")
            self._layer(origin.folder / ".env", overrides=True)
            self._layer(origin.folder / ".op.env")
            self._layer(managed / ".env", overrides=True)
        self._layer(ours)
        if origin.path and not origin.is_hermes and origin.folder != ours.parent:
            self._layer(origin.folder / ".env")

    def move_to(self, origin: Origin) -> None:
        self._origin, self._built_in = origin, _editor_variables(origin)

    def __contains__(self, name: str) -> bool:
        return name in self._layers

    def peek(self, name: str) -> str | None:
        """Return a value that is not to be taken for a secret."""
        return self._layers.get(name)

    def get(self, name: str) -> str | None:
        value = self._layers.get(name)
        if value is not None:
            self._secrets.add_named(name, value)
            if value != self._environ.get(name):
                self._secrets.suspect(value)
        return value

    def expand(self, text: str, node: Node) -> str:
        """Fill in the placeholders."""
        room = MAX_BYTES

        def fill(match: re.Match[str]) -> str:
            nonlocal room
            value = self._replace(match[0], node)
            if (room := room - len(value)) < 0:
                raise node.error("its variables expand to over 5 MB; use fewer or shorter ones")
            return value

        if "${" in _EXPANDABLE.sub("_", text):
            self._warnings.append(node.say("has a ${ with no }, which is passed on as typed"))
        return _EXPANDABLE.sub(fill, text)

    @contextmanager
    def leaving_agents_own(self) -> Iterator[dict[str, None]]:
        """Let each `${agent:NAME}` stand as it is, and gather the names."""
        self._agents_own = {}
        try:
            yield self._agents_own
        finally:
            self._agents_own = None

    def read_env_file(self, path: Path) -> dict[str, str]:
        if self._origin.is_draft:
            return {}
        self.files.append(path)
        return self._parse_env(read_text(path), str(path), expand=True)

    def add_secrets(self, text: str, where: str) -> None:
        """Fill the gaps from dotenv lines whose values are all secret, and all literal."""
        self.add_printed(self._parse_env(text, where, expand=False))

    def add_printed(self, values: dict[str, str]) -> None:
        self.printed = values
        self._layers.maps.append(values)
        for value in values.values():
            self._secrets.add(value)

    def _parse_env(self, text: str, path: str, *, expand: bool) -> dict[str, str]:
        # The library's own entry points read os.environ and log, so we drive its parser.
        values: dict[str, str] = {}
        known = ChainMap(values, self._layers)
        room = MAX_BYTES
        for binding in parse_stream(io.StringIO(text)):
            typed = binding.original.string
            line = binding.original.line + typed.count("\n", 0, len(typed) - len(typed.lstrip()))
            if binding.error:
                remark = "ignored: write NAME=value, and close any quotes"
                self._warnings.append(Node("", path, line).say(remark))
            elif binding.key and binding.value is not None:
                atoms = parse_variables(binding.value)
                parts = [atom.resolve(known) for atom in atoms] if expand else [binding.value]
                if (room := room - sum(map(len, parts))) < 0:
                    raise file_error(path, line, "its values expand to over 5 MB")
                values[binding.key] = "".join(parts)
        return values

    def _layer(self, path: Path, *, overrides: bool = False) -> None:
        # Not a folder: `.env` is also a common name for a virtual environment.
        if not os.path.isfile(path):
            self.files.append(path)
            return
        if not os.access(path, os.R_OK):
            self._warnings.append(Node("", str(path)).say("ignored: no permission to read it"))
            return
        position = 0 if overrides else len(self._layers.maps)
        self._layers.maps.insert(position, self.read_env_file(path))

    def _replace(self, placeholder: str, node: Node) -> str:
        if placeholder == _ESCAPE:
            return "${"
        name, has_default, default = placeholder[2:-1].partition(":-")
        name = name.strip()
        if name in self._built_in:
            return self._built_in[name]
        scheme, colon, argument = name.partition(":")
        if not colon:
            scheme, argument = "env", name
        scheme, argument = scheme.strip().lower(), argument.strip()
        if has_default and scheme == "agent":
            raise node.error("an agent's own value has no default, which would be another's")
        if has_default and scheme == "env" and not self._origin.is_draft:
            return self.get(argument) or self.expand(default, node)
        if scheme not in self._providers or not argument:
            raise node.error(
                "only ${NAME}, ${env:NAME}, ${NAME:-default}, ${file:PATH} and ${agent:NAME} can "
                "be filled in; write $${ for a ${ that is meant as text"
            )
        return self._providers[scheme](argument, node)

    def _leave_to_agent(self, name: str, node: Node) -> str:
        if self._agents_own is None:
            raise node.error(
                "${agent:NAME} goes only in a server's `env`, `args`, `url` or `headers`, or in an "
                "HTTP API's `headers`"
            )
        if not re.fullmatch(r"\w+", name):
            raise node.error("expected ${agent:NAME}, with a name from the agent's `env`")
        self._agents_own[name] = None
        return f"${{agent:{name}}}"

    def _stand_in(self, name: str, node: Node) -> str:
        self.unknown_places.add(node.say(""))
        return f"{name.encode(errors='replace').hex()}.{STAND_IN}"

    def _read_secret(self, name: str, node: Node) -> str:
        name = self.expand(name, node)
        path = self._origin.folder / for_the_system(self._origin.expand_home(name))
        self.files.append(path)
        try:
            value = read_text(path).rstrip("\n")
        except ConfigError as error:
            raise node.error(self._secrets.hidden_in(str(error))) from None
        self._secrets.add(value)
        return value

    def _require(self, name: str, node: Node) -> str:
        value = self.get(name)
        if value is not None:
            return self._second_pass(value) if self._is_hermes else value
        raise node.error(
            f"the variable {shown(name)} is not set; set it in the environment or in "
            f"{self._suggested_file}, or write $${{ for a ${{ meant as text"
        )

    def _second_pass(self, value: str) -> str:
        """Hermes fills in a variable's own value once more, and keeps what it cannot fill in."""

        def fill(match: re.Match[str]) -> str:
            found = self.get(match[1])
            return match[0] if found is None else found

        return re.sub(r"\$\{ *(?:env: *)?(\w++) *\}", fill, value, count=_MAX_SECOND_PASS)


def _ask_the_editor(name: str, node: Node) -> str:
    variable = re.sub(r"\W", "_", shown(name)).upper()
    raise node.error(
        f"only an editor can supply `{shown(name)}`; write ${{{variable}}} instead, and set that "
        "variable in the environment or in a .env file beside this one"
    )


def _editor_variables(origin: Origin) -> dict[str, str]:
    return {
        "userHome": str(origin.user_home),
        "workspaceFolder": str(origin.workspace),
        "workspaceRoot": str(origin.workspace),
        "workspaceFolderBasename": origin.workspace.name,
        "pathSeparator": os.sep,
        "/": os.sep,
    }
