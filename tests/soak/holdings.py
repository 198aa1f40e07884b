"""What a gateway holds when it is calm, and whether that has stayed flat."""

from collections import Counter

import trio
from attrs import evolve, frozen

from .audit import HANG_SECONDS
from .gateway import SESSION_IDLE_SECONDS
from .processes import SCRIPT_WORKER, VALIDATOR, describe, family_of, helpers, working_in

# The share of the time that comes before the early look.
WARM_UP = 0.25
_IDLE_WORKERS = 2
# Pooled connections and the validator's process come and go. A leak for each fault gives hundreds.
_SPARE_TASKS, _SPARE_DESCRIPTORS = 8, 10
# Caches are still filling at the early look.
_SPARE_RESIDENT, _SPARE_BLOCKS = 0.15, 0.05


@frozen
class Holdings:
    # Resident memory, before and after the allocator has given back what is free.
    untrimmed: int
    resident: int
    blocks: int
    tasks: Counter
    descriptors: int
    processes: int
    strays: list[str]


async def measure(storm, early=None):
    gateway = storm.gateway
    async with storm.hitting(*(source.name for source in gateway.sources)):
        for cable in filter(None, (source.cable for source in gateway.sources)):
            await cable.unplug()  # This empties the pools of connections.
            await cable.plug()
    async with storm.hitting(*(source.name for source in gateway.sources)):
        await storm.use_every_instance()
    await trio.sleep(SESSION_IDLE_SECONDS + 1)
    return await settled(lambda: _look(gateway), early, HANG_SECONDS)


async def settled(look, early, seconds):
    """What is on its way out is given time to go."""
    deadline = trio.current_time() + seconds
    now = first = await look()
    while excesses(early or now, now) and trio.current_time() < deadline:
        await trio.sleep(1)
        now = await look()
    return evolve(now, untrimmed=first.untrimmed)


def excesses(early, late):
    found = [("process left", stray) for stray in late.strays]
    if late.processes > early.processes:
        found.append(("process left", f"{early.processes} early, and {late.processes} late"))
    if late.tasks.total() > early.tasks.total() + _SPARE_TASKS:
        found.append(("tasks grew", dict(late.tasks - early.tasks)))
    if late.descriptors > early.descriptors + _SPARE_DESCRIPTORS:
        found.append(("descriptors grew", f"from {early.descriptors} to {late.descriptors}"))
    if late.resident > early.resident * (1 + _SPARE_RESIDENT):
        found.append(("memory grew", f"from {early.resident:,} to {late.resident:,} bytes"))
    if late.blocks > early.blocks * (1 + _SPARE_BLOCKS):
        found.append(("memory grew", f"from {early.blocks:,} to {late.blocks:,} Python blocks"))
    return found


async def _look(gateway):
    own = await gateway.orders.request("holdings")
    return holdings_of(own, gateway.process.pid, gateway.folder)


def holdings_of(own, pid, folder, others=()):
    """`own` is what the gateway says. All in its folder must be its family, or one of `others`'."""
    present, family = working_in(folder), family_of(pid)
    known = family.union(*map(family_of, others))
    strays = [describe(it) for it in present if it not in known and it.is_running()]
    passing = [*helpers(pid, VALIDATOR), *helpers(pid, SCRIPT_WORKER)[:_IDLE_WORKERS]]
    processes = len(family.difference(*(family_of(it.pid) for it in passing)))
    return Holdings(**own | {"tasks": Counter(own["tasks"])}, processes=processes, strays=strays)
