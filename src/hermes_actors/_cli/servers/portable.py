"""An entry of another file, written so that it means the same in ours and holds no secret."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from attrs import frozen

from ..._config.entries.servers import read_server
from ..._config.hosts.dialects import normalise
from ..._config.models import Server
from ..._config.origin import Origin, in_project
from ..._config.reader import Reader, keys_of
from ..._config.secrets import Secrets, names_a_credential
from ..._config.syntax.document import Node, table_of
from ..._config.syntax.files import from_mapping
from ..._config.syntax.spelling import FALSE, TRUE, sort_keys
from ..._config.variables import PLACEHOLDER, literal
from ..._errors import ConfigError

PIECE = re.compile(rf"(\$\$\{{|{PLACEHOLDER})")
VARIABLE = re.compile(r"\$\{ *(?:env: *)?(\w+) *(:-.*)?\}", re.S)
_EDITOR_INPUT = re.compile(r"\$\{input:([^{}]+)\}")
_TOKEN_LIKE = re.compile(r"(?=.*\d)[\w=+-]{20,}")
_ALWAYS_SET = re.compile(
    r"HOME|USER|LOGNAME|PATH|SHELL|TERM|HERMES_ACTORS_HOME|userHome|pathSeparator"
)
_PATH_KEYS = ("cwd", "ssl_verify", "client_cert", "client_key", "env_file", "found_in")
# What these come to depends on a file or on variables that may change, so they stay as typed.
_READ_AT_EACH_START = ("env_file", "env_http_headers")


@frozen
class Portable:
    """An entry as it is to be written in our file."""

    entry: dict[str, Any]
    # What the entry resolves to, with each variable that is not set standing for its own name.
    server: Server
    # What must be added to our .env, and what the user has yet to set.
    secrets: dict[str, str]
    unset: list[str]
    # Whatever else the user should hear of, as sentences with no full stop.
    remarks: list[str]
    # The variables that the other program filled in, and the values that it asked its user for.
    variables: list[str]
    inputs: list[str]


def make_portable(
    name: str,
    table: Node,
    origin: Origin,
    target: Origin,
    taken: Mapping[str, str],
    project: Path | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Portable:
    """`taken` holds the secrets of other entries that are on their way into our .env."""
    origin, target = (it._replace(project=project or Path.cwd()) for it in (origin, target))
    source, ours = Reader(origin, environ), Reader(target, {**environ, **taken})
    read_late, _ = sort_keys(table, _READ_AT_EACH_START)
    rest = {key: node for key, node in table.entries().items() if node not in read_late.values()}
    normal = normalise(table.holding(table_of(rest)), source) | read_late
    typed = {key: node.as_typed() for key, node in normal.items() if key != "name"}
    typed = {key: it for key, it in typed.items() if it or key not in ("env", *read_late)}
    inputs = re.findall(_EDITOR_INPUT, json.dumps(typed))
    typed = map_text(typed, lambda text, _: _EDITOR_INPUT.sub(_variable_for_input, text))
    unset = sorted(set(_unset_variables(typed, source)))
    stand_ins = {it: _stand_in(it, typed) for it in unset if it not in ours.variables}
    borrowed = {it: ours.variables.get(it) or _stand_in(it, typed) for it in unset}
    ignored = [said for said in source.warnings if f"{table.key}." in said]
    source = Reader(origin, {**environ, **borrowed})
    # Each value goes back to its node, so that an error names the key and the line in the file.
    placed = {
        key: normal[key].holding(it.data) for key, it in from_mapping(typed).entries().items()
    }
    try:
        server = resolve(name, table.holding(table_of(placed)), source)
    except ConfigError as error:
        raise ConfigError(
            f"{error}. Not set: {', '.join(unset)}" if unset else str(error)
        ) from None
    if server.oauth is None and server.url and "oauth" in typed:
        typed["oauth"] = False
    elif server.oauth is None or server.oauth.is_on_demand:
        typed.pop("oauth", None)

    lifter = _Lifter(name, table, source, ours, secrets_of(server, source.secrets), unset, environ)
    entry = map_text(_with_full_paths(typed, server, origin), lifter.rewrite)
    ours = Reader(target, {**environ, **taken, **stand_ins, **lifter.secrets})
    with ours.reading_from(in_project(target, project) if project else target):
        result = resolve(name, table.holding(from_mapping(entry).data), ours)
    for key in keys_of(Server):
        if getattr(result, key) != getattr(server, key):
            raise table.error(f"its `{key}` would mean something else here; use full paths in it")
    if folder := _folder_of(server):
        entry.setdefault("found_in", literal(folder))
    remarks = [said.rpartition(f"{table.key}.")[2] for said in ignored]
    return Portable(
        entry, server, lifter.secrets, list(stand_ins), remarks, variables_in(typed), inputs
    )


def variables_in(entry: dict[str, Any]) -> list[str]:
    """Return the variables that an entry names, but for those that every program is given."""
    names = re.findall(r"(?<!\$)\$\{ *(?:env: *)?(\w+) *(?::-|\})", json.dumps(entry))
    if isinstance(headers := entry.get("env_http_headers"), dict):
        names += map(str, headers.values())
    return sorted({name for name in names if not _ALWAYS_SET.fullmatch(name)})


def only_in_the_shell(entry: dict[str, Any], target: Origin) -> list[str]:
    """An editor that is started from a menu has little more than a login has."""
    reader = Reader(target, usual_variables())
    return sorted(os.environ.keys() & set(_unset_variables(entry, reader)))


def usual_variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if _ALWAYS_SET.fullmatch(k)}


def _stand_in(variable: str, entry: dict[str, Any]) -> str:
    start = VARIABLE.match(str(entry.get("url")))
    return f"https://{variable}.invalid" if start and start[1] == variable else variable


def _folder_of(server: Server) -> str | None:
    """Where this shell finds the command, unless any PATH would find it there."""
    if not server.command or "/" in server.command or server.isolation.type == "container":
        return None
    folder = os.path.dirname(shutil.which(server.command) or "")
    return folder if os.path.isabs(folder) and folder not in os.defpath.split(os.pathsep) else None


class _Lifter:
    """Moves into our .env the secrets, and the variables that only the other program has."""

    def __init__(
        self,
        name: str,
        table: Node,
        source: Reader,
        ours: Reader,
        known: set[str],
        unset: list[str],
        environ: Mapping[str, str],
    ) -> None:
        self.secrets: dict[str, str] = {}
        self._name, self._table, self._source, self._ours = name, table, source, ours
        self._unset, self._environ = unset, environ
        longest_first = sorted(known, key=len, reverse=True)
        self._secret = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def rewrite(self, text: str, key: str) -> str:
        def lift(match: re.Match[str]) -> str:
            return self._save(match[0], key)

        whole = text.replace("$${", "${")
        is_word = re.fullmatch(r"(?i)true|false|[01]|[~./].*|", whole, re.S)
        is_weak_password = key.isupper() and names_a_credential(key) and not is_word
        if key == "inherit_env":
            return text
        if literal(whole) == text and (is_weak_password or self._secret.fullmatch(whole)):
            return self._save(whole, key)
        return "".join(
            self._placeholder(piece) if index % 2 else self._secret.sub(lift, piece)
            for index, piece in enumerate(PIECE.split(text))
        )

    def _placeholder(self, text: str) -> str:
        if text.startswith("${file:") and not text.startswith(("${file:~", "${file:$")):
            return f"${{file:{self._source.origin.resolve(text[7:-1].strip())}}}"
        variable = VARIABLE.fullmatch(text)
        if variable and variable[1] in self._unset:
            return f"${{{variable[1]}}}"
        value = self._source.variables.expand(text, self._table)
        try:
            is_same = self._ours.variables.expand(text, self._table) == value
        except ConfigError:
            is_same = False
        if variable and variable[1] in self._source.variables and not is_same:
            return self._keep(value, variable[1])
        if (
            variable
            and variable[2]
            and variable[1] not in self._source.variables
            and self._secret.fullmatch(value)
        ):
            return f"${{{variable[1]}:-{self._save(value, variable[1])}}}"
        return text if is_same else literal(value)

    def _save(self, value: str, key: str) -> str:
        """A client's variables beat our .env, so the name must be one that no client has."""
        return self._keep(value, f"saved_{self._name}_{key}")

    def _keep(self, value: str, wanted: str) -> str:
        stem = re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", wanted, flags=re.ASCII)).upper()
        for number in count(1):
            name = stem if number == 1 else f"{stem}_{number}"
            if name not in self._ours.variables:
                if self.secrets.setdefault(name, value) == value:
                    break
            elif name not in self._environ and self._ours.variables.get(name) == value:
                break
        return f"${{{name}}}"


def resolve(name: str, table: Node, reader: Reader) -> Server:
    return read_server(name, table, normalise(table, reader), reader)


def secrets_of(server: Server, secrets: Secrets) -> set[str]:
    """Better to move a setting than to leave a key, so whatever looks like one counts."""
    secrets.add_server(server)
    for value in server.env.values():
        secrets.suspect(value)
    urls = [text for text in [server.url or "", *server.args] if "://" in text]
    for word in [*server.args, *(part for url in urls for part in re.split("[/?]", url))]:
        if _TOKEN_LIKE.fullmatch(word) and not word.startswith("-"):
            secrets.suspect(word)
    return secrets.values


def _with_full_paths(entry: dict[str, Any], server: Server, origin: Origin) -> dict[str, Any]:
    def full(text: str, key: str = "") -> str:
        is_relative = not text.startswith(("/", "~", "${")) and text.lower() not in TRUE | FALSE
        return str(origin.resolve(text)) if is_relative else text

    entry = dict(entry)
    for key in entry.keys() & set(_PATH_KEYS):
        paths = entry[key]  # A certificate's third item is its passphrase.
        is_list = key == "client_cert" and isinstance(paths, list)
        entry[key] = map_text(paths[:2], full) + paths[2:] if is_list else map_text(paths, full)
    command = entry.get("command")
    if isinstance(command, str) and (server.command or "").startswith("/"):
        program, space, rest = command.partition(" ")
        if full(command) == server.command:
            entry["command"] = full(command)
        elif full(program) == server.command:
            entry["command"] = full(program) + space + rest
    return entry


def _unset_variables(entry: dict[str, Any], reader: Reader) -> Iterator[str]:
    for piece in PIECE.findall(json.dumps(entry)):
        if variable := VARIABLE.fullmatch(piece):
            try:
                reader.variables.expand(piece, Node("", ""))
            except ConfigError:
                yield variable[1]


def _variable_for_input(match: re.Match[str]) -> str:
    return "${" + re.sub(r"\W", "_", match[1], flags=re.ASCII).upper() + "}"


def map_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """`change` gets each text, and the key that it stands under."""
    if isinstance(value, dict):
        return {name: map_text(each, change, name) for name, each in value.items()}
    if isinstance(value, list):
        return [map_text(each, change, key) for each in value]
    return change(value, key) if isinstance(value, str) else value
