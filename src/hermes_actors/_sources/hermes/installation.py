"""Finding Hermes's command and its interpreter. Both block."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

_PROGRAM_IN_SCRIPT = re.compile(r"""(?:(?<=["'])/[^"'\n]+|/[^\s"']+)/(?:python[\d.]*|hermes)\b""")


class NotInstalled(Exception):
    """Hermes cannot be found. The message gives the remedy."""


def hermes_environment(home: Path, own: Mapping[str, str]) -> dict[str, str]:
    """Hermes gets all our variables, since its keys and tokens may be in any."""
    # Lazy installs are off, or Hermes would install packages in the middle of a call.
    defaults = {"HERMES_DISABLE_LAZY_INSTALLS": "1", "HERMES_QUIET": "1"}
    defaults |= {"HERMES_REDACT_SECRETS": "true", "PYTHONUTF8": "1"}
    ours = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    return {**defaults, **inherited, **own, "HERMES_HOME": str(home)}


def find_command(configured: str | None, env: Mapping[str, str]) -> str:
    folders = [env.get("PATH", os.defpath), os.path.expanduser("~/.local/bin")]
    if (found := shutil.which(configured or "hermes", path=os.pathsep.join(folders))) is None:
        raise NotInstalled(
            f"Hermes is not installed: there is no program `{configured or 'hermes'}`. Install "
            "hermes-agent, put it on PATH, or give the entry its `command`"
        )
    return found


def find_python(command: str, env: Mapping[str, str]) -> str:
    """The command may be a link, a console script, or a shell script that starts either."""
    script = Path(command)
    for _ in range(4):
        script = script.resolve()
        if (script.parent.parent / "pyvenv.cfg").exists():
            return str(script.with_name("python"))
        with script.open("rb") as file:
            text = os.path.expandvars(file.read(4096).decode(errors="replace"))
        if named := re.match(r"#!\S*env (python[\d.]*)", text):
            return shutil.which(named[1], path=env.get("PATH")) or named[1]
        program = next(filter(os.path.isfile, _PROGRAM_IN_SCRIPT.findall(text)), None)
        if program is None:
            break
        if not program.endswith("/hermes"):
            return str(program)
        script = Path(program)
    raise NotInstalled(f"the Python that {command} runs on cannot be told; give it as `python`")
