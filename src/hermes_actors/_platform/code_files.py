"""The files that a program is made of, found by reading it and never by running it.

They are what a sandbox or a container is shown, and what `reload` looks at. Everything here blocks.
"""

import ast
import hashlib
import importlib.util
import os
import re
import shutil
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .._text import for_the_system

SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs")

_MAX_FILES = 2000
# Neither `catch_warnings` nor, in Python 3.11, `ast.parse` is safe in two threads at once.
_PARSING = threading.Lock()
_SPECIFIER = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'`](\.\.?(?:/[^"'`\n]*)?)["'`]""")
_NODE_ENDINGS = ("", ".js", ".mjs", ".cjs", ".json", "/index.js")
# All that the plugin worker imports. They are pure Python, so they run in any image.
_WORKER_PACKAGES = (
    *("hermes_actors", "trio", "attr", "attrs"),
    *("outcome", "sniffio", "sortedcontainers", "idna"),
)
_MAX_LINKS = 16


def code_files(entry: Path) -> dict[Path, bytes]:
    """Read a script and the neighbours that it imports, unless it does so by a computed name."""
    root = entry.parent.parent if entry.name == "__init__.py" else entry.parent
    found: dict[Path, bytes] = {}
    waiting = [entry]
    while waiting and len(found) < _MAX_FILES:
        path = waiting.pop()
        with suppress(OSError, ValueError):
            if path not in found and path.is_file():
                found[path] = code = path.read_bytes()
                waiting += _python(path, code, root) if path.suffix == ".py" else _node(path, code)
    return found


def digest_of_code(entry: Path, *more: object) -> str:
    return hashlib.sha256(ascii((sorted(code_files(entry).items()), more)).encode()).hexdigest()


def syntax_error_in(entry: Path) -> str | None:
    """Describe the first syntax error. Loading misses one in a module that is imported later."""
    for path, code in code_files(entry).items():
        try:
            if path.suffix == ".py":
                _parse(code)
        except SyntaxError as error:
            return f"{path.name}, line {error.lineno}: SyntaxError: {error.msg}"
        except (ValueError, RecursionError):
            pass
    return None


def node_packages(script: Path) -> list[Path]:
    """Return what Node looks for in the folders above a script."""
    manifests = (folder / "package.json" for folder in script.parents)
    nearest = next((path for path in manifests if path.is_file()), None)
    installed = (folder / "node_modules" for folder in script.parents)
    return [*filter(None, [nearest]), *filter(Path.is_dir, installed)]


def _python(path: Path, code: bytes, root: Path) -> Iterator[Path]:
    try:
        nodes = ast.walk(_parse(code))
    except (SyntaxError, RecursionError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules(root, alias.name)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            for alias in node.names:
                yield from _modules(base, f"{node.module or ''}.{alias.name}")


def _parse(code: bytes) -> ast.AST:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except SystemError:  # Another library was parsing too, as `traceback` does.
            return ast.parse(code)


def _modules(folder: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"


def _node(path: Path, code: bytes) -> Iterator[Path]:
    for specifier in _SPECIFIER.findall(code.decode(errors="replace")):
        for ending in _NODE_ENDINGS:
            yield Path(os.path.normpath(path.parent / f"{specifier}{ending}"))


def worker_packages() -> list[Path]:
    specs = map(importlib.util.find_spec, _WORKER_PACKAGES)
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def script_paths(script: Path) -> list[Path]:
    return [*code_files(script), *(() if script.suffix == ".py" else node_packages(script))]


def scripts_in(args: Sequence[str], cwd: Path | None) -> list[Path]:
    """Return the code of the scripts among `args`. Any other file there needs a grant."""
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
