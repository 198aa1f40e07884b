"""Starts of `hermes-actors` that skip its imports, which are most of a short run's work.

Each is a process of its own that runs the real `main`. It is forked from a `fork_server.py` that
has imported that one command and what it mostly goes on to need. This needs Linux.
"""

import itertools
import marshal
import os
import resource
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import trio

from hermes_actors._cli.app import _COMMANDS

_FOR_ALL = (
    "typer._adapters",
    "rich.table",
    "hermes_actors._cli.app",
    "hermes_actors._config.loading",
)
# A command imports these only when it has a use for them, which the word shows.
_FOR_WORDS = {
    "--store": ("psycopg",),
    "--listen": ("hermes_actors._fronts.web.front", "hermes_actors._cli.output"),
}

# tests/conftest.py sets this for the session. The soak and the benchmarks leave it alone.
servers = None


class ForkedProcess:
    """As much of `trio.Process` as the tests use."""

    def __init__(self, pid, process, line, pipes):
        self.pid, self._process, self._line = pid, process, line
        self.stdin, self.stdout, self.stderr = map(trio.lowlevel.FdStream, pipes)
        self._status, self._waiting = None, trio.Lock()

    @property
    def returncode(self):
        return self.poll()

    def poll(self):
        if self._status is None and _is_readable(self._process):
            self._status = int(self._line.recv(16))  # The server reports an end at once.
            trio.lowlevel.notify_closing(self._line)
            self._line.close()
            os.close(self._process)
        return self._status

    async def wait(self):
        async with self._waiting:
            while self.poll() is None:
                with suppress(trio.ClosedResourceError):  # Another task has polled.
                    await trio.lowlevel.wait_readable(self._line)
        return self._status

    def send_signal(self, number):
        if self._status is None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._process, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class _Server:
    def __init__(self, requests, output):
        self._requests, self._output = requests, output

    @contextmanager
    def open_branch(self, modules):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(self._requests, [" ".join(modules).encode()], [theirs.fileno()])
        with ours:
            yield _Server(ours, self._output)

    async def fork(self, *orders):
        line, their_line = socket.socketpair(type=socket.SOCK_SEQPACKET)
        (their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr) = (
            os.pipe() for _ in range(3)
        )
        os.pwrite(file := os.memfd_create("orders"), marshal.dumps(orders), 0)
        theirs = [their_line.detach(), file, their_stdin, their_stdout, their_stderr]
        socket.send_fds(self._requests, [b"!"], theirs)
        for each in theirs:
            os.close(each)
        with trio.CancelScope(shield=True):  # The process is on its way, and must get an owner.
            await trio.lowlevel.wait_readable(line)
        pid, descriptors, _, _ = socket.recv_fds(line, 16, 1)
        assert not _is_readable(self._output), f"The imports said: {self._output.read1().decode()}"
        os.set_inheritable(descriptors[0], False)
        return ForkedProcess(int(pid), descriptors[0], line, (stdin, stdout, stderr))


@contextmanager
def _open_root(environment):
    """What all commands share is imported once here, and each has a branch for the rest."""
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), *_FOR_ALL]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with theirs:
        process = subprocess.Popen(command, cwd="/", env=environment, **streams)
    with process, ours:
        yield _Server(ours, process.stdout)


class _Servers:
    def __init__(self, stack):
        self._stack, self._environment, self._limits = stack, dict(os.environ), _limits()
        self._running = {}
        # Forks of one root share its hash seed, and no test may pass because two gateways do.
        self._gateways_roots = itertools.cycle(["gateways", "other gateways"])

    def can_start(self, arguments, options):
        """A link has imports of its own, and a fork can inherit nothing from the test."""
        is_plain = options.keys() <= {"cwd", "env"} and _limits() == self._limits
        return is_plain and _module_of(arguments) not in (None, "connect")

    async def start(self, arguments, cwd=".", env=None):
        environment = dict(os.environ if env is None else env)
        environment = {name: os.fspath(value) for name, value in environment.items()}
        module = _module_of(arguments)
        words = [*arguments, *["--store"] * ("HERMES_ACTORS_STORE" in environment)]
        more = [name for word, names in _FOR_WORDS.items() if word in words for name in names]
        modules = (f"hermes_actors._cli.{module}", *more)
        root = next(self._gateways_roots) if module == "run" else "commands"
        if root not in self._running:
            self._running[root] = self._stack.enter_context(_open_root(self._environment))
        if (root, modules) not in self._running:
            branch = self._running[root].open_branch(modules)
            self._running[root, modules] = self._stack.enter_context(branch)
        server = self._running[root, modules]
        return await server.fork(arguments, os.path.abspath(cwd), environment)  # noqa: ASYNC240


@contextmanager
def open_servers():
    with ExitStack() as stack:
        yield _Servers(stack) if sys.platform == "linux" else None


def _module_of(arguments):
    for words in (" ".join(arguments[:2]), " ".join(arguments[:1])):
        if words in _COMMANDS:
            return _COMMANDS[words][0].rpartition(".")[0]
    return None


def _limits():
    return [resource.getrlimit(it) for it in (resource.RLIMIT_DATA, resource.RLIMIT_NOFILE)]


def _is_readable(descriptor):
    (watch := select.poll()).register(descriptor, select.POLLIN)
    return bool(watch.poll(0))
