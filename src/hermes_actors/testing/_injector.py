"""The description of faults to put in front of a real server. `_relay` has the program."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import attrs
import psutil
from attrs.validators import deep_iterable, ge, in_, instance_of, le, optional

from .._platform import sweep
from ._journal import Journaled, JournalEntry

Kind = Literal["kill_before", "kill_after", "freeze", "delay", "drop", "cut", "noise"]
Words = Sequence[str | os.PathLike[str]]
_is_count: Any = optional([instance_of(int), ge(1)])


@attrs.frozen
class Fault:
    """One thing that goes wrong with a tool call."""

    kind: Kind = attrs.field(validator=in_(get_args(Kind)))
    tool: str = attrs.field(default="*", kw_only=True, validator=instance_of(str))
    """A glob over the server's own names."""
    count: int | None = attrs.field(default=1, kw_only=True, validator=_is_count)
    """Which of the calls that match is hit, counting from 1 across restarts. `None` hits all."""
    seconds: float = attrs.field(default=1, kw_only=True, validator=ge(0))
    """How long a `freeze` or a `delay` lasts."""


@attrs.frozen(init=False)
class FaultInjector(Journaled):
    """Stands between any client and a real server, and causes faults at its tool calls.

    Each of the `faults` hits the calls that it names. With a `seed`, a share `rate` of the others
    gets a fault of any kind. A seed always gives the same fault to the same call of a tool.
    """

    faults: tuple[Fault, ...] = attrs.field(validator=deep_iterable(instance_of(Fault)))
    journal: Path
    seed: int | None = attrs.field(validator=optional(instance_of(int)))
    rate: float = attrs.field(validator=[ge(0), le(1)])

    def __init__(
        self,
        *faults: Fault,
        journal: str | os.PathLike[str],
        seed: int | None = None,
        rate: float = 0.2,
    ) -> None:
        if not (path := Path(journal).absolute()).parent.is_dir():
            raise ValueError(f"the journal's folder does not exist: {path.parent}")
        self.__attrs_init__(faults, path, seed, rate)

    def command(self, server: Words) -> list[str]:
        """Return the words that start this stdio server behind the injector."""
        return [*self._program(), *_words(server)]

    def entry(self, server: Mapping[str, Any]) -> dict[str, Any]:
        """Return a stdio server's entry for a configuration, with the injector in front of it."""
        if "command" not in server:
            raise ValueError("this entry has no command; for a URL, use in_front_of")
        program, *args = self.command([server["command"], *map(str, server.get("args", ()))])
        return {**server, "command": program, "args": args}

    @contextmanager
    def in_front_of(
        self, url: str, *, command: Words = (), env: Mapping[str, str] | None = None
    ) -> Iterator[str]:
        """Yield a URL on 127.0.0.1 that leads to this Streamable HTTP server.

        Given its `command`, the injector runs the server with `env` added, really kills and freezes
        it, and starts it again. Otherwise a kill breaks every connection, and a freeze holds them.

        Raises:
            RuntimeError: if the server ends before it listens, or has not done so in a minute.
        """
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"expected an http or https URL, not {url!r}")
        words = [*self._program(url=url), *(_words(command) if command else ())]
        # The relay ends with its stdin, so it cannot outlive this process.
        with subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
        ) as relay:
            assert relay.stdout is not None
            if not (ours := relay.stdout.readline().strip()).startswith("http://"):
                raise RuntimeError(
                    f"cannot stand in front of {url}: {ours or 'the injector has ended'}"
                )
            yield ours

    def injected(self) -> list[JournalEntry]:
        """The faults so far, oldest first."""
        taken_back = {entry.time for entry in self._read("call_taken_back")}
        return [it for it in self._read("call") if it.fault and it.time not in taken_back]

    def _program(self, **more: str) -> list[str]:
        reaper = sweep.__file__, sweep.MARK, Path(psutil.__file__).parents[1]
        orders = attrs.asdict(self) | more | {"kinds": get_args(Kind), "reaper": reaper}
        plan = json.dumps(orders, default=os.fspath)
        # A configuration loader would take ${...} in the plan for a variable.
        plan = plan.replace("$", r"\u0024")
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("_relay")), plan]


def _words(command: Words) -> list[str]:
    if isinstance(command, str) or not command:
        raise TypeError(f"expected the server's program and its arguments, as a list: {command!r}")
    return [os.fspath(it) for it in command]
