"""A configuration that is kept in a shared store, and so has no folder but each replica's home."""

import re
from collections.abc import Mapping
from pathlib import Path

from .._errors import ConfigError
from .._home import find_home
from .hosts.locating import locate
from .hosts.sections import find_gateway
from .loading import read_config
from .origin import Origin, in_memory
from .secrets import Secrets
from .syntax.document import Node
from .syntax.files import parse
from .syntax.text import read_text
from .variables import PLACEHOLDER


def open_pushed(
    name: str, text: str, version: int, environ: Mapping[str, str]
) -> tuple[Node, Origin]:
    origin = in_memory(environ)._replace(base=find_home(environ))
    return parse(text, Path(f"version {version} of {name}")), origin


def check_draft(path: Path, environ: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the file's text and its warnings. Raises `ConfigError` if any entry is wrong.

    Variables and files are the replicas' own, so this machine's play no part.
    """
    text = read_text(path)
    root = parse(text, path)
    config = read_config(root, in_memory({})._replace(is_draft=True), {})
    if config.is_blank:
        raise ConfigError(f"{path} is empty. To stop every server, write `mcp_servers: {{}}`")
    if config.refused:
        raise ConfigError("\n".join(["nothing was pushed:", *config.refused.values()]))
    warnings = list(config.warnings)
    if locate(path, environ, None).is_hermes:
        warnings.append(
            f"{path} is Hermes's, but replicas do not read Hermes's .env. Put its variables in "
            "their environment, or in .env in each one's home"
        )
    if any(secret in text for secret in config.secrets | _secrets_beside_entries(text, root)):
        warnings.append(f"{path} seems to hold a secret, which is stored as typed. Use ${{NAME}}")
    return text, warnings


def _secrets_beside_entries(text: str, root: Node) -> set[str]:
    """Comments, disabled entries and other programs' sections are stored too."""
    candidates, secrets = Secrets(), Secrets()
    candidates.search(re.sub(PLACEHOLDER, "x", text))
    for value in candidates.values:
        secrets.suspect(value)  # Prose has words like "token" too.
    if (store := find_gateway(root).get("store")) and isinstance(store.data, str):
        secrets.search(re.sub(PLACEHOLDER, "x", store.data))
    return secrets.values
