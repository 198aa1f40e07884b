"""Reaching the shared gateway of a configuration, and starting it if need be."""

import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import ConfigError, GatewayError
from .._platform.locks import open_lock, try_lock
from .._platform.sockets import connect_unix
from .._protocol.framing import MAX_GREETING_BYTES
from .._protocol.values import Json, as_object
from .._store.leases import Lease, Leases

if TYPE_CHECKING:
    from subprocess import Popen

_START_SECONDS = 90
_GREETING_SECONDS = 10
_POLL_SECONDS = 0.01
_MAX_ANSWER_BYTES = 65536


class Finder:
    """Connects a link to the gateway that serves one configuration. Its methods block.

    A `config` of `None` stands for the one in the shared store. `variables` are added to the
    environment of a gateway that it starts.
    """

    def __init__(self, home: Path, config: Path | None, variables: Mapping[str, str]) -> None:
        self._home = home
        self._leases = Leases(home)
        self._config = config
        self._variables = variables
        # The gateway that we started. It may outlive us, and is held to be reaped if it does not.
        self._started: Popen[bytes] | None = None

    def dial(self, greeting: Json) -> socket.socket | None:
        """Raises `ConfigError` if the gateway refuses the greeting, as for an unknown agent."""
        if self._started is not None:
            self._started.poll()
        for lease in self._leases.living():
            if self._is_wanted(lease) and (connection := self._reach(lease, greeting)):
                return connection
        return None

    def dial_or_start(self, greeting: Json) -> socket.socket:
        """Of several that come at once, one starts it while the others wait for the lock."""
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(open_lock(self._home / "run" / "start.lock"))
            except OSError as error:
                raise self._cannot_write(error) from None
            for _ in (turns := _polling(_START_SECONDS)):
                connection = self.dial(greeting)
                if connection is None and try_lock(lock):
                    connection = self.dial(greeting) or self._start(lock, greeting, turns)
                if connection is not None:
                    return connection
        raise GatewayError(f"the gateway did not start within {_START_SECONDS} s")

    def _is_wanted(self, lease: Lease) -> bool:
        if self._config is None:
            return lease.config is None and lease.store is not None
        return lease.config is not None and _is_same_file(lease.config, self._config)

    def _start(self, lock: int, greeting: Json, turns: Iterator[float]) -> socket.socket | None:
        from .starting import start_gateway, why_it_ended  # Few links need `subprocess`.

        with ExitStack() as stack:
            try:
                # The lock keeps this name ours for the moment in which the file has one.
                output = stack.enter_context(open(name := self._home / "run" / "start.out", "w+b"))
                name.unlink()
            except OSError as error:
                raise self._cannot_write(error) from None
            try:
                self._started = start_gateway(self._config, self._variables, lock, output)
            except OSError as error:
                raise GatewayError(f"the gateway cannot be started: {error}") from None
            for _ in turns:
                if connection := self.dial(greeting):
                    return connection
                if (status := self._started.poll()) is not None:
                    raise why_it_ended(status, output)
        return None

    def _reach(self, lease: Lease, greeting: Json) -> socket.socket | None:
        """A living gateway whose socket is there, but takes nobody, is restarting that socket."""
        path = self._leases.link_path(lease.id)
        for seconds_left in _polling(_GREETING_SECONDS):
            if not (os.path.exists(path) and self._leases.is_alive(lease.id)):
                return None
            if connection := _greet(path, greeting, seconds_left):
                return connection
        # A second gateway beside it would start every server twice.
        raise GatewayError(
            f"the gateway with pid {lease.pid} has not answered in {_GREETING_SECONDS} s"
        )

    def _cannot_write(self, error: OSError) -> GatewayError:
        return GatewayError(f"cannot write in {self._home}: {error.strerror}")


def _polling(seconds: float) -> Iterator[float]:
    """Yield how much of the time is left, with a pause between turns, until none is."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        yield left
        time.sleep(_POLL_SECONDS)


def _greet(path: Path, greeting: Json, seconds: float) -> socket.socket | None:
    # The escapes carry bytes of the environment that are not UTF-8.
    if len(line := json.dumps(greeting).encode()) > MAX_GREETING_BYTES:
        raise ConfigError(
            f"the environment is too large to pass on: {len(line):,} bytes, where a link's first "
            f"line may have {MAX_GREETING_BYTES:,}"
        )
    with suppress(OSError, ValueError), ExitStack() as on_failure:
        connection = on_failure.enter_context(connect_unix(path, timeout=0))
        connection.settimeout(seconds)
        connection.sendall(line + b"\n")
        # A buffer could swallow a message that follows the answer.
        with connection.makefile("rb", buffering=0) as stream:
            answer = json.loads(stream.readline(_MAX_ANSWER_BYTES))
        if error := as_object(answer).get("error"):
            raise ConfigError(error)
        connection.settimeout(None)
        on_failure.pop_all()
        return connection
    return None


def _is_same_file(one: str, other: Path) -> bool:
    """Compare the names, since either may be missing for a moment while an editor saves it."""
    return os.path.realpath(one) == os.path.realpath(other)
