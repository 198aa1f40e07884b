"""Reaching the shared gateway of a configuration, and starting it if need be."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import trio
from attrs import define, field

from ..._errors import ConfigError, GatewayError
from ..._platform.locks import open_lock, try_lock
from ..._platform.pipes import read_line, write_all
from ..._platform.process import start_detached
from ..._platform.sockets import connect_unix
from ..._protocol.codec import as_object, decode, encode
from ..._store.leases import Lease, Leases

_START_SECONDS = 90
_GREETING_SECONDS = 10
_POLL_SECONDS = 0.03
_USAGE_ERROR = 2


@define
class Finder:
    """Connects a link to the gateway that serves one configuration."""

    _home: Path
    # `None` stands for the configuration in the shared store.
    _config: Path | None
    _agent: str | None
    # The gateway that we started. It may outlive us, and is held only to be reaped if it does not.
    _started: "subprocess.Popen[bytes] | None" = field(default=None, init=False)

    async def dial(self) -> trio.socket.SocketType | None:
        """Raises `ConfigError` if the gateway does not know the agent."""
        if self._started is not None:
            self._started.poll()
        leases = Leases(self._home)
        for lease in leases.living():
            if self._is_wanted(lease) and (connection := await self._reach(leases, lease)):
                return connection
        return None

    async def dial_or_start(self) -> trio.socket.SocketType:
        """Of several that come at once, one starts it while the others wait for the lock."""
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(open_lock(self._home / "run" / "start.lock"))
            except OSError as error:
                raise GatewayError(f"cannot write in {self._home}: {error.strerror}") from None
            with trio.move_on_after(_START_SECONDS):
                while (connection := await self.dial()) is None:
                    if try_lock(lock):
                        return await self.dial() or await self._start(lock)
                    await trio.sleep(_POLL_SECONDS)
                return connection
        raise GatewayError(f"the gateway did not start within {_START_SECONDS} s")

    def _is_wanted(self, lease: Lease) -> bool:
        if self._config is None:
            return lease.config is None and lease.store is not None
        return lease.config is not None and _is_same_file(lease.config, self._config)

    async def _start(self, lock: int) -> trio.socket.SocketType:
        """The gateway gets the lock as its stdin, so it holds it until it serves, though we end."""
        command = [sys.executable, "-P", "-m", "hermes_actors", "run", "--on-demand"]
        command += ["--config", str(self._config)] if self._config else []
        with tempfile.TemporaryFile() as output:
            started = await trio.to_thread.run_sync(start_detached, command, lock, output)
            self._started = started
            while (connection := await self.dial()) is None:
                if started.poll() is not None:
                    output.seek(0)
                    said = output.read().decode(errors="replace").strip()[-2000:]
                    kind = ConfigError if started.returncode == _USAGE_ERROR else GatewayError
                    raise kind(said.removeprefix("hermes-actors: ") or "the gateway ended at once")
                await trio.sleep(_POLL_SECONDS)
        return connection

    async def _reach(self, leases: Leases, lease: Lease) -> trio.socket.SocketType | None:
        """A living gateway whose socket is there, but takes nobody, is restarting that socket."""
        path = leases.link_path(lease.id)
        with trio.move_on_after(_GREETING_SECONDS):
            while os.path.exists(path) and leases.is_alive(lease.id):  # noqa: ASYNC240
                if connection := await self._greet(path):
                    return connection
                await trio.sleep(_POLL_SECONDS)
            return None
        # A second gateway beside it would start every server twice.
        raise GatewayError(
            f"the gateway with pid {lease.pid} has not answered in {_GREETING_SECONDS} s"
        )

    async def _greet(self, path: Path) -> trio.socket.SocketType | None:
        with suppress(OSError, ValueError), ExitStack() as on_failure:
            connection = trio.socket.from_stdlib_socket(connect_unix(path, timeout=0))
            on_failure.enter_context(connection)
            await write_all(
                connection.fileno(),
                encode({"agent": self._agent, "folder": os.getcwd(), "env": dict(os.environ)})
                + b"\n",
            )
            if error := as_object(decode(await read_line(connection.fileno()))).get("error"):
                raise ConfigError(error)
            on_failure.pop_all()
            return connection
        return None


def _is_same_file(one: str, other: Path) -> bool:
    """Compare the names, since either may be missing for a moment while an editor saves it."""
    return os.path.realpath(one) == os.path.realpath(other)
