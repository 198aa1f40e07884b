"""Server-sent events. One that is over the limit costs only itself, as a line on stdio does."""

from attrs import frozen

from .framing import EDGE_BYTES, Fragment, Gatherer, LineSplitter

_FIELD_BYTES = len(b"data: ")
_BOM = b"\xef\xbb\xbf"


@frozen
class Event:
    name: bytes
    data: bytes | Fragment


def message_event(data: bytes) -> bytes:
    return b"event: message\ndata: " + data + b"\n\n"


class EventParser:
    """Turns a response's bytes into events. `last_id` and `retry` outlive it, for resuming."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None
        self._limit = limit
        self.start_over()

    def start_over(self) -> None:
        """Forget the unfinished event of a response that broke off."""
        self._lines = LineSplitter(max(self._limit, EDGE_BYTES) + len(_BOM) + _FIELD_BYTES)
        self._after_cr = False
        self._begin_event()

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for line in self._lines.feed(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
            if isinstance(line, Fragment):
                name, head = _split_field(line.head)
                if name == b"data":
                    self._add_data(
                        Fragment(head, line.tail, line.size - len(line.head) + len(head))
                    )
            elif line:
                self._read_field(*_split_field(line))
            else:
                self.last_id = self._id
                if data := self._data.take():
                    events.append(Event(self._name, data))
                self._begin_event()
        return events

    def _begin_event(self) -> None:
        self._name = b"message"
        self._id = self.last_id
        self._data = Gatherer(self._limit)
        self._has_data = False

    def _add_data(self, value: bytes | Fragment) -> None:
        if self._has_data:
            self._data.add(b"\n")
        self._has_data = True
        self._data.add(value)

    def _read_field(self, name: bytes, value: bytes) -> None:
        if name == b"data":
            self._add_data(value)
        elif name == b"event":
            self._name = value or b"message"
        elif name == b"id" and value.isascii() and value.decode().isprintable():
            self._id = value.decode().strip() or None
        elif name == b"retry" and value.isdigit():
            self.retry = int(value[:9]) / 1000


def _split_field(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.removeprefix(_BOM).partition(b":")
    return name, value.removeprefix(b" ")
