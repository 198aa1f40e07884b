"""What a server does when it is pinged, cancelled, killed and stopped.

The gateway copes with all that is found here. Each finding says what a client would meet without
it, and the settings are those that make the best of the server.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
import trio
from attrs import evolve, frozen
from msgspec.structs import replace

from .._addresses import source_name
from .._calls.call import Call, Clock
from .._calls.destination import NEEDS_LOGIN
from .._catalog.names import Rank
from .._catalog.tools import Tool
from .._config.models import Config, Server
from .._errors import CallError, CallTimeout, ConfigError
from .._gateway.core import Core, open_core
from .._observe.logfile import log_path
from .._observe.redaction import Redactor
from .._platform.child import terminate
from .._platform.sweep import find_family
from .._protocol import pages
from .._protocol.codec import Json, as_object
from .._protocol.content import ToolResult
from .._protocol.payloads import all_opened
from .._protocol.requests import WireError
from .._sources.mcp import listing
from .._sources.mcp.instance import Instance
from .._sources.mcp.session import Session
from ..testing import is_running, kill
from ..testing._processes import poll_until

# How long a server has to answer a probe, and a process to end.
_PATIENCE_SECONDS = 2
# A slow call is asked to take so long. One that takes under `_SLOW_SECONDS` shows nothing.
_BUSY_SECONDS, _SLOW_SECONDS = 2, 0.5
_CALL_SECONDS, _SLOW_START_SECONDS = 30, 10
_ENDING_SECONDS = 10 * _PATIENCE_SECONDS
_MAX_STARTS, _MAX_READS = 4, 5
_FLOOD_BYTES, _FAILURE_CHARACTERS = 400_000, 300
_NOT_FROM_STDERR = re.compile(rb"(?m)^(?:--- \d{4}-\d\d-\d\d|\(stdout\)) .*\n")
# No message tells whether the work has stopped, so the check does not claim that.
_CANCELLING = "stays up and sends no result after a cancellation"
_DURATION = re.compile(
    r"(?:duration|seconds|secs|delay|wait|sleep|time)(?:_?(?:s|seconds)|_?(ms))?", re.I
)


class _Ending(NamedTuple):
    # The signal that it took, if any, and the names of the processes that outlived it.
    signal: str
    left: list[str]


@frozen
class Finding:
    check: str
    verdict: Literal["yes", "no", "not tried"]
    detail: str = ""


class Examination:
    """The checks on one server. `named` has the calls that the user allows, with arguments."""

    _core: Core

    def __init__(self, config: Config, server: Server, named: Sequence[tuple[str, Json]]) -> None:
        self.findings: list[Finding] = []
        self.settings: Json = {}
        self.called: list[str] = []
        # By tool, the first error. A call that fails at once has not kept its server busy.
        self.failures: dict[str, str] = {}
        self._server, self._named, self._name = server, named, source_name(server.name)
        policy = evolve(
            server.policy, retryable=False, mode="sync", repeats="allow", max_concurrency=None
        )
        plain = evolve(
            server, lazy=False, pin=False, supports_parallel_tool_calls=True, policy=policy
        )
        plain = evolve(
            plain, idle_timeout_seconds=None, max_lifetime_seconds=None, keeps_state=False
        )
        self._config = evolve(config, entries=(plain,), agents={}, middleware=(), search=None)
        # What the latest process to end has done, once that has been seen.
        self._ending: _Ending | None = None
        self._watched: int | None = None

    async def run(self, home: Path, redactor: Redactor) -> None:
        with _collecting(listing.logger, pages.logger) as flaws:
            opening = open_core(self._config, home, redactor, on_approval=_approve, is_brief=True)
            async with opening as self._core:
                self._core.families.before_end = self._watch_ending
                if not await self._starts():
                    return
                self._note("lists its tools cleanly", not flaws, "; ".join(dict.fromkeys(flaws)))
                await self._try_probes()
                await self._try_calls()
                if self._server.command is not None:
                    await self._try_endings()
        if self._server.command is not None:
            self._read_log(log_path(home, self._name))

    @property
    def _instance(self) -> Instance:
        source = self._core.catalog.sources[self._name].source
        assert isinstance(source, Instance)
        return source

    def _note(self, check: str, is_so: bool | None, detail: str = "") -> None:
        verdict: Literal["yes", "no", "not tried"] = (
            "not tried" if is_so is None else "yes" if is_so else "no"
        )
        self.findings.append(Finding(check, verdict, self._core.redactor.clean(detail)))

    async def _session(
        self, other_than: Session | None = None, first: int | None = None
    ) -> Session | None:
        """Wait for a live session, through a few failed starts. `first` numbers the first one."""
        state = self._instance.state
        restarts = self._instance.status().restarts if first is None else first

        def has_come_or_failed() -> bool:
            status = self._instance.status()
            is_hopeless = status.state == NEEDS_LOGIN or "did not finish" in (
                status.last_error or ""
            )
            is_live = state.live_session() not in (None, other_than)
            return is_live or is_hopeless or status.restarts >= restarts + _MAX_STARTS

        await _until(has_come_or_failed, _MAX_STARTS * self._server.connect_timeout)
        return None if (session := state.live_session()) is other_than else session

    async def _starts(self) -> bool:
        if self._name not in self._core.catalog.sources:
            raise ConfigError(f"{self._name} {self._core.catalog.refused.get(self._server.name)}")
        began, failure = trio.current_time(), None
        session = await self._session()
        seconds = trio.current_time() - began
        await trio.sleep(_SLOW_SECONDS)  # Some servers end just after they have listed.
        if session is None or session.closed:
            failure = self._instance.status().last_error or "it has ended at once"
        elif restarts := self._instance.status().restarts:
            failure = f"it has failed {restarts} times before it started"
        self._note("starts", not failure, failure or f"in {seconds:.1f} s")
        if session is not None and seconds > _SLOW_START_SECONDS:
            self.settings["lazy"] = True
            if seconds > self._server.connect_timeout / 2:
                self.settings["connect_timeout"] = math.ceil(3 * seconds)
        return session is not None and not session.closed

    # Calls

    def _tools(self) -> list[Tool]:
        return [it for it in self._core.catalog.tools() if it.offered.rank is Rank.SERVER]

    def _named_calls(self) -> list[tuple[Tool, Json]]:
        tools = {name: it for it in self._tools() for name in (it.name, it.shown_name, it.address)}
        for name in dict(self._named).keys() - tools.keys():
            raise ConfigError(f"{self._name} has no tool named {name!r}")
        return [(tools[name], arguments) for name, arguments in self._named]

    def _free_calls(self) -> Iterator[tuple[Tool, Json]]:
        # A hint is the server's own word, which counts only as far as the owner takes it.
        is_trusted = self._server.trust == "full"
        readers = [it for it in self._tools() if is_trusted and _is_free_to_call(it)]
        slow = [(it, arguments) for it in readers if (arguments := _arguments_for_a_wait(it))]
        yield from [
            (it, {}) for it in readers if not it.definition["inputSchema"].get("properties")
        ][:_MAX_READS]
        yield from slow[:_MAX_READS]

    def _new_call(self, tool: Tool, arguments: Json) -> Call:
        self.called += [tool.name] * (tool.name not in self.called)
        params = {"name": tool.address, "arguments": arguments}
        return self._core.calls.new_call(params, self._core.caller(None), Clock())

    async def _call(self, tool: Tool, arguments: Json) -> float:
        """Returns how long the server has taken to answer, or 0 if it has not."""
        session, began = await self._session(), trio.current_time()
        reply: object = CallTimeout(f"It has had no answer in {_CALL_SECONDS} s.")
        with trio.move_on_after(_CALL_SECONDS):
            reply = (await self._core.calls.proceed(self._new_call(tool, arguments))).reply
        seconds = trio.current_time() - began
        result = ToolResult(all_opened(reply)) if isinstance(reply, dict) else None
        if result is None or result.is_error:
            told = self._core.redactor.clean(str(reply) if result is None else result.text)
            self.failures.setdefault(tool.name, told[:_FAILURE_CHARACTERS])
        if isinstance(reply, CallTimeout):  # It may still be busy, which would spoil what follows.
            self._instance.restart("has not answered `chaos`", drain=False)
            await self._session(other_than=session)
        return 0 if isinstance(reply, CallError) else seconds

    async def _try_calls(self) -> None:
        """A first call is often slow only because it is the first, so it must be slow twice."""
        timed = [(await self._call(*it), it) for it in self._named_calls()]
        for seconds, (tool, arguments) in sorted(timed, key=lambda it: -it[0]):
            if seconds >= _SLOW_SECONDS and await self._try_slow_call(tool, arguments):
                return
        for tool, arguments in self._free_calls():
            is_slow = await self._call(tool, arguments) >= _SLOW_SECONDS
            if is_slow and await self._try_slow_call(tool, arguments):
                return
        why = "no call was answered slowly enough. Name one that takes a second or two, with --call"
        self._note("answers pings while busy", None, why)
        self._note(_CANCELLING, None, why)

    async def _try_slow_call(self, tool: Tool, arguments: Json) -> bool:
        """Returns whether it was slow. The probe is no `ping`, of which some servers die."""

        answered_at = math.inf

        async def probe() -> None:
            nonlocal answered_at
            await trio.sleep(_SLOW_SECONDS / 2)
            if (session := self._instance.state.live_session()) is not None:
                with suppress(WireError):
                    await session.probe("server/discover" if session.modern else "tools/list")
                    answered_at = trio.current_time()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(probe)
            seconds = await self._call(tool, arguments)
            nursery.cancel_scope.cancel()
        if seconds < _SLOW_SECONDS:
            return False
        # One that works in turn answers the probe at about the same time as the call.
        is_free = answered_at < trio.current_time() - _SLOW_SECONDS / 4
        self._note("answers pings while busy", is_free, f"during {tool.name}")
        if not is_free:
            self.settings["supports_parallel_tool_calls"] = False
        await self._try_cancelling(seconds, tool, arguments)
        return True

    async def _try_cancelling(self, seconds: float, tool: Tool, arguments: Json) -> None:
        session, late = await self._session(), list[object]()
        if session is None or (session.modern and session.transport.has_own_streams):
            return self._note(_CANCELLING, None, "a hang-up cancels, so nothing shows")
        call = replace(self._new_call(tool, arguments), on_late=lambda _, it: late.append(it))
        with trio.move_on_after(seconds / 3) as scope:
            await self._core.calls.proceed(call)
        if not (scope.cancelled_caught and call.record.may_have_run):
            return self._note(_CANCELLING, None, f"{tool.name} was no longer under way")
        await _until(lambda: late or session.closed, patience := seconds + _SLOW_SECONDS)
        if session.closed:
            return self._note(_CANCELLING, False, f"it {session.peer.close_reason}")
        if any(isinstance(it, dict) for it in late):
            return self._note(_CANCELLING, False, f"a cancelled {tool.name} has got a result")
        got = "an error" if late else f"no answer in {patience:.1f} s"
        return self._note(_CANCELLING, True, f"{tool.name} has got {got}, but may have gone on")

    # Probes

    async def _try_probes(self) -> None:
        if (session := await self._session()) is None:
            return
        self._note("answers with the ids that it was given", not session.peer.has_changed_an_id)
        if not session.modern:
            why = await _why_unanswered(session, "ping")
            self._note("answers pings", not why, why)
        if (
            not session.modern
            and self._server.protocol == "auto"
            and (session := await self._session())
        ):
            why = await _why_unanswered(session, "server/discover")
            self._note("takes a newer client's probe well", not why, why)
            self.settings |= {"protocol": "legacy"} if why else {}

    # Processes

    async def _try_endings(self) -> None:
        if (session := await self._session()) is None or session.pid is None:
            return None
        names = [it.name for it in self._core.catalog.tools()]
        restarts = self._instance.status().restarts
        ending = await self._ending_after(session, lambda: kill(session.pid or 0))
        self._note_left("is killed", ending)
        began = trio.current_time()
        again = await self._session(other_than=session, first=restarts + 1)
        has_tools = [it.name for it in self._core.catalog.tools()] == names
        if again is None:
            return self._note(
                "starts again after a kill", False, self._instance.status().last_error or ""
            )
        detail = f"in {trio.current_time() - began:.1f} s" + ", with other tools" * (not has_tools)
        self._note("starts again after a kill", True, detail)
        for tool, arguments in self._named_calls() if has_tools else ():
            await self._call(tool, arguments)  # It may start processes, such as a browser.
        last = await self._session()
        ending = await self._ending_after(last, self._instance.recycle) if last else None
        needed = f"it takes {ending.signal}" if ending and ending.signal else ""
        self._note("ends when its stdin closes", not needed if ending else None, needed)
        return self._note_left("stops", ending)

    def _note_left(self, when: str, ending: _Ending | None) -> None:
        is_so, left = (not ending.left, ", ".join(ending.left)) if ending else (None, "")
        self._note(f"leaves no process behind when it {when}", is_so, left)

    async def _ending_after(self, session: Session, cause: Callable[[], object]) -> _Ending | None:
        self._ending, self._watched = None, session.pid
        cause()
        await _until(lambda: self._ending, _ENDING_SECONDS)
        return self._ending

    async def _watch_ending(self, leader: int, mark: str) -> None:
        """Once the server's stdin is closed, end it as a host would, and note what is left."""
        if leader != self._watched:
            return
        self._watched, needed, left = None, "", []
        for signal, send in ("SIGTERM", terminate), ("SIGKILL", kill):
            if not await _until(lambda: not is_running(leader), _PATIENCE_SECONDS):
                needed = signal
                send(leader)
        await _until(lambda: not find_family([leader], mark, ()), _PATIENCE_SECONDS)
        for pid in find_family([leader], mark, ()):
            with suppress(psutil.Error):
                left.append(psutil.Process(pid).name())
        self._ending = _Ending(needed, left)

    def _read_log(self, path: Path) -> None:
        log = path.read_bytes() if path.exists() else b""
        noise = re.findall(rb"(?m)^\(stdout\) (.{0,200})", log)
        self._note("keeps stdout clean", not noise, b"".join(noise[:1]).decode(errors="replace"))
        is_flood = len(_NOT_FROM_STDERR.sub(b"", log)) >= _FLOOD_BYTES
        self._note(
            "writes little to stderr", not is_flood, "a client must keep reading it" * is_flood
        )


async def _approve(_: object) -> bool:
    """Only a tool that the user has named can need this."""
    return True


def _is_free_to_call(tool: Tool) -> bool:
    is_read_only = as_object(tool.offered.definition.get("annotations")).get("readOnlyHint") is True
    return is_read_only and not (tool.plan.is_write or tool.plan.needs_approval)


def _arguments_for_a_wait(tool: Tool) -> Json:
    """Return arguments that make a tool take a while, if a duration is all that it needs."""
    schema, arguments = tool.definition["inputSchema"], {}
    for name, member in schema.get("properties", {}).items():
        if member.get("type") in ("number", "integer") and (found := _DURATION.fullmatch(name)):
            arguments[name] = _BUSY_SECONDS * (1000 if found[1] else 1)
    return arguments if arguments.keys() >= set(schema.get("required", ())) else {}


async def _why_unanswered(session: Session, method: str) -> str:
    with trio.move_on_after(_PATIENCE_SECONDS):
        try:
            await session.probe(method)
        except WireError as error:
            return f"at {method}, it {error}" if session.closed else ""
        return ""
    return f"{method} has had no answer in {_PATIENCE_SECONDS} s"


async def _until(is_so: Callable[[], object], seconds: float) -> bool:
    with trio.move_on_after(seconds):
        await poll_until(lambda: bool(is_so()))
        return True
    return False


@contextmanager
def _collecting(*loggers: logging.Logger) -> Iterator[list[str]]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage().partition(": ")[2])

    warnings: list[str] = []
    with ExitStack() as stack:
        for logger in loggers:
            logger.addHandler(collector := Collector())
            stack.callback(logger.removeHandler, collector)
            logger.setLevel(logging.WARNING)
            logger.propagate = False
        yield warnings
