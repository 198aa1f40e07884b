"""An event stream, which may outlast the responses that carry it."""

import threading

from ..protocol import Json
from .exchange import Exchange, event

_RETRY_MILLISECONDS = 50


class EventStream:
    """Events sent with no response attached are lost, but for two cases.

    A stream with a name numbers its events and keeps them all, so that it can be resumed. And a
    request of the server's waits for the next response, since a client opens one in its own time.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name
        self._exchange: Exchange | None = None
        self._history: list[str] = []
        self._waiting: list[Json] = []
        self._complete = False
        self._lock = threading.RLock()

    def attach(self, exchange: Exchange, *, after: int | None = None) -> None:
        """Carry on in this response, from now or from the event after a given one."""
        with self._lock:
            self.end()
            self._exchange = exchange
            if after is not None:
                exchange.stream("".join(self._history[after + 1 :]), last=self._complete)
            elif self._name is not None:
                exchange.stream(self._number(f"retry: {_RETRY_MILLISECONDS}\ndata:\n\n"))
            else:
                exchange.stream()
            while self._waiting:
                self.send(self._waiting.pop(0))

    def detach(self, exchange: Exchange) -> None:
        with self._lock:
            if self._exchange is exchange:
                self._exchange = None

    def send(self, message: Json, *, last: bool = False) -> None:
        with self._lock:
            if self._exchange is None and "id" in message and "method" in message:
                self._waiting.append(message)
                return
            self._complete |= last
            text = self._number(event(message))
            if self._exchange is not None:
                self._exchange.stream(text, last=last)

    def cut(self, response: Json) -> None:
        with self._lock:
            self._complete = True
            text = self._number(event(response))
            if self._exchange is not None:
                self._exchange.cut_stream(text)

    def end(self) -> None:
        """End the attached response in good order."""
        with self._lock:
            if self._exchange is not None:
                self._exchange.stream(last=True)
                self._exchange = None

    def _number(self, text: str) -> str:
        if self._name is not None:
            # The id comes last, so that half an event never has one.
            text = f"{text[:-1]}id: {self._name}-{len(self._history)}\n\n"
            self._history.append(text)
        return text
