"""Whether anything still reads from a descriptor. A link uses this, so it needs no Trio."""

import select


def has_lost_its_reader(descriptor: int, *, waits: bool = False) -> bool:
    """A file never loses its reader, so a wait for that never ends."""
    (poller := select.poll()).register(descriptor, 0)
    events = poller.poll(None if waits else 0)
    return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in events)
