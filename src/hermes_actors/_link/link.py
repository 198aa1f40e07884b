"""Carrying lines between the client and whichever shared gateway there is.

One thread reads the client, one reads the gateway, and one finds the next gateway. All I/O blocks,
so a side that reads slowly holds up the side that writes to it, and nothing piles up here. The main
thread only waits for the end. The others are daemons, since a blocked call cannot be cancelled.

Each direction has a lock, which is held from the change to the memory until its lines are written.
So lines go out in the order of those changes, and every request is answered once. A third lock
guards the memory itself, and is never held during I/O. They are taken in this order: down, up,
memory.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from threading import Event, Lock, Thread

from .._errors import (
    CHECK_ITS_EFFECT,
    GatewayError,
    OutcomeUnknown,
    RpcError,
    TooLarge,
    Unavailable,
)
from .._platform.readers import has_lost_its_reader
from .._protocol.framing import Fragment, LineSplitter, with_newlines
from .._protocol.unreadable import refuse_too_large, refuse_unreadable
from .._protocol.values import Json, encode_plainly
from .finding import Finder
from .memory import Memory
from .messages import parse_client_line

_STDIN, _STDOUT = 0, 1
_LOOK_SECONDS = 1
_GRACE_AFTER_EOF = 3
_LAST_WRITE_SECONDS = 30
_FAREWELL_SECONDS = 5
_CHUNK_BYTES = 65536
# The gateway enforces its own limit. This one only keeps a client's endless line out of memory.
_MAX_LINE_BYTES = 1024**3


class Link:
    """Carries one client's messages, and moves to the next gateway when one ends."""

    def __init__(self, finder: Finder, greeting: Json, memory: Memory) -> None:
        self._finder = finder
        self._introduction = greeting
        self._memory = memory
        # It changes only under `_writing_up`.
        self._gateway: socket.socket | None = None
        self._writing_down, self._writing_up, self._remembering = Lock(), Lock(), Lock()
        self._is_wanted = Event()
        self._hung_up, self._all_answered, self._is_over = Event(), Event(), Event()
        self._crash: Exception | None = None

    def run(self) -> None:
        """Return when the client is gone. Raises `GatewayError`."""
        self._gateway = self._finder.dial_or_start(self._greeting())
        with ExitStack() as stack:
            for descriptor in (_STDIN, _STDOUT):
                stack.callback(os.set_blocking, descriptor, os.get_blocking(descriptor))
                os.set_blocking(descriptor, True)
            self._start(partial(self._follow_gateways, self._gateway))
            self._start(self._read_client)
            self._hung_up.wait()
            self._see_the_client_off()
        self._start(self._see_the_gateway_off).join(_FAREWELL_SECONDS)
        if self._crash is not None:
            raise self._crash

    def _start(self, job: Callable[[], None]) -> Thread:
        def work() -> None:
            try:
                job()
            except Exception as error:  # Without one of its threads, the link would only hang.
                self._crash = error
                self._end()

        (thread := Thread(target=work, daemon=True)).start()
        return thread

    def _end(self) -> None:
        for event in (self._is_over, self._all_answered, self._hung_up):
            event.set()

    def _greeting(self) -> Json:
        return self._introduction | {"stateful": self._memory.stateful}

    def _awaits_answers(self) -> bool:
        with self._remembering:
            return self._memory.awaits_answers

    def _see_the_client_off(self) -> None:
        if self._is_over.is_set():
            return
        if self._awaits_answers():
            self._start(self._end_with_the_reader)
            self._all_answered.wait(_GRACE_AFTER_EOF)
        self._start(self._write_last_answers)
        if not self._is_over.wait(_LAST_WRITE_SECONDS):
            raise GatewayError(f"the last answers were not read in {_LAST_WRITE_SECONDS} s")

    def _see_the_gateway_off(self) -> None:
        """It takes what it has sent us as read, and only a cancellation takes that back."""
        with self._remembering:
            lines = list(map(encode_plainly, self._memory.farewell()))
        if lines:
            with self._writing_up:
                if self._gateway is not None:
                    _write_lines(self._gateway.fileno(), lines)

    def _end_with_the_reader(self) -> None:
        if has_lost_its_reader(_STDOUT, waits=True):
            self._end()

    def _write_last_answers(self) -> None:
        lost = OutcomeUnknown(f"The client hung up before the answer. The call {CHECK_ITS_EFFECT}")
        self._writing_down.acquire()  # It is kept, so that our end cuts no later line short.
        with self._remembering:
            answers = self._memory.give_up(lost)
        self._write_to_client(list(map(encode_plainly, answers)))
        self._end()

    def _read_client(self) -> None:
        _read_lines(_STDIN, self._send_up, _MAX_LINE_BYTES, to_the_end=True)
        self._hung_up.set()

    def _send_up(self, lines: list[bytes | Fragment]) -> None:
        def turn_away(refusal: Json, stand_in: Json | None) -> None:
            """It is answered here, since there may be no gateway now."""
            self._tell(partial(list, [refusal]))
            if stand_in is not None:
                messages.append((encode_plainly(stand_in), stand_in))

        messages: list[tuple[bytes, object]] = []
        for line in lines:
            if isinstance(line, Fragment):
                why = f"{line.size:,} bytes, over a link's limit of {_MAX_LINE_BYTES:,}"
                turn_away(*refuse_too_large(line, TooLarge(f"The request is {why}. Send less.")))
                continue
            try:
                messages.append((line, parse_client_line(line)))
            except RpcError as error:
                turn_away(*refuse_unreadable(line, error))
        with self._writing_up:
            with self._remembering:
                kept = [it for each in messages if (it := self._memory.from_client(*each))]
            if self._gateway is not None:
                _write_lines(self._gateway.fileno(), kept)
            elif self._awaits_answers():  # The next gateway gets them in the replay.
                self._is_wanted.set()

    def _read_gateway(self, gateway: socket.socket) -> None:
        """Its lines have no limit. It has held each one whole, and a call waits for it."""
        _read_lines(gateway.fileno(), self._send_down, sys.maxsize)
        with suppress(OSError):
            gateway.shutdown(socket.SHUT_RDWR)  # This frees a thread that is writing to it.

    def _send_down(self, lines: list[bytes | Fragment]) -> None:
        whole = [it for it in lines if isinstance(it, bytes)]
        self._write_down(lambda: filter(None, map(self._memory.from_gateway, whole)))

    def _tell(self, recall: Callable[[], list[Json]]) -> None:
        self._write_down(lambda: map(encode_plainly, recall()))

    def _write_down(self, recall: Callable[[], Iterable[bytes]]) -> None:
        """Write to the client the lines that `recall` gets from the memory."""
        with self._writing_down:
            with self._remembering:
                lines = list(recall())
            self._write_to_client(lines)

    def _write_to_client(self, lines: list[bytes]) -> None:
        if not _write_lines(_STDOUT, lines):
            self._end()
        elif not self._is_over.is_set():
            with self._remembering:
                self._memory.note_delivered()
                if self._hung_up.is_set() and not self._memory.awaits_answers:
                    self._all_answered.set()

    def _follow_gateways(self, gateway: socket.socket) -> None:
        self._read_gateway(gateway)
        while True:
            self._part_from(gateway)
            gateway = self._next_gateway()
            self._tell(self._memory.news)
            self._resume_on(gateway).join()

    def _part_from(self, gateway: socket.socket) -> None:
        with self._writing_down:
            # A request that came between these steps would be taken for one that was sent.
            with self._writing_up, self._remembering:
                self._gateway, answers = None, self._memory.on_loss()
            gateway.close()
            self._write_to_client(list(map(encode_plainly, answers)))

    def _resume_on(self, gateway: socket.socket) -> Thread:
        """Its reader starts first, since a gateway stops reading while its answers are unread."""
        with self._writing_up:
            with self._remembering:
                self._gateway, lines = gateway, self._memory.replay()
            reader = self._start(partial(self._read_gateway, gateway))
            _write_lines(gateway.fileno(), lines)
        return reader

    def _next_gateway(self) -> socket.socket:
        """Wait for a gateway. Only a request starts one, or `stop` would be undone at once."""
        while True:
            self._is_wanted.clear()
            try:
                if self._awaits_answers():
                    return self._finder.dial_or_start(self._greeting())
                if (gateway := self._finder.dial(self._greeting())) is not None:
                    return gateway
            except GatewayError as error:
                refusal = Unavailable(f"The call was not sent: no gateway takes it. {error}")
                self._tell(partial(self._memory.give_up, refusal))
            self._is_wanted.wait(_LOOK_SECONDS)


def _read_lines(
    descriptor: int,
    take: Callable[[list[bytes | Fragment]], None],
    limit: int,
    *,
    to_the_end: bool = False,
) -> None:
    """Pass on the lines of each read. A last one with no newline counts only `to_the_end`.

    A client may leave its last newline out, whereas a gateway that does so was cut off.
    """

    def take_filled(lines: list[bytes | Fragment]) -> None:
        if filled := [it for it in lines if isinstance(it, Fragment) or (it and not it.isspace())]:
            take(filled)

    splitter = LineSplitter(limit)
    for chunk in _chunks(descriptor):
        take_filled(splitter.feed(chunk))
    if to_the_end:
        take_filled(splitter.flush())


def _chunks(descriptor: int) -> Iterator[bytes]:
    """Reuse one buffer. `os.read` shrinks a new one each time, which fragments the heap."""
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    # The error is that of a terminal that hung up, or of a socket that was reset.
    with suppress(OSError), open(descriptor, "rb", buffering=0, closefd=False) as stream:
        while size := stream.readinto(buffer):
            yield bytes(buffer[:size])


def _write_lines(descriptor: int, lines: Sequence[bytes]) -> bool:
    """Return false if the reader is gone."""
    try:
        for part in with_newlines(lines):
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
    except OSError:
        return False
    return True
