"""A count of work under way, and the wait for its end."""

import trio


class InFlight:
    """Each `with` block on it counts as one."""

    def __init__(self) -> None:
        self.count = 0
        self._idle = trio.lowlevel.ParkingLot()

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if self._idle and not self.count:
            self._idle.unpark_all()

    async def wait_idle(self) -> None:
        while self.count:
            await self._idle.park()
