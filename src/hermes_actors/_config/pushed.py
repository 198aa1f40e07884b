"""A configuration that is kept in a shared store, and so has no folder but each replica's home."""

from collections.abc import Mapping
from pathlib import Path

from attrs import evolve

from .._errors import ConfigError
from .._home import find_home
from .files import read_text
from .loading import read_config
from .locating import in_memory
from .models import Config
from .parsing import parse


def load_pushed(name: str, text: str, version: int, environ: Mapping[str, str]) -> Config:
    origin = evolve(in_memory(environ), base=find_home(environ))
    root = parse(text, Path(f"version {version} of {name}"))
    return evolve(read_config(root, origin, environ), version=version)


def check_draft(path: Path) -> tuple[str, list[str]]:
    """Return the file's text and its warnings. Raises `ConfigError` if any entry is wrong.

    Variables and files are the replicas' own, so this machine's play no part.
    """
    text = read_text(path)
    config = read_config(parse(text, path), evolve(in_memory({}), is_draft=True), {})
    if config.is_blank:
        raise ConfigError(f"{path} is empty. To stop every server, write `mcp_servers: {{}}`")
    if config.refused:
        raise ConfigError("\n".join(["nothing was pushed:", *config.refused.values()]))
    warnings = list(config.warnings)
    if any(secret in text for secret in config.secrets):
        warnings.append(f"{path} seems to hold a secret, which is stored as typed. Use ${{NAME}}")
    return text, warnings
