"""Raising an exception inside a running actor. This runs in the gateway's process."""

import math
from collections import defaultdict

import trio

from hermes_actors.actors import Backoff, Intensity

# A fourth crash in a row would be followed by a wait of a second, and later ones by longer waits.
_MOST_IN_A_ROW = 3


class PlantedBug(Exception):
    pass


def is_planted(error):
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_planted, error.exceptions))
    return isinstance(error, PlantedBug)


def all_tasks(task=None):
    yield (task := task or trio.lowlevel.current_root_task())
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from all_tasks(child)


class Bugs:
    def __init__(self, gateway):
        self._gateway = gateway
        # By supervisor: for each crash, until when it may count toward the intensity.
        self._counts_until = defaultdict(list)

    async def crash(self, path):
        """Return false if that is not possible now, and else when the actor has started again."""
        if (before := self._statistics(path)) is None or before.state != "running":
            return False
        path = before.path
        recent = self._counts_until[path.rpartition("/")[0]]
        recent[:] = [until for until in recent if until > trio.current_time()]
        if before.failures >= _MOST_IN_A_ROW and before.uptime < Backoff().reset_after:
            return False
        if len(recent) == Intensity().restarts:
            return False
        if not _raise_in(next(task for task in all_tasks() if task.name == path)):
            return False
        recent.append(math.inf)
        while (now := self._statistics(path)) and now.restarts == before.restarts:  # noqa: ASYNC110
            await trio.sleep(0.02)
        recent[recent.index(math.inf)] = trio.current_time() + Intensity().period
        return now is not None and PlantedBug.__name__ in str(now.last_error)

    def _statistics(self, path):
        actor = self._gateway.statistics()
        for name in path.split("/")[1:]:
            # A source whose name was held by a draining one has primes after it.
            fitting = [it for it in actor.children if name in (it.name, it.name.rstrip("'"))]
            if not fitting:
                return None
            actor = fitting[-1]
        return actor


def _raise_in(task):
    """At the place where it waits, by the way in which Trio delivers Ctrl-C."""

    def raise_bug():
        raise PlantedBug(task.name)

    waits_in = [frame.f_code.co_qualname for frame, _ in task.iter_await_frames()]
    if "Nursery.start" in waits_in:  # Trio's own code, which waits for a task of the actor's.
        return any(_raise_in(it) for last in task.child_nurseries[-1:] for it in last.child_tasks)
    # A task that is runnable, waits for a thread, or is already unwinding cannot take it.
    if task._abort_func is None or "to_thread_run_sync" in waits_in:
        return False
    if task._cancel_status.effectively_cancelled:
        return False
    task._attempt_abort(raise_bug)
    return True
