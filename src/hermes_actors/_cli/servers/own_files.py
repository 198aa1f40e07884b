"""Our configuration and our .env, each replaced whole or not at all."""

import io
import json
import os
import stat
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from ..._config.hosts.host import Files
from ..._config.hosts.locating import locate
from ..._config.hosts.programs import HERMES, UNKNOWN, identify
from ..._config.loading import load_config
from ..._config.models import Config, Settings
from ..._config.origin import Origin, user_home
from ..._config.syntax.text import read_text
from ..._errors import ConfigError, GatewayError
from ..._home import find_home, make_private_folder, replace_file
from ..._platform.locks import locking_folder
from ..._text import from_the_system


def find_own_file(named: Path | None, *, may_hide_hermes: bool = False) -> Origin:
    """Hermes's file is read while we have none, but edited only if it is named."""
    if chosen := named or os.environ.get("HERMES_ACTORS_CONFIG", "").strip():
        origin = locate(chosen, os.environ, None)
        if (host := identify(origin, Files(os.environ)).host) not in (HERMES, UNKNOWN):
            raise ConfigError(f"{origin.path} is {host.title}'s file; edit it by hand")
        return origin
    ours = find_home() / "config.yaml"
    if not os.path.lexists(ours) and (theirs := _hermes_configuration()):
        has_rules = (
            theirs.projects or theirs.policies or theirs.agents or theirs.settings != Settings()
        )
        if has_rules or theirs.entries != theirs.servers:
            raise ConfigError(
                f"a file of our own would put the `gateway:` section of {theirs.path} out of "
                f"force. Copy that section to {ours} first, or edit that file with --config"
            )
        if (theirs.entries or theirs.refused) and not may_hide_hermes:
            raise ConfigError(
                f"the servers in use are those of {theirs.path}, which is Hermes's. Run "
                "`hermes-actors import` first, or name that file with --config to edit it"
            )
    return Origin(ours, user_home(os.environ))


def current_text(path: Path) -> str:
    return read_text(path) if os.path.exists(path) else ""


def rewrite(
    path: Path, edit: Callable[[str], str], secrets: Mapping[str, str], spent: Collection[str] = ()
) -> None:
    """The secrets go first and the `spent` ones last, so a kill leaves no entry without its own."""
    try:
        with locking_folder(find_home()):
            edited = edit(current_text(path))
            if secrets:
                _save_secrets(find_home() / ".env", secrets)
            _replace(path, edited)
            if spent:
                _save_secrets(find_home() / ".env", {}, spent)
    except OSError as error:
        raise GatewayError(f"{path} is unchanged: {error.filename}: {error.strerror}") from None


def _save_secrets(path: Path, secrets: Mapping[str, str], spent: Collection[str] = ()) -> None:
    old, gone = parse_stream(io.StringIO(current_text(path))), {*secrets, *spent}
    text = "".join(it.original.string for it in old if it.key not in gone)
    lines = [text.removesuffix("\n")] if text else []
    for name, value in secrets.items():
        for plain, escaped in [("\\", r"\\"), ('"', r"\""), ("\n", r"\n"), ("\r", r"\r")]:
            value = value.replace(plain, escaped)
        # A .env has no escape for ${, but the default of a nameless variable can spell it.
        value = value.replace("${", "${:-$}{")
        lines.append(f'{name}="{value}"')
    _replace(path, "\n".join([*lines, ""]), is_secret=True)


def encoded_like(old: bytes, text: str, path: Path) -> bytes:
    """Give new text the encoding and the line ends of the old."""
    encoding = json.detect_encoding(old)
    if "\r\n" in old.decode(encoding):
        text = text.replace("\n", "\r\n")
    try:
        return from_the_system(text).encode(encoding)
    except UnicodeEncodeError:  # The file could never be read again.
        raise ConfigError(f"{path} is unchanged: a value for it is not UTF-8 text") from None


def _replace(link: Path, text: str, *, is_secret: bool = False) -> None:
    """A link stays a link, and the file keeps its mode."""
    path = Path(os.path.realpath(link))
    old = path.read_bytes() if path.exists() else b""
    if old and not os.access(path, os.W_OK):
        raise PermissionError(0, "it is read-only", str(path))
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() and not is_secret else 0o600
    data = encoded_like(old, text, path)
    make_private_folder(path.parent)
    replace_file(path, data, mode)


def _hermes_configuration() -> Config | None:
    try:
        return load_config()
    except ConfigError:
        return None
