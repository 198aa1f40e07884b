"""What happened to one call."""

import time
from functools import lru_cache

import trio
from attrs import define, field

from .._protocol.codec import Json
from .._protocol.payloads import first_bytes, size_of, written
from .._store.engines.connection import Row
from .._store.tables.calls import RUNNING
from .abridging import abridged
from .redaction import Redactor

RECORD_VERSION = 2

_MAX_STEPS = 100
_MAX_DETAIL_CHARACTERS = 2000
# Kept past the limit until after redaction, because half a secret would not be recognised.
_SLACK_BYTES = 4096


@define(eq=False)
class Record:
    """The account of one call. Its steps add to it, and the journal writes it."""

    request_id: str
    session_id: str
    agent: str
    # The address; or, for an unknown tool, the name that was asked for.
    tool: str
    client: str
    # The label of a local client's project.
    project: str
    method: str = "tools/call"
    # The id of the script that has made it, if one has.
    script: str | None = None
    source: str | None = None
    outcome: str = RUNNING
    attempts: int = 0
    may_have_run: bool = False
    is_write: bool = False
    # It is certain not to be sent before its record has been stored again.
    is_held: bool = False
    error: str | None = None
    trace_id: str | None = None
    arguments: bytes | None = None
    arguments_bytes: int = 0
    result: bytes | None = None
    result_bytes: int | None = None
    # About what its arguments and its reply take of a model's context.
    tokens: int = 0
    # How many refusals it stands for.
    count: int = 1
    duration: float = 0
    ended_at: float = 0
    # A copy has gone to the background with the call, and is written in its place.
    is_handed_over: bool = False
    started_at: float = field(factory=time.time)
    began: float = field(factory=trio.current_time)
    steps: list[tuple[float, str, str]] = field(factory=list)
    # The journal's: whether it was written out as running; its final row; whether that is stored.
    was_shown: bool = False
    row: Row | None = None
    is_stored: bool = False

    def note(self, kind: str, detail: str) -> None:
        if len(self.steps) < _MAX_STEPS:
            self.steps.append((trio.current_time() - self.began, kind, detail))

    def keep_arguments(self, arguments: object, limit: int) -> None:
        """Hold on to no more of them than will be shown."""
        whole = written(arguments)
        self.arguments_bytes = len(whole)
        fits = len(whole) <= limit + _SLACK_BYTES
        self.arguments = bytes(whole) if fits else abridged(whole, limit, _SLACK_BYTES)

    def keep_result(self, result: Json, limit: int | None) -> None:
        """With no `limit`, only its size is kept."""
        start = first_bytes(result, most := (limit or 0) + _SLACK_BYTES + 1)
        self.result = None if limit is None else start
        self.result_bytes = len(start) if len(start) < most else size_of(result)

    def to_json(self, gateway: str, redactor: Redactor, limit: int) -> Json:
        is_running = self.outcome == RUNNING
        return {
            "version": RECORD_VERSION,
            "request_id": self.request_id,
            "started_at": timestamp(self.started_at),
            "gateway": gateway,
            "session_id": self.session_id,
            "agent": self.agent,
            "client": _client(self.client, redactor),
            "project": self.project or None,
            "method": self.method,
            "script": self.script,
            "tool": self.tool if self.source else _told(self.tool, redactor),
            "is_write": self.is_write,
            "outcome": self.outcome,
            "count": self.count,
            "duration_ms": _milliseconds(
                trio.current_time() - self.began if is_running else self.duration
            ),
            "attempts": self.attempts,
            # What is stored of a running call must stay true if nothing follows it.
            "may_have_run": not self.is_held if is_running else self.may_have_run,
            "error": self.error and _told(self.error, redactor),
            "trace_id": self.trace_id,
            "steps": [
                {
                    "at_ms": _milliseconds(at),
                    "kind": kind,
                    "detail": detail and _told(detail, redactor),
                }
                for at, kind, detail in self.steps
            ],
            "arguments": self.arguments and self._shown_arguments(self.arguments, redactor, limit),
            "arguments_cut": self.arguments_bytes > limit,
            "result": self.result and _shown(self.result, redactor, limit),
            "result_bytes": self.result_bytes,
            "tokens": 0 if self.script else self.tokens,
        }

    def _shown_arguments(self, kept: bytes, redactor: Redactor, limit: int) -> str:
        text = redactor.text(kept.decode(errors="replace"))
        return text if self.arguments_bytes <= limit else abridged(text.encode(), limit).decode()


@lru_cache(maxsize=256)
def _client(name: str, redactor: Redactor) -> str:
    return redactor.clean(name)


def _shown(payload: bytes, redactor: Redactor, limit: int) -> str:
    text = redactor.text(payload.decode(errors="replace"))
    if len(payload) <= limit and len(text) <= limit // 4:  # It fits, whatever it holds.
        return text
    kept = text.encode(errors="replace")[:limit].decode(errors="ignore")
    is_whole = len(kept) == len(text) and len(payload) <= limit + _SLACK_BYTES
    return text if is_whole else f"{kept}…"


def _told(text: str, redactor: Redactor) -> str:
    return redactor.text(text[: 2 * _MAX_DETAIL_CHARACTERS])[:_MAX_DETAIL_CHARACTERS]


def _milliseconds(seconds: float) -> float:
    return round(seconds * 100_000) / 100  # `round` is slow if it is given digits.


def timestamp(seconds: float) -> str:
    return f"{_to_the_second(int(seconds))}.{int(seconds % 1 * 1000):03}+00:00"


@lru_cache(maxsize=8)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
