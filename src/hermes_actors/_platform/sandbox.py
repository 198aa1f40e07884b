"""A launch inside bubblewrap, whose file system starts empty."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import trio

from .._config.models import Isolation
from .environment import find_program
from .launch import Launch, NotIsolated, failure_of
from .runtimes import program_paths, worker_packages

logger = logging.getLogger(__name__)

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


async def in_sandbox(launch: Launch, isolation: Isolation) -> Launch:
    """Raises `NotIsolated`, or `OSError` if there is no such program."""
    bwrap, prlimit = shutil.which("bwrap"), shutil.which("prlimit", path="/usr/bin:/bin")
    if bwrap is None or prlimit is None:
        raise NotIsolated(
            "`sandbox` needs Linux with bubblewrap (`bwrap`) and `prlimit`. Install the packages "
            "bubblewrap and util-linux, or use `isolation: container`"
        )
    # Not --die-with-parent, which fires when the thread that spawned it ends.
    start = [bwrap, "--unshare-all", *["--share-net"] * isolation.network, "--cap-drop", "ALL"]
    size = ["--size", str(isolation.memory_mb * 1024**2)]
    probe = [*start, "--ro-bind", "/", "/", "--proc", "/proc", *size, "--tmpfs", "/dev/shm"]
    if failure := await failure_of([*probe, prlimit, "--version"]):
        raise NotIsolated(
            f"bubblewrap does not work here ({failure}). It must be 0.7 or newer, and user "
            "namespaces must be allowed. Or use `isolation: container`"
        )

    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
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
        # Set inside, where processes are counted apart from the user's others.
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
    """Parents come first, and what one of them already shows is left out."""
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
