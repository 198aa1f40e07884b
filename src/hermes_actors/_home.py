"""The folder that holds the gateway's state."""

import os
from collections.abc import Mapping
from pathlib import Path


def find_home(environ: Mapping[str, str] = os.environ) -> Path:
    """Return the home's path. It may not exist yet."""
    configured = environ.get("HERMES_ACTORS_HOME", "").strip()
    return Path(configured or "~/.hermes-actors").expanduser().absolute()


def make_private_folder(folder: Path) -> Path:
    """Create `folder` and its missing parents, each for the owner alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
