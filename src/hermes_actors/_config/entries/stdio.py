"""The process that an entry starts: its `command`, `args`, `env` and `isolation`."""

import os
import re

from attrs import evolve

from ..._errors import ConfigError
from ..hosts.dialects import Entry
from ..models import Isolation, Server
from ..reader import Reader, keys_of
from ..shell import script_in, split_words
from ..syntax.document import Node
from ..syntax.json import parse_json
from ..syntax.spelling import FALSE, TRUE, fold, put
from ..variables import PLACEHOLDER, literal

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_ENV_NAME = re.compile(r"[\w.()-]+")

_ISOLATION_LISTS = ("read", "write", "engine")
_CONFINING = ("read", "write", "network", "memory_mb", "max_processes")


def with_program(server: Server, entry: Entry, reader: Reader) -> Server:
    node = entry["command"]
    words = _command_words(node, reader, has_args="args" in entry)
    env = entry["env"].entries() if "env" in entry else {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0].text())):
        if assignment[1] in env:
            raise node.error(f"sets {assignment[1]}, and so does `env`; keep one of the two")
        env[assignment[1]] = words.pop(0).holding(assignment[2])
    if not words or not (command := reader.word(words[0])):
        raise node.error("names no program; give the one that starts the server")
    if "://" in command:
        raise node.error("is an address; put it under `url`")
    args = words[1:] + (_arguments(entry["args"], reader) if "args" in entry else [])
    is_our_file = "/" in command and server.isolation.type != "container"
    with reader.variables.leaving_agents_own() as names:
        server = evolve(
            server,
            args=tuple(reader.origin.expand_home(reader.text(arg)) for arg in args),
            env=read_environment(env, reader),
        )
    server = evolve(
        server,
        command=str(reader.origin.resolve(command)) if is_our_file else command,
        inherit_env=switch_or_names(entry.get("inherit_env"), reader),
        agent_variables=tuple(names),
    )
    if script_in([command, *server.args]) is None:
        warn_of_bare_variables([*words[:1], *args, *env.values()], reader)
    warn_of_bare_variables([entry["cwd"]] if "cwd" in entry else [], reader)
    return server


def switch_or_names(node: Node | None, reader: Reader) -> bool | tuple[str, ...]:
    if node is None or node.is_null:
        return False
    is_switch = not node.is_list and reader.word(node).lower() in TRUE | FALSE
    return reader.boolean(node) if is_switch else reader.words(node)


def warn_of_bare_variables(nodes: list[Node], reader: Reader) -> None:
    for node in nodes:
        for name in re.findall(r"(?<!\$)\$([A-Za-z_]\w*)", node.text()):
            if name in reader.variables:
                reader.warn(node, f"${name} is passed on as typed; write ${{{name}}} for its value")


def _command_words(node: Node, reader: Reader, *, has_args: bool) -> list[Node]:
    if node.is_list:
        return node.items()
    typed = node.text().strip().removeprefix("$ ")  # A prompt, copied from a README.
    if re.fullmatch(PLACEHOLDER, typed):  # A variable may hold the whole line.
        typed = literal(reader.word(node))

    def is_file(text: str) -> bool:
        return os.path.isfile(reader.origin.resolve(reader.word(node.holding(text))))

    # The longest start of the line that names a file is the program, spaces and all.
    ends = [gap.start() for gap in re.finditer(r"\s+|$", _mask_placeholders(typed[:4096]))]
    for end in reversed(ends):
        if "/" in reader.word(node.holding(typed[:end])) and is_file(typed[:end]):
            return [node.holding(word) for word in [typed[:end], *split_words(typed[end:], node)]]
    if len(ends) > 1 and is_file(typed):
        return [node.holding(f"./{typed}")]
    if re.match(r"[A-Za-z]:\\", typed):
        return [node]
    words = split_words(typed, node)
    # With `args` beside it, a path that is not there yet is still one path.
    if has_args and len(words) > 1 and typed.startswith(("/", "~/", "./")) and " -" not in typed:
        return [node]
    return [node.holding(word) for word in words]


def _mask_placeholders(text: str) -> str:
    return re.sub(PLACEHOLDER, lambda match: "_" * len(match[0]), text)


def _arguments(node: Node, reader: Reader) -> list[Node]:
    if not isinstance(node.data, str):
        return [_checked_argument(item, reader) for item in node.items()]
    line = node.data.strip()
    if not (line.startswith("[") and line.endswith("]")):
        if re.fullmatch(r"(?:\S+, +)+\S+", line):
            raise node.error("looks like a list with no brackets; add them, or drop the commas")
        return [node.holding(word) for word in split_words(line, node)]
    try:
        return node.holding(parse_json(line, node.file)).items()
    except ConfigError:
        raise node.error("looks like a list inside quotes; remove the outer quotes") from None


def _checked_argument(node: Node, reader: Reader) -> Node:
    if node.is_null and not node.text():
        raise node.error('has no value; remove it, or write "" for an empty argument')
    if re.fullmatch(r"--?[\w-]+ +\S+", node.text()):
        reader.warn(node, "is passed as one argument; make two items of a flag and its value")
    return node


def read_environment(env: Entry, reader: Reader) -> dict[str, str]:
    values = {}
    for name, node in env.items():
        if not _ENV_NAME.fullmatch(name):
            raise node.error("is not a variable's name; write `NAME: value`")
        if node.is_null and node.text() == "~":
            raise node.error('could mean nothing or your home folder; write "" or "~"')
        if node.is_null and node.text():
            continue
        value = reader.text(node)
        parts = value.split(os.pathsep) if name.endswith("PATH") else [value]
        values[name] = os.pathsep.join(map(reader.origin.expand_home, parts))
    return values


def read_isolation(entry: Entry, reader: Reader, default: str) -> Isolation:
    """Any doubt refuses the entry, so that it never runs unconfined by mistake."""
    node = entry.get("isolation")
    keys = {} if node is None else {"type": node}
    if node is not None and node.is_table:
        keys = reader.known_keys(node, keys_of(Isolation))
    if "image" in entry:
        put(keys, "image", entry["image"])
    keys = {key: value for key, value in keys.items() if not value.is_null}
    if not keys:
        return Isolation(type="inline" if default == "inline" else "process")
    place = node or entry["image"]
    if "type" not in keys:
        keys["type"] = place.holding("container" if "image" in keys else "sandbox")
    elif (word := fold(reader.word(keys["type"]))) in {*TRUE, *FALSE, "none"}:
        keys["type"] = keys["type"].holding("sandbox" if word in TRUE else default)

    isolation = reader.build(
        Isolation, {k: v for k, v in keys.items() if k not in _ISOLATION_LISTS}
    )
    if (isolation.type == "container") != bool(isolation.image):
        raise place.error("`container` and an `image` go together; give both or neither")
    if isolation.image and isolation.image.startswith("-"):
        raise keys["image"].error("is not the name of an image")
    for key in keys.keys() & _CONFINING if not isolation.confines else ():
        raise keys[key].error("has an effect only in a `sandbox` or a `container`")
    grants = {}
    for key in ("read", "write"):
        items = keys[key].items() if key in keys else []
        grants[key] = tuple(map(reader.path, items))
        for item, path in zip(items, grants[key], strict=True):
            reader.file(item, path, os.path.exists)
    words = keys["engine"].items() if "engine" in keys else []
    engine = tuple(map(reader.word, words))
    return evolve(isolation, read=grants["read"], write=grants["write"], engine=engine)
