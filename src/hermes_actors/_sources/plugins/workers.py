"""The command that starts a plugin's worker."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from ..._config.models import NamedFunction, Plugin
from ..._platform.code_files import code_files, script_paths, worker_packages
from ..._platform.isolation import Launch
from ..._protocol.codec import Json
from ..._toolbox.shared_resources import CLOSE_SECONDS

_NODE_WORKER = Path(__file__).parents[2] / "_toolbox" / "worker.mjs"
_LIBRARY = "/opt/hermes-actors"
_START_WORKER = (
    "import sys; assert sys.version_info >= (3, 11), 'a plugin needs Python 3.11 or newer'; "
    "sys.path.pop(0); sys.path[:] = {}; from hermes_actors._toolbox.worker import main; main()"
)


def worker_launch(plugin: Plugin, shared: Mapping[str, NamedFunction], check: bool) -> Launch:
    """Blocks. With `check`, the worker ends as soon as it has loaded the plugin."""
    assert plugin.entry is not None
    code, is_contained = script_paths(plugin.entry), plugin.isolation.type == "container"
    orders: Json = {"entry": str(plugin.entry), "name": plugin.name, "check": check}
    library, closing_seconds = {}, 0
    if plugin.entry.suffix == ".py":
        wanted = worker_resources(plugin, shared)
        orders["resources"] = {n: [str(r.path), r.attribute] for n, r in wanted.items()}
        closing_seconds = CLOSE_SECONDS if wanted else 0
        code += [path for each in wanted.values() for path in script_paths(each.path)]
        if is_contained:
            library = {path: f"{_LIBRARY}/{path.name}" for path in worker_packages()}
        # The worker finds what we found, wherever we are installed.
        start = _START_WORKER.format(
            f"[{_LIBRARY!r}, *sys.path]" if is_contained else _import_path()
        )
        argv = ["python3" if is_contained else sys.executable, "-u", "-c", start]
    else:
        argv, code = ["node", str(_NODE_WORKER)], [*code, _NODE_WORKER]
    argv.append(json.dumps(orders, ensure_ascii=False))  # Its locale may differ from ours.
    return Launch(
        argv=argv,
        env=plugin.env,
        cwd=plugin.cwd,
        code=code,
        library=library,
        closing_seconds=closing_seconds,
    )


def worker_resources(
    plugin: Plugin, shared: Mapping[str, NamedFunction]
) -> dict[str, NamedFunction]:
    """Return the shared resources that the entry lists, or else that its code names. Blocks."""
    if plugin.resources is not None:
        return {name: each for name, each in shared.items() if name in plugin.resources}
    assert plugin.entry is not None
    code = b"".join(code_files(plugin.entry).values()).decode(errors="replace").replace("'", '"')
    return {n: each for n, each in shared.items() if "get_resource" in code and f'"{n}"' in code}


def _import_path() -> str:
    ours = [*filter(None, sys.path), *(str(package.parent) for package in worker_packages())]
    return f"[*sys.path, *{list(dict.fromkeys(ours))!a}]"
