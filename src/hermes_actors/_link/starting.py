"""Starting the gateway that a link has not found."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from .._config.origin import user_home
from .._errors import ConfigError, GatewayError

_USAGE_ERROR = 2
_FOLDER_VARIABLES = ("HERMES_ACTORS_HOME", "HERMES_HOME")


def start_gateway(
    config: Path | None, variables: Mapping[str, str], lock: int, output: IO[bytes]
) -> "subprocess.Popen[bytes]":
    """Start one that outlives us, and gets no signal from our terminal.

    It gets `lock` as its stdin, so it holds the lock until it serves, even if we end. It runs in
    the user's home, since it serves the clients of every folder.
    """
    command = [sys.executable, "-P", "-m", "hermes_actors", "run", "--on-demand"]
    command += ["--config", str(config)] if config else []
    environment, folder = {**os.environ, **variables}, user_home(os.environ)
    for name in _FOLDER_VARIABLES:  # A relative one would mean another folder there.
        if value := environment.get(name, "").strip():
            environment[name] = str(Path(os.path.expanduser(value)).absolute())
    return subprocess.Popen(
        command,
        stdin=lock,
        stdout=output,
        stderr=output,
        cwd=folder if os.access(folder, os.X_OK) and folder.is_dir() else "/",
        env=environment,
        start_new_session=True,
    )


def why_it_ended(status: int, output: IO[bytes]) -> GatewayError:
    output.seek(0)
    said = output.read().decode(errors="replace").strip()[-2000:]
    kind = ConfigError if status == _USAGE_ERROR else GatewayError
    return kind(said.removeprefix("hermes-actors: ") or "the gateway ended at once")
