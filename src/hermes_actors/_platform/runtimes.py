"""What a program needs to see of the file system in order to start."""

import importlib.util
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .._text import for_the_system
from .code_files import SCRIPT_SUFFIXES, code_files, node_packages

# All that the plugin worker imports. They are pure Python, so they run in any image.
_WORKER_PACKAGES = (
    *("hermes_actors", "trio", "attr", "attrs"),
    *("outcome", "sniffio", "sortedcontainers", "idna"),
)
_MAX_LINKS = 16


def worker_packages() -> list[Path]:
    specs = map(importlib.util.find_spec, _WORKER_PACKAGES)
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def script_paths(script: Path) -> list[Path]:
    return [*code_files(script), *(() if script.suffix == ".py" else node_packages(script))]


def scripts_in(args: Sequence[str], cwd: Path | None) -> list[Path]:
    """Any other file or folder among the arguments takes a grant."""
    named = (Path(os.path.abspath((cwd or Path.cwd()) / for_the_system(arg))) for arg in args)
    scripts = [path for path in named if path.suffix in SCRIPT_SUFFIXES and os.path.isfile(path)]
    return [path for script in scripts for path in script_paths(script)]


def program_paths(program: Path, search_path: str, depth: int = 0) -> Iterator[Path]:
    """Yield each link on the way to the program, its libraries, and its interpreter's too."""
    for _ in range(_MAX_LINKS):
        yield program
        if program.parent.name == "bin":
            prefix = program.parent.parent
            yield from filter(Path.exists, (prefix / n for n in ("lib", "lib64", "pyvenv.cfg")))
        if not program.is_symlink():
            break
        program = Path(os.path.normpath(program.parent / program.readlink()))
    if program.suffix in SCRIPT_SUFFIXES:
        yield from script_paths(program)
    with suppress(OSError), program.open("rb") as file:
        first_line = file.readline(512)
        words = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else []
        name = next((w for w in words if not w.endswith("/env") and not w.startswith("-")), None)
        if name and depth < 2 and (interpreter := shutil.which(name, path=search_path)):
            yield from program_paths(Path(interpreter), search_path, depth + 1)
