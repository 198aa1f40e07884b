"""Where a configuration came from, and so where the paths in it start."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._text import for_the_system

# A file in one of these belongs to the project around that folder.
EDITOR_FOLDERS = (".vscode", ".cursor", ".codex")


class Origin(NamedTuple):
    """The file of a configuration, and the user's home. One in memory has no `path`."""

    path: Path | None
    user_home: Path
    is_hermes: bool = False
    # Where the paths of one with no `path` start, if not in the working directory.
    base: Path | None = None
    # It is only being checked, for other machines whose variables and files are not known.
    is_draft: bool = False
    # The project of the client for whom it is being read.
    project: Path | None = None

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else self.base or Path.cwd()

    @property
    def workspace(self) -> Path:
        """The project that an editor would have open with this file."""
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
    """That of a project's own entries, whose paths start at the project."""
    return origin._replace(path=None, base=project, project=project)


def in_memory(environ: Mapping[str, str]) -> Origin:
    return Origin(None, user_home(environ))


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
