"""What happened to one call."""

import time
from datetime import UTC, datetime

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
    started_at: float = field(factory=time.time)
    began: float = field(factory=trio.current_time)
    steps: list[tuple[float, str, str]] = field(factory=list)

    def note(self, kind: str, detail: str) -> None:
        if len(self.steps) < _MAX_STEPS:
            self.steps.append((trio.current_time() - self.began, kind, detail))

    def to_json(self, gateway: str, redactor: Redactor, limit: int) -> Json:
        def shown(payload: bytes | None) -> str | None:
            if payload is None:
                return None
            text = redactor.text(payload.decode(errors="replace"))
            if len(payload) <= limit and len(text) <= limit // 4:  # It fits, whatever it holds.
                return text
            kept = text.encode(errors="replace")[:limit].decode(errors="ignore")
            is_whole = len(kept) == len(text) and len(payload) <= limit + _SLACK_BYTES
            return text if is_whole else f"{kept}…"

        def told(text: str) -> str:
            return redactor.text(text[: 2 * _MAX_DETAIL_CHARACTERS])[:_MAX_DETAIL_CHARACTERS]

        started = datetime.fromtimestamp(self.started_at, UTC)
        return {
            "version": RECORD_VERSION,
            "request_id": self.request_id,
            "started_at": started.isoformat(timespec="milliseconds"),
            "gateway": gateway,
            "session_id": self.session_id,
            "agent": self.agent,
            "tool": self.tool if self.source else told(self.tool),
            "outcome": self.outcome,
            "duration_ms": round(self.duration * 1000, 2),
            "attempts": self.attempts,
            "may_have_run": self.may_have_run,
            "error": self.error and told(self.error),
            "trace_id": self.trace_id,
            "steps": [
                {"at_ms": round(at * 1000, 2), "kind": kind, "detail": detail and told(detail)}
                for at, kind, detail in self.steps
            ],
            "arguments": shown(self.arguments),
            "result": shown(self.result),
        }


def excerpt(payload: object, limit: int) -> bytes:
    """All that a record needs to hold on to."""
    return first_bytes(payload, limit + _SLACK_BYTES + 1)
