"""The ordered, bounded queue in front of a stream that may stall."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import trio
from attrs import define

from .._errors import CHECK_ITS_EFFECT, Overloaded, RpcError
from .._shares import Holding
from .codec import Json, encode
from .jsonrpc import INTERNAL_ERROR, error_response
from .receipts import Receipt, never
from .requests import Congested, ConnectionLost, MessageTooLarge, Request
from .results import error_details

_HIGH_WATER_BYTES = 32 * 1024 * 1024
_SHORTCUT_BYTES = 16 * 1024


class Outbox:
    """A `Channel` that one writer task empties.

    Past the high-water mark, requests are refused and notifications are dropped. Responses are
    always taken, and bounded by having the reader wait in `wait_for_room`. One that is
    `charged_to` an agent also keeps to its share, beyond which a large response becomes an error.

    For the sake of receipts, its writer works inside `being_written`, and calls `note_written`
    after each batch.
    """

    def __init__(
        self, max_request_bytes: int | None = None, *, high_water_bytes: int = _HIGH_WATER_BYTES
    ) -> None:
        self._high_water_bytes = high_water_bytes
        self._max_request_bytes = max_request_bytes
        self._queue: OrderedDict[object, tuple[bytes, bool]] = OrderedDict()
        self._bytes = 0
        self._response_bytes = 0
        self._writer = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()
        self.closed = False
        # Writes a line without waiting, and returns how many bytes it took, with the newline. It is
        # used once, while the writer is idle, and so spares a lone message a turn of the loop.
        self.shortcut: Callable[[bytes], int] | None = None
        # A receipt is here until its request is answered. It is then queued, and then leaving.
        self.receipts: dict[object, Receipt] = {}
        self._queued: dict[object, list[Receipt]] = {}
        self.leaving: list[Receipt] = []
        # Whether there is a sign that its reader has gone.
        self.is_in_doubt: Callable[[], bool] = never
        self._is_lost = False
        self._holding: Holding | None = None

    def __len__(self) -> int:
        return len(self._queue)

    def send(self, message: Json | list[Json], request: Request | None = None) -> None:
        is_response = "method" not in message
        if self.closed or (self._bytes > self._high_water_bytes and not is_response):
            if request is not None:
                raise ConnectionLost("the stream is closed") if self.closed else Congested
            return
        data = encode(message)
        if is_response:
            data = self._within_share(data, message) if len(data) > _SHORTCUT_BYTES else data
        elif request is None and (holding := self._holding):
            is_counted = self._bytes or len(data) > _SHORTCUT_BYTES
            if is_counted and not holding.share.has_room(holding.agent, len(data)):
                return
        if request and self._max_request_bytes and len(data) > self._max_request_bytes:
            raise MessageTooLarge(len(data), self._max_request_bytes)
        receipts = self.take_receipts(message) if self.receipts and is_response else None
        if self.shortcut and self._writer and len(data) < _SHORTCUT_BYTES:
            write, self.shortcut = self.shortcut, None
            if written := write(data):
                if request is not None:
                    request.sent, request = True, None
                if written > len(data):
                    for receipt in receipts or ():
                        receipt.arrive()
                    return
                data = data[written:]
        self._queue[place := request or object()] = (data, is_response)
        if receipts:
            self._queued[place] = receipts
        self._count(len(data), is_response)
        if self._writer:
            self._writer.unpark()

    def withdraw(self, request: Request) -> bool:
        if request in self._queue:
            self._count(-len(self._queue.pop(request)[0]), False)
        return not request.sent

    def charged_to(self, holding: Holding) -> "_Charge":
        """For the length of a block, count its unwritten bytes among an agent's bytes in flight."""
        return _Charge(self, holding)

    def set_aside(self, response: Json | list[Json]) -> bytes:
        """Encode a response that is to be written by itself, and not through the queue."""
        data = self._within_share(encode(response), response)
        if self.receipts:
            self.leaving += self.take_receipts(response)
        if self._holding is not None:
            self._holding.add(len(data))
        return data

    def expect(self, request_id: object, receipt: Receipt) -> None:
        """Settle `receipt` by what becomes of the response to this request."""
        if self._is_lost:
            receipt.lose()
        else:
            self.receipts[request_id] = receipt

    @contextmanager
    def being_written(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.lose_receipts()

    def note_written(self) -> None:
        while self.leaving:
            self.leaving.pop().arrive()
        if self._holding is not None:
            self._holding.add(self._bytes - self._holding.amount)

    def lose_receipts(self) -> None:
        """No response that has yet to be written will be read."""
        self._is_lost = True
        if not (self.receipts or self._queued or self.leaving):
            return
        lost = [*self.receipts.values(), *chain(*self._queued.values()), *self.leaving]
        self.receipts, self._queued, self.leaving = {}, {}, []
        for receipt in lost:
            receipt.lose()

    def lift_high_water(self) -> None:
        self._high_water_bytes = _HIGH_WATER_BYTES

    def close(self) -> None:
        """Take nothing more. What is queued can still be written."""
        self.closed = True
        for waiters in (self._writer, self._reader):
            if waiters:
                waiters.unpark_all()

    async def wait_for_messages(self) -> bool:
        """Return true when there is something to take, or false if there never will be."""
        while not self._queue and not self.closed:
            await self._writer.park()
        return bool(self._queue)

    async def wait_for_room(self) -> None:
        while self._response_bytes and self._is_backed_up() and not self.closed:
            await self._reader.park()

    def take(self, max_bytes: int = 0) -> tuple[list[bytes], list[Request]]:
        """Take one message, and more while they fit. Their requests now count as sent."""
        messages: list[bytes] = []
        requests: list[Request] = []
        while self._queue and max_bytes >= 0:
            key, (data, is_response) = self._queue.popitem(last=False)
            self._count(-len(data), is_response)
            max_bytes -= len(data)
            messages.append(data)
            if isinstance(key, Request):
                key.sent = True
                requests.append(key)
            elif key in self._queued:
                self.leaving += self._queued.pop(key)
        if self._reader:
            self._reader.unpark_all()
        return messages, requests

    def take_receipts(self, response: Json | list[Json]) -> list[Receipt]:
        ids = [it.get("id") for it in (response if isinstance(response, list) else [response])]
        return [self.receipts.pop(it) for it in ids if it in self.receipts]

    def _is_backed_up(self) -> bool:
        if self._response_bytes > _HIGH_WATER_BYTES:
            return True
        holding, is_long = self._holding, self._response_bytes > _SHORTCUT_BYTES
        return is_long and holding is not None and not holding.share.has_room(holding.agent)

    def _within_share(self, data: bytes, response: Json | list[Json]) -> bytes:
        holding, size = self._holding, len(data)
        if (
            holding is None
            or size <= _SHORTCUT_BYTES
            or holding.share.has_room(holding.agent, size)
        ):
            return data
        for receipt in self.take_receipts(response):
            receipt.lose()
        why = holding.share.refuse(holding.agent).message
        text = f"An answer of {size:,} bytes was dropped. {why} The call {CHECK_ITS_EFFECT}"
        lost = Overloaded(text, may_have_run=True)
        error = RpcError(INTERNAL_ERROR, str(lost), error_details(lost))
        if isinstance(response, list):
            return encode([error_response(it.get("id"), error) for it in response])
        return encode(error_response(response.get("id"), error))

    def _count(self, size: int, is_response: bool) -> None:
        self._bytes += size
        if size > 0 and self._holding is not None:
            self._holding.add(size)
        if is_response:
            self._response_bytes += size


@define
class _Charge:
    """This is a class, since a generator would cost each HTTP request twice as much."""

    outbox: Outbox
    holding: Holding

    def __enter__(self) -> None:
        self.outbox._holding = self.holding
        if self.outbox._bytes:
            self.holding.add(self.outbox._bytes)

    def __exit__(self, *_: object) -> None:
        self.outbox._holding = None
        self.holding.__exit__()
