"""Starting a child in the isolation that its entry asks for, or not at all.

Each kind of isolation turns one `Launch` into another, whose command is bubblewrap, Podman or
Docker.
"""

import logging
import os
import resource
import secrets
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from attrs import field, frozen

from .._config.models import Isolation
from .._text import for_the_system
from .child import Child, Log, find_program, open_child
from .code_files import program_paths, worker_packages
from .environment import child_environment, inherited
from .reaper import Families

logger = logging.getLogger(__name__)

_PROBE_SECONDS = 20

# A sandbox is shown these folders, and these variables of ours.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/ssl/openssl.cnf"),
)
_FOR_THE_NETWORK = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)
_INHERITED = ("PATH", "LANG", "LC_ALL")
_JOIN_GROUP = (
    'mkdir "$0" && echo "$1" > "$0/pids.max" && echo $$ > "$0/cgroup.procs" && shift && exec "$@"'
)

# A container's engine is given the variables whose names start with these.
_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER", "PODMAN_", "REGISTRY_", "DBUS_")
# The engine runs here, since Podman leaves a file `oom` in its folder when memory runs out.
_NOWHERE = Path("/proc" if sys.platform == "linux" else "/")
_MAX_FILES = 4096
# This counts the user's threads outside the container too. Podman may allow itself only 32,768.
_MAX_USER_PROCESSES = 30_000


class NotIsolated(Exception):
    """The isolation that was asked for cannot be had. The message gives the remedy."""


@frozen(kw_only=True)
class Launch:
    """A program to start, with what it needs when it is confined."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None = None
    # The variables that it gets beneath `env`. A confined program gets fewer of them.
    base: Mapping[str, str] = field(factory=lambda: inherited(os.environ))
    # The files of code that it must see, however it is confined.
    code: Sequence[Path] = ()
    # The packages that a container must see, each with its path inside.
    library: Mapping[Path, str] = field(factory=dict)
    # The command that clears up after it, which is run even if we are killed.
    farewell: Sequence[str] = ()
    # How much longer than other programs it may take to end by itself.
    closing_seconds: float = 0


@asynccontextmanager
async def open_isolated(
    launch: Launch,
    isolation: Isolation,
    *,
    log: Log,
    families: Families,
) -> AsyncIterator[Child]:
    """Run `launch` as `open_child` does. Raises `NotIsolated`, or `OSError` if it cannot start."""
    closing_seconds = launch.closing_seconds
    if isolation.type == "sandbox":
        launch = await in_sandbox(launch, isolation)
    elif isolation.type == "container":
        launch = await in_container(launch, isolation)
    else:
        env = {**launch.base, **launch.env}
        argv = [find_program(launch.argv[0], env), *launch.argv[1:]]
        launch = Launch(argv=argv, env=env, cwd=launch.cwd)
    with families.leaving(launch.farewell):
        try:
            async with open_child(
                launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                log=log,
                families=families,
                closing_seconds=closing_seconds,
            ) as child:
                yield child
        finally:
            if launch.farewell:
                with trio.CancelScope(shield=True):  # `failure_of` bounds this cleanup.
                    await failure_of(launch.farewell)


async def failure_of(argv: Sequence[str]) -> str | None:
    """Run a short command, and return its last words if it fails."""
    with trio.move_on_after(_PROBE_SECONDS):
        try:
            done = await trio.run_process(
                list(map(for_the_system, argv)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                capture_stderr=True,
                check=False,
                deliver_cancel=_kill,
            )
        except OSError as error:
            return f"{argv[0]}: {error.strerror}"
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return (last_words or f"{argv[0]} failed") if done.returncode else None
    return f"{argv[0]} gave no answer in {_PROBE_SECONDS} s"


async def _kill(process: trio.Process) -> None:
    process.kill()


async def in_sandbox(launch: Launch, isolation: Isolation) -> Launch:
    """Wrap a launch in bubblewrap, whose file system starts empty.

    Raises `NotIsolated`, or `OSError` if there is no such program.
    """
    bwrap, prlimit = shutil.which("bwrap"), shutil.which("prlimit", path="/usr/bin:/bin")
    if bwrap is None or prlimit is None:
        raise NotIsolated(
            "`sandbox` needs Linux with bubblewrap (`bwrap`) and `prlimit`. Install the packages "
            "bubblewrap and util-linux, or use `isolation: container`"
        )
    # We do not use --die-with-parent, which fires when the spawning thread ends.
    start = [bwrap, "--unshare-all", *["--share-net"] * isolation.network, "--cap-drop", "ALL"]
    size = ["--size", str(isolation.memory_mb * 1024**2)]
    probe = [*start, "--ro-bind", "/", "/", "--proc", "/proc", *size, "--tmpfs", "/dev/shm"]
    if failure := await failure_of([*probe, prlimit, "--version"]):
        raise NotIsolated(
            f"bubblewrap does not work here ({failure}). It must be 0.7 or newer, and user "
            "namespaces must be allowed. Or use `isolation: container`"
        )

    env = {name: launch.base[name] for name in _INHERITED if name in launch.base}
    env |= {"HOME": "/tmp", "USER": "sandbox", **launch.env}
    program = find_program(launch.argv[0], env)
    needed = [*launch.code, *isolation.read]
    mounts = await trio.to_thread.run_sync(_mounts, program, env["PATH"], needed, isolation)
    cwd = str(launch.cwd or "/tmp")
    argv = [
        *start,
        *("--proc", "/proc", "--dev", "/dev"),
        *(*size, "--tmpfs", "/dev/shm", *size, "--tmpfs", "/tmp"),
        *(*mounts, "--dir", cwd, "--chdir", cwd),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
        # The limits are set inside, where processes are counted apart from the user's others.
        *(prlimit, f"--nproc={isolation.max_processes}", f"--data={size[1]}", "--core=0", "--"),
        *(program, *launch.argv[1:]),
    ]
    if os.getuid() != 0:
        return Launch(argv=argv, env=env)
    # The kernel exempts root from that count, but not from a control group's.
    if (parent := await trio.to_thread.run_sync(_own_control_group)) is None:
        logger.warning("A sandbox has no limit on processes here. Run as a user other than root")
        return Launch(argv=argv, env=env)
    group = str(parent / f"hermes-actors-{secrets.token_hex(6)}")
    joining = ["/bin/sh", "-c", _JOIN_GROUP, group, str(isolation.max_processes)]
    return Launch(argv=[*joining, *argv], env=env, farewell=["rmdir", group])


def _mounts(program: str, search_path: str, needed: list[Path], isolation: Isolation) -> list[str]:
    system = [Path(path) for path in (*_SYSTEM, *_FOR_THE_NETWORK * isolation.network)]
    runtime = list(program_paths(Path(program), search_path))
    links = {path for path in runtime if path.is_symlink() and not path.is_dir()}
    wanted = dict.fromkeys([*system, *runtime, *worker_packages(), *needed], "--ro-bind")
    wanted |= dict.fromkeys(isolation.write, "--bind")
    return [word for mount in _in_order(wanted, links) for word in mount]


def _in_order(wanted: dict[Path, str], links: set[Path]) -> Iterator[tuple[str, str, str]]:
    """Yield the mounts, parents first. A path that its parent already shows is left out."""
    shown: dict[Path, str] = {}
    for path in sorted(filter(Path.exists, wanted), key=lambda path: len(path.parts)):
        way = wanted[path]
        above = next((shown[parent] for parent in path.parents if parent in shown), None)
        if above is not None and way in (above, "--ro-bind"):
            continue
        shown[path] = way
        if path in links:  # A virtual environment knows itself by the link that was started.
            yield "--symlink", os.readlink(path), str(path)
        else:
            yield way, str(path), str(path)


def _own_control_group() -> Path | None:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, place = line.split(":", 2)
        folder = Path(f"/sys/fs/cgroup/{controllers}{place}")
        delegated = folder / "cgroup.subtree_control"
        offered = delegated.read_text().split() if delegated.exists() else controllers.split(",")
        if "pids" in offered and os.access(folder, os.W_OK):
            return folder
    return None


async def in_container(launch: Launch, isolation: Isolation) -> Launch:
    """Wrap a launch in Podman or Docker, with the image's own program. Raises `NotIsolated`."""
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
        # The user inside must be ours outside, or it could not read the folders that are granted.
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
