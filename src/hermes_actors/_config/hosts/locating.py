"""Finding the configuration file: ours, or that of a Hermes home or profile."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..._errors import ConfigError, NoConfiguration
from ..._home import find_home
from ..origin import Origin, expand_home, user_home, without_steps_up
from ..syntax.text import read_text

_FILE_NAME = "config.yaml"
_PROFILE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def locate(
    source: str | os.PathLike[str] | None, environ: Mapping[str, str], profile: str | None
) -> Origin:
    if source is not None and profile is not None:
        raise ConfigError("a profile names a configuration file of Hermes's; give one or the other")
    home = user_home(environ)
    if source is None:
        path = _search(environ, profile)
    else:
        path = Path(expand_home(os.fspath(source), home)).absolute()
    if os.path.isdir(path):
        path /= _FILE_NAME
    path = without_steps_up(path)
    return Origin(path, home, _belongs_to_hermes(path, environ))


def hermes_home(origin: Origin, environ: Mapping[str, str]) -> Path:
    """The Hermes home, or profile, that goes with a configuration."""
    if origin.is_hermes:
        return origin.folder
    try:
        return _active_hermes_home(environ)
    except ConfigError:
        return _hermes_home(environ)


def profile_homes(environ: Mapping[str, str]) -> dict[str, Path]:
    """Every profile's folder, by name. Hermes's root is `default`."""
    root = _hermes_root(environ)
    homes = {it.name: it for it in sorted(root.glob("profiles/*/")) if it.name != "default"}
    named = {name: it for name, it in homes.items() if _PROFILE_NAME.fullmatch(name)}
    return {"default": root, **named} if os.path.isdir(root) else {}


def _search(environ: Mapping[str, str], profile: str | None) -> Path:
    if profile is not None:
        return _profile_home(profile, environ) / _FILE_NAME
    if named := _path_in(environ, "HERMES_ACTORS_CONFIG"):
        if not os.path.exists(named):
            raise ConfigError(f"HERMES_ACTORS_CONFIG names {named}, which does not exist")
        return named
    # A dangling link is a file that is meant to be used, so it must not fall through.
    if os.path.lexists(ours := find_home(environ) / _FILE_NAME):
        return ours
    if os.path.lexists(theirs := _active_hermes_home(environ) / _FILE_NAME):
        return theirs
    raise NoConfiguration(
        f"no configuration found: HERMES_ACTORS_CONFIG is not set, and neither {ours} nor "
        f"{theirs} exists. Create the first with `hermes-actors import` or `add`, or name a "
        "file with --config"
    )


def _hermes_home(environ: Mapping[str, str]) -> Path:
    return _path_in(environ, "HERMES_HOME") or user_home(environ) / ".hermes"


def _hermes_root(environ: Mapping[str, str]) -> Path:
    home, default = _hermes_home(environ), user_home(environ) / ".hermes"
    if home.is_relative_to(default):
        return default
    return home.parent.parent if home.parent.name == "profiles" else home


def _active_hermes_home(environ: Mapping[str, str]) -> Path:
    home, marker = _hermes_home(environ), _hermes_root(environ) / "active_profile"
    if home.parent.name == "profiles" or not os.path.isfile(marker):
        return home
    name = read_text(marker).strip()
    if name.lower() in ("", "default"):
        return home
    try:
        return _profile_home(name, environ)
    except ConfigError as error:
        raise ConfigError(f"{marker}: {error}") from None


def _profile_home(name: str, environ: Mapping[str, str]) -> Path:
    name, root = name.strip().lower(), _hermes_root(environ)
    if name == "default":
        return root
    if _PROFILE_NAME.fullmatch(name) and os.path.isdir(root / "profiles" / name):
        return root / "profiles" / name
    known = sorted(folder.name for folder in root.glob("profiles/*/"))
    choices = ", ".join(["default", *filter(_PROFILE_NAME.fullmatch, known)])
    raise ConfigError(f"Hermes has no profile {name[:64]!r} in {root}; choose from: {choices}")


def _belongs_to_hermes(path: Path, environ: Mapping[str, str]) -> bool:
    if path.name != _FILE_NAME or not os.path.exists(path):
        return False
    folder = path.parent
    root = folder.parent.parent if folder.parent.name == "profiles" else folder
    homes = {os.path.realpath(_hermes_home(environ)), os.path.realpath(_hermes_root(environ))}
    return root.name == ".hermes" or os.path.realpath(root) in homes


def _path_in(environ: Mapping[str, str], name: str) -> Path | None:
    text = environ.get(name, "").strip()
    return Path(expand_home(text, user_home(environ))).absolute() if text else None
