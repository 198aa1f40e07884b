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
from ..._home import make_private_folder, short_path, try_lock
from ..._platform.pipes import read_line, write_all
from ..._protocol.codec import as_object, decode, encode
from ..._store.leases import Lease, Leases

_START_SECONDS = 90
_GREETING_SECONDS = 10
_POLL_SECONDS = 0.03
_USAGE_ERROR = 2


@define
class Finder:
    _home: Path
    # `None` for the one in the shared store.
    _config: Path | None
    _agent: str | None
    # Held so that it is reaped when it ends. It is meant to outlive us.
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
        try:
            lock_path = make_private_folder(self._home / "run") / "start.lock"
            lock = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise GatewayError(f"cannot write in {self._home}: {error.strerror}") from None
        try:
            with trio.move_on_after(_START_SECONDS):
                while (connection := await self.dial()) is None:
                    if try_lock(lock):
                        return await self.dial() or await self._start(lock)
                    await trio.sleep(_POLL_SECONDS)
                return connection
        finally:
            os.close(lock)
        raise GatewayError(f"the gateway did not start within {_START_SECONDS} s")

    def _is_wanted(self, lease: Lease) -> bool:
        if self._config is None:
            return lease.config is None and lease.store is not None
        return lease.config is not None and _is_same_file(lease.config, self._config)

    async def _start(self, lock: int) -> trio.socket.SocketType:
        """It gets the lock as its stdin, and holds it until it serves, even if we are ended."""
        command = [sys.executable, "-P", "-m", "hermes_actors", "run", "--on-demand"]
        command += ["--config", str(self._config)] if self._config else []
        with tempfile.TemporaryFile() as output:
            self._started = started = await trio.to_thread.run_sync(
                lambda: subprocess.Popen(
                    command,
                    stdin=lock,
                    stdout=output,
                    stderr=output,
                    cwd=None if _has_working_directory() else "/",
                    start_new_session=True,
                )
            )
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
                with ExitStack() as stack:
                    connection = stack.enter_context(trio.socket.socket(trio.socket.AF_UNIX))
                    if await self._greet(connection, path):
                        stack.pop_all()
                        return connection
                await trio.sleep(_POLL_SECONDS)
            return None
        # A second gateway beside it would start every server twice.
        raise GatewayError(
            f"the gateway with pid {lease.pid} has not answered in {_GREETING_SECONDS} s"
        )

    async def _greet(self, connection: trio.socket.SocketType, path: Path) -> bool:
        with suppress(OSError, ValueError):
            with short_path(path) as address:
                await connection.connect(address)
            await write_all(connection.fileno(), encode({"agent": self._agent}) + b"\n")
            if error := as_object(decode(await read_line(connection.fileno()))).get("error"):
                raise ConfigError(error)
            return True
        return False


def _is_same_file(one: str, other: Path) -> bool:
    """By name, since either may be missing for a moment while an editor saves it."""
    return os.path.realpath(one) == os.path.realpath(other)


def _has_working_directory() -> bool:
    try:
        return bool(os.getcwd())
    except OSError:
        return False
