"""`logs`: the end of a server's log, or of the call records."""

import json
import os
import time
from pathlib import Path
from typing import Annotated

import typer

from .._addresses import source_name
from .._errors import ConfigError
from .._home import find_home
from .._observe.logfile import journal_path, log_path, read_tail, shared_log_path
from .._observe.terminal import printable
from .options import JsonOption
from .output import print_json

_FOLLOW_SECONDS = 0.2


def logs(
    name: Annotated[str, typer.Argument(help="A server, or `gateway` for the call records.")],
    lines: Annotated[int, typer.Option("--lines", "-n", min=0)] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: JsonOption = False,
) -> None:
    path = log_path(find_home(), source_name(name))
    own = {"gateway": journal_path(find_home()), "shared": shared_log_path(find_home())}
    if name in own and not path.exists():
        path = own[name]
    elif not path.exists():
        known = ", ".join([*sorted(each.stem for each in path.parent.glob("*.log")), "gateway"])
        raise ConfigError(f"there is no log of {name!r}. There are logs of: {known}")
    seen = _place(path)  # First, so that a line written meanwhile is not skipped.
    tail = read_tail(path, lines)
    if as_json and not follow:
        print_json(tail)
        return
    show = json.dumps if as_json else printable
    for line in tail:
        print(show(line), flush=True)
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        if (now := _place(path)) != seen and now[1]:
            with path.open("rb") as file:
                file.seek(seen[1] if now[0] == seen[0] and now[1] > seen[1] else 0)
                for line in file.read().decode(errors="replace").splitlines():
                    print(show(line), flush=True)
                now = now[0], file.tell()
        seen = now


def _place(path: Path) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # For a moment, as it is rotated.
        return 0, 0
    return status.st_ino, status.st_size
