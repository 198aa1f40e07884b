"""The process that runs scripts, one after another, each in a new process of Monty's.

It imports nothing of ours, since it is started often. Each line is a JSON object.

    In:   {code, ...limits}   {id, name, result}   {id, name, error}
    Out:  {id, name, arguments}   {id, sleep}   and at last {answer} or {failure}

Monty pauses a script wherever that needs the outside. Only a call and a sleep are answered. For a
file, a module or a variable it has no mount and no handler, so the script gets an exception.
"""

import json
import re
import sys
import time
from contextlib import suppress
from typing import Any

import pydantic_monty as monty

_PRELUDE = """
import asyncio, json
_unawaited = [0]
async def _make(name, arguments):
    _unawaited[0] -= 1
    return await _call(name, arguments)
def call(name, arguments=None):
    _unawaited[0] += 1
    return _make(name, arguments)
"""
# The prelude is the input before it.
_SCRIPT_FILE = "<python-input-1>"
_SHOWN_CHARACTERS = 2000


class _TooMuch(Exception):
    """The script has gone over a limit that Monty does not keep."""


class _Failure(Exception):
    """The script has ended, but not as its author can have meant it to."""


class _Run:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._printed: list[str] = []
        self._printed_size = 0
        # By id, the size of each call that has no answer yet.
        self._waiting: dict[int, int] = {}

    def to_its_end(self, pool: monty.Monty) -> dict[str, str]:
        order = self._order
        limits = monty.ResourceLimits(
            max_feed_duration_secs=order["compute_seconds"],
            max_memory=order["memory_bytes"],
            max_suspensions=10 * order["calls"] + 1000,
        )
        try:
            with pool.checkout(limits=limits) as session:
                session.feed_run(_PRELUDE)
                pause = session.feed_start(order["code"], print_callback=self._print)
                while not isinstance(pause, monty.MontyComplete):
                    pause = self._resume(pause)
                answer = self._answer(pause.output)
                left = session.feed_start("_unawaited[0]")
                is_done = isinstance(left, monty.MontyComplete) and not left.output
                if not is_done or re.search("<coroutine object [\\w.]+>", answer[:200]):
                    raise _Failure("It has made a call, or a coroutine, and has never awaited it.")
                return {"answer": answer}
        except (monty.MontyError, _TooMuch, _Failure) as error:
            printed = "".join(self._printed)[-_SHOWN_CHARACTERS:]
            return {"failure": _in_words(error) + f"\nIt had printed:\n{printed}" * bool(printed)}

    def _print(self, stream: str, text: str) -> None:
        self._printed.append(text)
        self._printed_size += len(text)
        if self._printed_size > 2 * self._order["output_bytes"] + 2 * _SHOWN_CHARACTERS:
            self._printed = ["".join(self._printed)[-self._order["output_bytes"] - 1 :]]
            self._printed_size = len(self._printed[0])

    def _answer(self, value: object) -> str:
        """Models often print their answer, so with no value, that is what counts."""
        limit = self._order["output_bytes"]
        with suppress(_TooMuch):
            is_nothing = value is None or (
                isinstance(value, list) and value.count(None) == len(value) > 0
            )
            value = "".join(self._printed) if is_nothing and self._printed else value
            value = "None" if value is None else value
            text = value if isinstance(value, str) else _loosely_as_json(value, limit)
            if len(text.encode()) <= limit:
                return text
        raise _TooMuch(f"Its answer is over {limit:,} bytes (limits.max_script_output_bytes).")

    def _resume(self, pause: Any) -> Any:
        if isinstance(pause, monty.FutureSnapshot):
            return self._give_an_answer(pause)
        name = getattr(pause, "function_name", None)
        if name == "system.sleep" and pause.is_os_function:
            time.sleep(pause.args[0])
            return pause.resume({"return_value": None})
        if name == "system.async_sleep" and pause.is_os_function:
            _write(json.dumps({"id": pause.call_id, "sleep": pause.args[0]}))
        elif name == "_call":
            try:
                _write(self._line_for(pause.call_id, *pause.args))
            except (TypeError, ValueError, RecursionError) as error:
                return pause.resume({"exc_type": "TypeError", "message": str(error)})
        else:
            return pause.resume_auto()
        return pause.resume({"future": ...})

    def _line_for(self, number: int, name: object, arguments: object) -> str:
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise TypeError("call takes a tool's name, and a dict of its arguments")
        wish = {"id": number, "name": name, "arguments": arguments or {}}
        limit = self._order["message_bytes"]
        try:
            line = _as_json(wish, limit - sum(self._waiting.values()), allow_nan=False)
        except _TooMuch:
            raise _TooMuch(f"Its calls in flight have over {limit:,} bytes of arguments.") from None
        self._waiting[number] = len(line.encode())
        return line

    def _give_an_answer(self, pause: monty.FutureSnapshot) -> Any:
        while True:
            answer = _read()
            self._waiting.pop(answer["id"], None)
            if answer["id"] in pause.pending_call_ids:
                return pause.resume({answer["id"]: _settled(answer)})


def _settled(answer: dict[str, Any]) -> monty.ExternalSettledResult:
    def failure(why: str) -> monty.ExternalSettledResult:
        return {
            "exc_type": "RuntimeError",
            "message": f"{why} (in a call of {answer['name'][:200]})",
        }

    if "error" in answer:
        return failure(answer["error"])
    if (result := answer["result"]) is None:
        return {"return_value": None}
    content = result.get("content") if isinstance(result.get("content"), list) else []
    texts = [_text_of(block) for block in content]
    text = "\n".join(it for it in texts if it is not None)
    if result.get("isError") is True:
        return failure(text or json.dumps(result.get("structuredContent") or "The tool has failed"))
    if result.get("structuredContent") is not None:
        return {"return_value": result["structuredContent"]}
    if None in texts:
        return {"return_value": content}
    with suppress(ValueError, RecursionError):
        if texts and all(str(it).lstrip().startswith(("{", "[")) for it in texts):
            values = [_whole_characters(json.loads(it), it) for it in map(str, texts)]
            return {"return_value": values if len(values) > 1 else values[0]}
    return {"return_value": text}


def _text_of(block: object) -> str | None:
    return (
        str(block.get("text")) if isinstance(block, dict) and block.get("type") == "text" else None
    )


def _whole_characters(value: Any, source: str) -> Any:
    """Monty's strings cannot hold half of a surrogate pair, so each becomes a question mark."""
    if "\\ud" not in source and "\\uD" not in source:
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _loosely_as_json(value: object, limit: int) -> str:
    def plain(other: object) -> object:
        if isinstance(other, monty.MontyClassProxy):
            return other.attributes
        return list(other) if isinstance(other, set | frozenset) else str(other)

    try:
        return _as_json(value, limit, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise _Failure(f"Its answer cannot be written as JSON: {error}") from None


def _as_json(value: object, limit: int, **options: Any) -> str:
    """It is written piece by piece, since a small value can hold one list a billion times."""
    encoder, pieces = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), **options), []
    for piece in encoder.iterencode(value):
        if (limit := limit - len(piece)) < 0:
            raise _TooMuch
        pieces.append(piece)
    return "".join(pieces)


def _in_words(error: Exception) -> str:
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return str(error)
    frames = [it for it in error.traceback() if it.filename == _SCRIPT_FILE][-5:]
    places = [f"Line {it.line}: {(it.source_line or '').strip()[:200]}" for it in frames]
    return "\n".join([*places, error.display("type-msg")[: 10 * _SHOWN_CHARACTERS]])


def _read() -> dict[str, Any]:
    if not (line := sys.stdin.buffer.readline().decode()):
        sys.exit()
    return dict(_whole_characters(json.loads(line), line))


def _write(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def main() -> None:
    sys.set_int_max_str_digits(100_000)
    with monty.Monty(min_processes=0, max_processes=1, max_checkouts_per_worker=1) as pool:
        while True:
            if "code" in (order := _read()):  # Any other line is an answer that came too late.
                _write(json.dumps(_Run(order).to_its_end(pool)))


if __name__ == "__main__":
    main()
