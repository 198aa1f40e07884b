"""Server-sent events. One that is over the limit costs only itself, as a line on stdio does."""

from attrs import evolve, frozen

from .framing import Fragment, LineSplitter

_FIELD_BYTES = len(b"data: ")


@frozen
class Event:
    name: bytes
    data: bytes | Fragment


def message_event(data: bytes) -> bytes:
    return b"event: message\ndata: " + data + b"\n\n"


class EventParser:
    """`last_id` and `retry` outlive a response, for resuming it."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None
        self._limit = limit
        self._too_large: Fragment | None = None
        self.start_over()

    def start_over(self) -> None:
        """Forget the unfinished event of a response that broke off."""
        self._lines = LineSplitter(self._limit + _FIELD_BYTES)
        self._after_cr = False
        self._begin_event()

    def feed(self, chunk: bytes) -> list[Event]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for line in self._lines.feed(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Fragment):
                self._too_large = evolve(line, head=line.head.removeprefix(b"data:"))
            elif line:
                self._read_field(line.removeprefix(b"\xef\xbb\xbf"))
            else:
                self.last_id = self._id
                if data := self._too_large or b"\n".join(self._data):
                    events.append(Event(self._name, data))
                self._begin_event()
        return events

    def _begin_event(self) -> None:
        self._name = b"message"
        self._id = self.last_id
        self._data: list[bytes] = []
        self._size = 0
        self._too_large = None

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data" and self._too_large is None:
            self._data.append(value)
            self._size += len(value) + 1
            if self._size > self._limit + 1:
                self._too_large = Fragment.of(b"\n".join(self._data))
        elif name == b"event":
            self._name = value or b"message"
        elif name == b"id" and value.isascii() and value.decode().isprintable():
            self._id = value.decode().strip() or None
        elif name == b"retry" and value.isdigit():
            self.retry = int(value[:9]) / 1000
