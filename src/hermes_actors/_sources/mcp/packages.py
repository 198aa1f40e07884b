"""Which packages of the public registries a command would fetch and run.

What is found here is sent to a third party. So in any doubt nothing is found: after an option that
we do not know, the next word may be its value, and with a registry set, the name may be private.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import frozen

from ..._config.shell import program_name

# Where the machine's own settings for npm, pip and uv are.
SYSTEM_FOLDERS = ("/etc", "/etc/xdg", "/usr/local/etc", "/Library/Application Support")

_NPM_SPEC = re.compile(
    r"(?:[\w@./-]+@npm:)?(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)"
    r"(?:@(?!\.)(?P<version>[\w.+^~<>=*| -]*))?",
    re.ASCII,
)
_NPM_VERSION = re.compile(r"[=v]*(\d+\.\d+\.\d+(?:[-+][\w.+-]+)?)")
_PYPI_SPEC = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*) *(?:\[[\w., -]*\])? *"
    r"(?P<version>@(?:latest|v?\d[\w.!+]*)|[<>=!~][\w.*+!<>=~, -]*)?",
    re.ASCII,
)
_PYPI_VERSION = re.compile(r"(?:@|===?) *v?(\d[\w.!+]*)")
_FILE = re.compile(r".*\.(tgz|tar|tar\.\w+|zip|whl|py)", re.I)
_PYTHON_INDEX = re.compile(
    r"""^[\s\["']*(\w+\.)?((extra|default|no)[-_])?(index([-_]url)?|find[-_]links)["']?\s*[=:\]]""",
    re.I | re.M,
)
_PYTHON_INDEX_VARIABLE = re.compile(r"(UV|PIP)_((EXTRA_|DEFAULT_|NO_)?INDEX(_URL)?|FIND_LINKS)")


@frozen
class Package:
    """A package of a public registry, as OSV names it."""

    ecosystem: Literal["npm", "PyPI"]
    name: str
    # The version is known only if the command names one exactly.
    version: str | None

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.version]))


@frozen(kw_only=True)
class _Runner:
    """A program's options, as patterns. Those that choose a registry are left out on purpose."""

    switches: str
    with_a_value: str
    # These name the package, in place of the first argument.
    naming: str
    # These name more packages.
    adding: str = ""


_NPX = _Runner(
    switches=r"-[yqsfd]|--(yes|quiet|silent|verbose|force|prefer-(on|off)line|ignore-scripts"
    r"|ignore-existing|legacy-peer-deps|no-(audit|fund|progress|update-notifier|warnings))",
    with_a_value=r"-c|--(call|cache|loglevel|node-options|shell|script-shell|before)",
    naming=r"-p|--package",
)
_UVX = _Runner(
    switches=r"-(q+|v+|[nU])|--(quiet|verbose|isolated|refresh|reinstall|upgrade|offline|native-tls"
    r"|system-certs|compile-bytecode|(no-)?managed-python"
    r"|no-(cache|config|progress|build|binary|env-file|python-downloads))",
    with_a_value=r"-[pcbP]|--(python(-preference)?|(build-)?constraints?|overrides?|prerelease|color"
    r"|resolution|exclude-newer|cache-dir|link-mode|directory|with-(editable|requirements)"
    r"|(refresh|reinstall|upgrade)-package)",
    naming=r"--from",
    adding=r"-w|--with",
)
_PIPX = _Runner(
    switches=r"-(q+|v+)|--(quiet|verbose|no-cache|system-site-packages|fetch-missing-python)",
    with_a_value=r"--python|--backend",
    naming=r"--spec",
    adding=r"--with",
)
_RUNNERS = {
    ("npx",): _NPX,
    ("uvx",): _UVX,
    ("uv", "tool", "run"): _UVX,
    ("pipx", "run"): _PIPX,
}


def may_fetch(command: str) -> bool:
    """A cheap first test, which spares other servers all the rest."""
    return program_name(command) in ("env", *(words[0] for words in _RUNNERS))


def public_packages(argv: Sequence[str], env: Mapping[str, str], cwd: Path) -> list[Package]:
    """Blocks, to read the settings of npm, pip and uv. `env` is all that the command gets."""
    program, *args = argv
    if program_name(program) == "env":
        while args and (assignment := re.fullmatch(r"(\w+)=(.*)", args[0], re.S)):
            env, args = {**env, assignment[1]: assignment[2]}, args[1:]
        return public_packages(args, env, cwd) if args else []
    words = (program_name(program), *args)
    for start, runner in _RUNNERS.items():
        if words[: len(start)] == start:
            specs = _specs(runner, words[len(start) :])
            if runner is _NPX:
                return list(_from_npm(specs, Path(program), env, cwd))
            return list(_from_pypi(specs, env, cwd, uses_pip=runner is _PIPX))
    return []


def _specs(runner: _Runner, args: Sequence[str]) -> list[str]:
    named: list[str] = []
    added: list[str] = []
    words = iter(args)
    for word in words:
        if word == "--" or not word.startswith("-"):
            first = next(words, "") if word == "--" else word
            return [*(named or [first]), *added]
        option, is_joined, value = word.partition("=")
        if re.fullmatch(runner.switches, option):
            continue
        value = value if is_joined else next(words, "")
        if re.fullmatch(runner.naming, option):
            named.append(value)
        elif re.fullmatch(runner.adding, option):
            added += re.split(r",(?= *[A-Za-z])(?![^\[]*\])", value)
        elif not re.fullmatch(runner.with_a_value, option):
            return []
    return [*named, *added]


def _from_npm(
    specs: list[str], program: Path, env: Mapping[str, str], cwd: Path
) -> Iterator[Package]:
    settings = {
        name.lower().removeprefix("npm_config_"): value
        for name, value in env.items()
        if name.lower().startswith("npm_config_") and value
    }
    folders = [cwd, *cwd.parents]
    user = _read(cwd / settings.get("userconfig", _home(env) / ".npmrc"))
    prefix = re.search(r"(?m)^\s*prefix\s*=\s*(.*\S)", user)
    prefixes = [settings.get("prefix"), env.get("PREFIX"), prefix and os.path.expanduser(prefix[1])]
    roots = [program.parent.parent, *(cwd / it for it in prefixes if it)]
    files = [
        *(it / ".npmrc" for it in folders),
        *(it / "etc/npmrc" for it in roots),
        *(Path(it, "npmrc") for it in SYSTEM_FOLDERS),
        cwd / settings.get("globalconfig", os.devnull),
    ]
    text = "\n".join([user, *map(_read, files)])
    keys = {*settings, *re.findall(r"""(?m)^\s*["']?([^\s="']+)["']?\s*=""", text.lower())}
    # npx runs what the project or the machine has installed, which may have come from anywhere.
    places = [it / "node_modules" / below for it in folders for below in ("", ".bin")]
    places += [it / below for it in roots for below in ("lib/node_modules", "bin")]
    for spec in specs:
        if (match := _NPM_SPEC.fullmatch(spec)) is None or _FILE.fullmatch(spec):
            continue
        name, exact = match["name"], _NPM_VERSION.fullmatch(match["version"] or "")
        is_private = keys & {"registry", f"{name.partition('/')[0].lower()}:registry"}
        is_here = not match["version"] and any(os.path.lexists(it / name) for it in places)
        if not (is_private or is_here):
            yield Package("npm", name, exact[1] if exact else None)


def _from_pypi(
    specs: list[str], env: Mapping[str, str], cwd: Path, *, uses_pip: bool
) -> Iterator[Package]:
    home = _home(env)
    folders = [
        *(env.get("XDG_CONFIG_HOME") or home / ".config", home / "Library/Application Support"),
        *filter(None, env.get("XDG_CONFIG_DIRS", "").split(os.pathsep)),
        *SYSTEM_FOLDERS,
    ]
    files = [Path(it, "uv/uv.toml") for it in folders]
    files.append(cwd / (env.get("UV_CONFIG_FILE") or os.devnull))
    if uses_pip:  # pipx may use either installer.
        files += [Path(it, name) for it in folders for name in ("pip.conf", "pip/pip.conf")]
        files += [home / ".pip/pip.conf", cwd / (env.get("PIP_CONFIG_FILE") or os.devnull)]
    variables = [it for it in env if env[it] and _PYTHON_INDEX_VARIABLE.fullmatch(it)]
    if any(uses_pip or it.startswith("UV") for it in variables):
        return
    if any(_PYTHON_INDEX.search(_read(it)) for it in files):
        return
    data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    tools = Path(env.get("UV_TOOL_DIR") or data / "uv/tools")
    for spec in specs:
        if (match := _PYPI_SPEC.fullmatch(spec.strip())) is None or _FILE.fullmatch(spec):
            continue
        name = re.sub(r"[-_.]+", "-", match["name"]).lower()
        exact = _PYPI_VERSION.fullmatch(match["version"] or "")
        # uvx runs a tool that is installed, and pipx a script that is here.
        is_here = os.path.isfile(cwd / spec) if uses_pip else os.path.isdir(tools / name)
        if match["version"] or not is_here:
            yield Package("PyPI", name, exact[1] if exact else None)


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or os.path.expanduser("~"))


def _read(path: Path) -> str:
    """Read a settings file as ASCII. Only its keys matter, and a BOM would hide the first."""
    with suppress(OSError, ValueError):
        if path.is_file():
            return path.read_bytes().decode("ascii", "ignore").replace("\0", "")
    return ""
