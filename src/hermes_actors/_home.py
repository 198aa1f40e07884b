"""The folder that holds the gateway's state, and how its files are written."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ._errors import ConfigError
from ._text import NotText, decode_text

OWNER_TOKEN_FILE = "owner-token"
NOTIFY_SECRET_FILE = "notify-secret"
STORE_VARIABLE = "HERMES_ACTORS_STORE"
# From a link to the gateway that it starts. An argument would show the password to every user.
LAST_STORE_VARIABLE = "_HERMES_ACTORS_LAST_STORE"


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


def draft_of(path: Path) -> Path:
    """Return the name under which a file is made, before it is renamed to `path`."""
    return path.with_name(f".{path.name}.draft")


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file in one step, which even a power cut cannot split. Writers must take turns."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError), ExitStack() as stack:  # Some file systems cannot sync a folder.
        stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)


def owner_token(home: Path) -> str:
    return secret_in(home / OWNER_TOKEN_FILE)


def secret_in(path: Path) -> str:
    """Read a random secret, which is made at first use."""
    import secrets  # These take 5 MB, which a `connect` link does without.
    import tempfile

    try:
        if not path.exists():
            # Linked into place whole, so that gateways that start together agree on one.
            with tempfile.NamedTemporaryFile("w", dir=make_private_folder(path.parent)) as draft:
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        token = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise ConfigError(f"{path} cannot be made or read: {error.strerror}") from None
    except NotText as error:
        raise ConfigError(f"{path}, line {error.line}: {error}") from None
    if not token:
        raise ConfigError(f"{path} is empty. Delete it to get a new token")
    return token
