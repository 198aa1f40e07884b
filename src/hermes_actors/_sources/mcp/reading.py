"""From a server's bytes to messages, making the best of banners, noise and broken JSON."""

from typing import Any

from ..._observe.source_log import SourceLog
from ..._protocol.framing import Fragment
from ..._protocol.payloads import decode_message
from ..._protocol.peer import Peer
from ..._protocol.requests import BadAnswer, MessageTooLarge, Request


class Reader:
    """Passes a transport's frames to a peer, and all else to the server's log."""

    def __init__(self, peer: Peer, log: SourceLog, limit: int) -> None:
        self._peer = peer
        self._log = log
        self._limit = limit

    def receive(
        self, data: bytes | Fragment, *, cause: Request | None = None, cut_off: bool = False
    ) -> None:
        """Take one frame from the transport, whatever it holds."""
        if isinstance(data, Fragment):
            self._fail(data, cause, MessageTooLarge(data.size, self._limit))
        elif b"{" not in data:
            self.note_noise(data)
        else:
            try:
                message = self._decode(data)
            except ValueError as error:
                if not cut_off:
                    self._salvage(data, cause, error)
            else:
                self._peer.receive(message, cause=cause)

    def note_noise(self, data: bytes) -> None:
        if data.strip():
            self._log.write_line(b"(stdout) " + data)

    def _decode(self, data: bytes) -> Any:
        try:
            return decode_message(data)
        except UnicodeDecodeError:
            # The server's work is done, and a refusal would only lose its result.
            message = decode_message(data.decode("utf-8-sig", "replace").encode())
            self._log.note("a message was not UTF-8, so U+FFFD stands for its stray bytes")
            return message

    def _salvage(self, data: bytes, cause: Request | None, error: ValueError) -> None:
        # A banner with no newline of its own ends up in front of the next answer.
        start = data.find(b'{"', 1)
        try:
            message = self._decode(data[start:]) if start > 0 else None
        except ValueError:
            message = None
        if isinstance(message, dict) and "jsonrpc" in message and "method" not in message:
            self.note_noise(data[:start])
            self._peer.receive(message, cause=cause)
        elif (fragment := Fragment.of(data)).is_response:
            self._fail(fragment, cause, BadAnswer(f"it is not valid JSON: {error}"))
        else:
            self.note_noise(data)

    def _fail(self, fragment: Fragment, cause: Request | None, error: Exception) -> None:
        self._log.note(f"skipped a message: {error}")
        request = self._peer.pending(fragment.id) or cause
        if request is not None and fragment.is_response:
            request.settle(error)
