"""A stored record in words, for `why` and the console."""

import json
import re
from typing import NamedTuple

from .._errors import CallError
from .._protocol.codec import Json, as_object, decode
from .._protocol.content import describe_block
from .._store.tables.calls import CUT_OFF

_STEPS = {
    "attempt": "Attempt {attempt} began.",
    "failed": "It failed. {detail}",
    "backoff": "It waited {detail} to try again.",
    "not retried": "It was not tried again: {detail}.",
    "queued": "It joined the queue {detail}.",
    "held": "It was held {detail}.",
    "approved": "It was approved {detail}.",
    "denied": "It was denied {detail}.",
    "task": "It became a task: {detail}.",
    "probe": "It was a probe: {detail}.",
    "repeat": "It was found to be a repeat {detail}.",
    "unrecorded": "It went on though its record could not be stored first: {detail}",
    "middleware": "The middleware {detail}.",
    "handle": "Its result, of {detail}, was kept under a handle.",
    "no handle": "Its result was given whole, since it could not be kept: {detail}",
    "late answer": "The server answered after all, with {detail}.",
}
_ENDINGS = {
    "running": "It is still running.",
    "ok": "The tool answered.",
    "replayed": "It was not sent, and got the answer to the first call with its key.",
    "tool_error": "The tool answered with an error of its own.",
    "rpc_error": "The server answered with a JSON-RPC error.",
    "input_required": "The server asked the client for input. The client's retry is another call.",
    "cancelled": "It was cancelled, by its caller or by the end of the gateway.",
    "unknown_tool": "It was refused: there is no such tool, or the agent may not use it.",
}
OUTCOMES = (*_ENDINGS, "internal_error", *(it.code for it in CallError.__subclasses__()))
_WITHOUT_DOUBT = ("ok", "tool_error", "rpc_error", "input_required", "running", "repeated")
_TEXT = re.compile(r'"(?:text|message)": ?"((?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)')


class Line(NamedTuple):
    at_ms: float
    kind: str
    text: str


def story_of(record: Json) -> list[Line]:
    """Return its steps and its end, in order of time."""
    attempt, last_failure, lines = 0, "", []
    for step in record["steps"]:
        attempt += step["kind"] == "attempt"
        last_failure = step["detail"] if step["kind"] == "failed" else last_failure
        words = _STEPS.get(step["kind"], "{detail}").format(attempt=attempt, detail=step["detail"])
        lines.append(Line(step["at_ms"], step["kind"], words))
    if (ending := record["error"] or "") != CUT_OFF:
        is_told = ending[:200] in last_failure
        usual = f"It ended as {record['outcome']}. {'' if is_told else ending}".rstrip()
        ending = _ENDINGS.get(record["outcome"], usual)
    return sorted([*lines, Line(record["duration_ms"], "end", ending)], key=lambda it: it.at_ms)


def whether_it_ran(record: Json) -> str | None:
    """Return a sentence, unless the outcome leaves no doubt."""
    if record["result_bytes"] is not None or record["outcome"] in _WITHOUT_DOUBT:
        return None
    return "The tool may have run." if record["may_have_run"] else "The tool did not run."


def text_of(result: Json) -> str:
    """Return what a result or a JSON-RPC error says, without the JSON around it."""
    blocks = result.get("content", result.get("contents"))
    if isinstance(blocks, list) and blocks:
        return "\n".join(describe_block(as_object(block)) for block in blocks)
    if "code" in result and isinstance(message := result.get("message"), str):
        return message
    return json.dumps(result.get("structuredContent", result), indent=2, ensure_ascii=False)


def stored_text_of(result: str) -> str:
    """A record keeps only the start of a long result, which is then no longer JSON."""
    try:
        return text_of(as_object(decode(result.encode())))
    except ValueError:
        texts = [json.loads(f'"{it}"') for it in _TEXT.findall(result)]
        return "\n".join(texts).removesuffix("…") + "…" if texts else result
