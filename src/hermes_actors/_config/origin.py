"""Where a configuration came from, and so where the paths in it start."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._text import for_the_system

# A file in one of these belongs to the project around that folder.
EDITOR_FOLDERS = (".vscode", ".cursor", ".codex", ".gemini", ".opencode", ".zed")


class Origin(NamedTuple):
    """The file of a configuration, and the user's home. One in memory has no `path`."""

    path: Path | None
    user_home: Path
    is_hermes: bool = False
    # With no `path`, relative paths start here, or else in the working directory.
    base: Path | None = None
    # It is only being checked, for other machines whose variables and files are not known.
    is_draft: bool = False
    # The project of the client for whom it is being read.
    project: Path | None = None
    # It is a host's file for all of the user's projects.
    is_users: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else self.base or Path.cwd()

    @property
    def workspace(self) -> Path:
        """The project that an editor would have open with this file."""
        if self.is_users:
            return self.project or Path.cwd()
        is_editors = self.folder.name in EDITOR_FOLDERS
        project = self.folder.parent if is_editors else self.folder
        if self.project is not None and (not is_editors or project == self.user_home):
            return self.project
        return Path.cwd() if self.is_hermes or project == self.user_home else project

    def expand_home(self, text: str) -> str:
        return expand_home(text, self.user_home)

    def resolve(self, text: str) -> Path:
        return without_steps_up(self.folder / for_the_system(self.expand_home(text)))


def in_project(origin: Origin, project: Path) -> Origin:
    """Return the origin of a project's own entries, whose paths start at the project."""
    return origin._replace(path=None, base=project, project=project)


def in_memory(environ: Mapping[str, str]) -> Origin:
    return Origin(None, user_home(environ))


def git_root(folder: Path) -> Path | None:
    return next((it for it in (folder, *folder.parents) if os.path.exists(it / ".git")), None)


def find_worktree(folder: Path) -> tuple[Path, Path] | None:
    """Return the linked git worktree that holds a folder, and the root of its repository."""
    if (root := git_root(folder)) is None or not os.path.isfile(root / ".git"):
        return None
    with suppress(OSError, ValueError, IndexError):
        state = (root / _path_in(root / ".git").removeprefix("gitdir: ")).resolve()
        # Any folder can claim to be a worktree, so the repository must say so too.
        if (state / _path_in(state / "gitdir")).resolve() == root / ".git":
            return root, state.parents[2]
    return None


def _path_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip() if os.path.isfile(file) else ""


def without_steps_up(path: Path) -> Path:
    """Resolve a path up to its last `..`, since a sandbox lacks the folders that it passes."""
    if ".." not in path.parts:
        return path
    end = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:end])), *path.parts[end:])


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def expand_home(text: str, home: Path) -> str:
    return f"{home}{text[1:]}" if text == "~" or text.startswith("~/") else text
