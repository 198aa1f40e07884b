"""A launch inside a container, by Podman or Docker."""

import os
import resource
import secrets
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .._config.models import Isolation
from .._text import for_the_system
from .environment import child_environment
from .launch import Launch, NotIsolated, failure_of

_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER", "PODMAN_", "REGISTRY_", "DBUS_")
# Podman leaves a file named `oom` in its folder when memory runs out, so that is not the user's.
_NOWHERE = Path("/proc" if sys.platform == "linux" else "/")
_MAX_FILES = 4096
# This counts the user's threads outside the container too. Podman may allow itself only 32,768.
_MAX_USER_PROCESSES = 30_000


async def in_container(launch: Launch, isolation: Isolation) -> Launch:
    """The program is the image's. Raises `NotIsolated`."""
    assert isolation.image is not None
    engine, name = await _find_engine(isolation.engine), f"hermes-actors-{secrets.token_hex(6)}"
    argv = [
        *(*engine, "run", "--interactive", "--rm", "--name", name, "--stop-timeout", "0"),
        *("--log-driver", "none"),  # Or every result would be kept on the disk.
        *("--read-only", "--tmpfs", "/tmp:mode=1777", "--cap-drop", "ALL"),
        *("--security-opt", "no-new-privileges", "--security-opt", "label=disable"),
        *("--memory", f"{isolation.memory_mb}m", "--memory-swap", f"{isolation.memory_mb}m"),
        *("--pids-limit", str(isolation.max_processes)),
        # The engine's own defaults can be over the hard limits, and then nothing starts.
        *_ulimit("nofile", resource.RLIMIT_NOFILE, _MAX_FILES),
        *_ulimit("nproc", resource.RLIMIT_NPROC, _MAX_USER_PROCESSES),
        *(() if isolation.network else ("--network", "none")),
        *("--workdir", str(launch.cwd or "/tmp")),
        # Whoever that is inside, it must be us outside, to read what is granted.
        *("--user", "0:0" if _is_rootless(engine) else f"{os.getuid()}:{os.getgid()}"),
    ]
    mounts = {path: f"{path}:ro" for path in (*launch.code, *isolation.read)}
    mounts |= {path: f"{path}:rw" for path in isolation.write}
    for path, target in [*mounts.items(), *((p, f"{t}:ro") for p, t in launch.library.items())]:
        if ":" in str(path):
            raise NotIsolated(f"a container cannot be given {path}, which has a colon in its name")
        argv += ["--volume", f"{path}:{target}"]

    env = child_environment(
        {k: v for k, v in os.environ.items() if k.startswith(_ENGINE_VARIABLES)}
    )
    for variable, value in {"HOME": "/tmp", **launch.env}.items():
        # A value goes by the engine's environment, which other users cannot read, unless it
        # would change the engine itself.
        is_the_engines = variable in env or variable.startswith((*_ENGINE_VARIABLES, "LD_", "XDG_"))
        argv += ["--env", f"{variable}={value}" if is_the_engines else variable]
        if not is_the_engines:
            env[variable] = value
    argv += ["--entrypoint", launch.argv[0], isolation.image, *launch.argv[1:]]
    return Launch(argv=argv, env=env, cwd=_NOWHERE, farewell=[*engine, "rm", "--force", name])


async def _find_engine(configured: Sequence[str]) -> Sequence[str]:
    failures = []
    for engine in [configured] if configured else [["podman"], ["docker"]]:
        if (program := shutil.which(for_the_system(engine[0]))) is None:
            failures.append(f"{engine[0]} is not installed")
        elif failure := await failure_of([program, *engine[1:], "ps", "--quiet"]):
            failures.append(f"{engine[0]} says: {failure}")
        else:
            return [program, *engine[1:]]
    raise NotIsolated(
        f"`container` needs Podman or Docker ({'; '.join(failures)}). Install or start one, or use "
        "`isolation: sandbox`"
    )


def _is_rootless(engine: Sequence[str]) -> bool:
    return "podman" in Path(engine[0]).name or "/run/user/" in os.environ.get("DOCKER_HOST", "")


def _ulimit(name: str, kind: int, most: int) -> tuple[str, str]:
    hard = resource.getrlimit(kind)[1]
    limit = most if hard == resource.RLIM_INFINITY else min(hard, most)
    return "--ulimit", f"{name}={limit}:{limit}"
