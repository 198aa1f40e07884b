"""What a child may see of our environment, and where its program is."""

import errno
import os
import shutil
from collections.abc import Mapping

from .._text import for_the_system

_INHERITED = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"}
)
# Windows programs that are started from WSL need these, which come in any letter case.
_INHERITED_FOR_WINDOWS = frozenset(
    """ALLUSERSPROFILE APPDATA COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMMONPROGRAMW6432
    COMPUTERNAME COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA NUMBER_OF_PROCESSORS OS PATHEXT
    PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PUBLIC
    SYSTEMDRIVE SYSTEMROOT TEMP TMP USERDOMAIN USERNAME USERPROFILE WINDIR""".split()  # noqa: SIM905
)
_LAUNCHERS = frozenset({"npx", "npm", "node", "uv", "uvx"})


def child_environment(own: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith("XDG_") or name.upper() in _INHERITED_FOR_WINDOWS
    }
    return {**inherited, **own}


def find_program(command: str, env: dict[str, str]) -> str:
    """Look `command` up on the child's PATH, and see that its folder is on that PATH.

    The folder matters because `npx` finds `node` through it.
    """
    command = for_the_system(command)
    folders = for_the_system(env.get("PATH", os.defpath)).split(os.pathsep)
    # A desktop program that starts us often has a shorter PATH than the user's shell.
    searched = [*folders, *_launcher_folders()] if command in _LAUNCHERS else folders
    program = (
        command if os.sep in command else shutil.which(command, path=os.pathsep.join(searched))
    )
    if program is None:
        raise FileNotFoundError(
            errno.ENOENT, "command not found on PATH; install it, or give its full path", command
        )
    folder = os.path.dirname(program)
    if folder not in folders:
        env["PATH"] = os.pathsep.join([folder, *folders])
    return program


def _launcher_folders() -> list[str]:
    hermes_home = os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"
    folders = [f"{hermes_home}/node/bin", "~/.local/bin", "/usr/local/bin", "/opt/homebrew/bin"]
    return [os.path.expanduser(folder) for folder in folders]
