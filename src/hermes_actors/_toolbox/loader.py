"""Importing a plugin and its neighbours, apart from every other.

Two plugins may each have a `helpers.py`, and a new version must load while the old one serves. So
each load has modules of its own, whose `import` statements look in the plugin's folder first.
Nothing is cached on disk, since the cache misses an edit that is made within one second.
"""

import builtins
import importlib.util
import secrets
import sys
import threading
import weakref
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


class Loader:
    """One load of a plugin, with modules of its own.

    In a worker the plugin `is_alone`. Each file then loads once, and under its own name, so that
    pickle can find its classes.
    """

    def __init__(self, entry: Path, *, is_alone: bool = False) -> None:
        self._is_alone = is_alone
        is_package = entry.name == "__init__.py"
        self._folder = entry.parent.parent if is_package else entry.parent
        self._entry = entry, entry.parent.name if is_package else entry.stem.replace(".", "_")
        mark = f"{zlib.crc32(bytes(self._folder)):x}" if is_alone else secrets.token_hex(4)
        self._root = f"_plugin_{mark}"
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._loading = threading.RLock()

    def load(self) -> ModuleType:
        """Raises whatever the plugin does."""
        if self._root not in sys.modules:
            self._execute(self._root, self._folder, is_package=True)
        if self._is_alone and str(self._folder) not in sys.path:
            sys.path.append(str(self._folder))
        path, name = self._entry
        if (loaded := sys.modules.get(f"{self._root}.{name}")) is not None:
            return loaded
        return self._execute(f"{self._root}.{name}", path, is_package=path.name == "__init__.py")

    def unload_with(self, owner: object) -> None:
        """Let the modules go when `owner` is collected."""
        if not self._is_alone:
            weakref.finalize(owner, _forget, self._root)

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer, top = globals or {}, name.partition(".")[0]
        if level:
            full = importlib.util.resolve_name("." * level + name, importer.get("__package__"))
        elif self._is_neighbour(top, importer):
            full = f"{self._root}.{name}"
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        with self._loading:
            if (module := self._find(full)) is None:
                raise ModuleNotFoundError(f"No module named {full.partition('.')[2]!r}")
            parts = getattr(module, "__all__", ()) if fromlist == ("*",) else fromlist
            for part in parts or ():
                if not hasattr(module, part):
                    self._find(f"{full}.{part}")
        return module if fromlist else sys.modules[f"{self._root}.{top}"]

    def _is_neighbour(self, top: str, importer: Mapping[str, Any]) -> bool:
        """A file is not its own neighbour, since plugins are often named after their library."""
        path = self._folder / top
        is_itself = importer.get("__file__") == f"{path}.py"
        if is_itself or top in (*sys.stdlib_module_names, "hermes_actors"):
            return False
        if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
            return True
        return path.is_dir() and _origin(top) is None

    def _find(self, full: str) -> ModuleType | None:
        if full in sys.modules:
            return sys.modules[full]
        parent_name, _, last = full.rpartition(".")
        parent = self._find(parent_name) if parent_name else None
        if parent is None or not hasattr(parent, "__path__"):
            return None
        path = Path(parent.__path__[0], last)
        for file in (path / "__init__.py", path.with_suffix(".py"), path):
            if file.is_dir() if file is path else file.is_file():
                module = self._execute(full, file, is_package=file != path.with_suffix(".py"))
                setattr(parent, last, module)
                return module
        return None

    def _execute(self, name: str, path: Path, *, is_package: bool) -> ModuleType:
        own_name = name.partition(".")[2]
        if self._is_alone and getattr(sys.modules.get(own_name), "__file__", None) == str(path):
            # `import_module` has loaded it already.
            return sys.modules.setdefault(name, sys.modules[own_name])
        # The loader is there for those who read a package's data through it.
        loader = None if path.is_dir() else SourceFileLoader(name, str(path))
        spec = ModuleSpec(name, loader, origin=str(path), is_package=is_package)
        if is_package:
            spec.submodule_search_locations = [str(path if path.is_dir() else path.parent)]
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if path.is_dir():
            return module
        vars(module).update(__file__=str(path), __builtins__=self._builtins)
        usual = _origin(own_name.partition(".")[0]) if self._is_alone else None
        if usual and usual.is_relative_to(self._folder):
            module.__name__, sys.modules[own_name] = own_name, module
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            if sys.modules.get(own_name) is module:
                del sys.modules[own_name]
            raise
        return module


def _origin(name: str) -> Path | None:
    """Return the file that an ordinary import of `name` would load, if there is one."""
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            return Path(spec.origin)
    return None


def _forget(root: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == root]:
        sys.modules.pop(name, None)
