"""What happened to one call."""

import time
from functools import lru_cache

import trio
from attrs import define, field

from .._protocol.codec import Json
from .._protocol.payloads import first_bytes
from .redaction import Redactor

RECORD_VERSION = 1

_MAX_STEPS = 100
_MAX_DETAIL_CHARACTERS = 2000
# Kept past the limit until after redaction, because half a secret would not be recognised.
_SLACK_BYTES = 4096


@define(eq=False)
class Record:
    """The account of one call. Its steps add to it, and the journal writes it when it ends."""

    request_id: str
    session_id: str
    agent: str
    # The address; or, for an unknown tool, the name that was asked for.
    tool: str
    source: str | None = None
    outcome: str = "cancelled"
    attempts: int = 0
    may_have_run: bool = False
    error: str | None = None
    trace_id: str | None = None
    arguments: bytes | None = None
    result: bytes | None = None
    duration: float = 0
    # A copy has gone to the background with the call, and is written in its place.
    is_handed_over: bool = False
    started_at: float = field(factory=time.time)
    began: float = field(factory=trio.current_time)
    steps: list[tuple[float, str, str]] = field(factory=list)

    def note(self, kind: str, detail: str) -> None:
        if len(self.steps) < _MAX_STEPS:
            self.steps.append((trio.current_time() - self.began, kind, detail))

    def to_json(self, gateway: str, redactor: Redactor, limit: int) -> Json:
        return {
            "version": RECORD_VERSION,
            "request_id": self.request_id,
            "started_at": _timestamp(self.started_at),
            "gateway": gateway,
            "session_id": self.session_id,
            "agent": self.agent,
            "tool": self.tool if self.source else _told(self.tool, redactor),
            "outcome": self.outcome,
            "duration_ms": _milliseconds(self.duration),
            "attempts": self.attempts,
            "may_have_run": self.may_have_run,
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
            "arguments": self.arguments and _shown(self.arguments, redactor, limit),
            "result": self.result and _shown(self.result, redactor, limit),
        }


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


def _timestamp(seconds: float) -> str:
    return f"{_to_the_second(int(seconds))}.{int(seconds % 1 * 1000):03}+00:00"


@lru_cache(maxsize=8)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def excerpt(payload: object, limit: int) -> bytes:
    """All that a record needs to hold on to."""
    return first_bytes(payload, limit + _SLACK_BYTES + 1)
