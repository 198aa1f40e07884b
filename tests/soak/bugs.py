"""Raising an exception inside a running actor. This runs in the gateway's process."""

import trio

# A fourth crash in a row would be followed by a wait of a second, and later ones by longer waits.
_SHORT_WAITS = 3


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

    async def crash(self, path):
        """Return false if that is not possible now, and else when the actor has started again."""
        return await self._crash(path, _SHORT_WAITS) is not None

    async def crash_loop(self, path, times):
        """Crash it so many times with no wait between. Return the state after each crash."""
        states = []
        while len(states) < times and (now := self._statistics(path)) is not None:
            if (state := await self._crash(path, 0)) is None:
                if now.state in ("restarting", "parked"):  # It is backing off from another crash.
                    _wake(keeper_of(now.path))
                await trio.sleep(0.005)
            else:
                states.append(state)
        return states

    async def _crash(self, path, waits):
        """After more than `waits` failures in a row, the wait for the restart is cut short."""
        if (before := self._statistics(path)) is None or before.state != "running":
            return None
        path, state = before.path, "restarting"
        keeper = keeper_of(path)
        if keeper is None or not raise_in(keeper):
            return None
        while (now := self._statistics(path)) and now.restarts == before.restarts:
            if keeper_of(now.path) not in (keeper, None):
                break  # Another has its name, as when an attached agent has dialled again.
            state = "parked" if now.state == "parked" else state
            if now.failures > waits and now.state in ("restarting", "parked"):
                _wake(keeper)
            await trio.sleep(0.005)
        return state if now and PlantedBug.__name__ in str(now.last_error) else None

    def _statistics(self, path):
        actor = self._gateway.statistics()
        for name in path.split("/")[1:]:
            # A source whose name was held by a draining one has primes after it, and an instance
            # or a second login has its number.
            fitting = [
                it for it in actor.children if name in (it.name, it.name.rstrip("'- 0123456789"))
            ]
            if not fitting:
                return None
            actor = fitting[-1]
        return actor


def keeper_of(path):
    """An actor has none while it waits for a sibling that it depends on."""
    return next((task for task in all_tasks() if task.name == path), None)


def raise_in(task):
    """At the place where it waits, by the way in which Trio delivers Ctrl-C."""

    def raise_bug():
        raise PlantedBug(task.name)

    waits_in = [frame.f_code.co_qualname for frame, _ in task.iter_await_frames()]
    if "Nursery.start" in waits_in:  # Trio's own code, which waits for a task of the actor's.
        return any(raise_in(it) for last in task.child_nurseries[-1:] for it in last.child_tasks)
    # A task that is runnable, must see a thread end, or is already unwinding cannot take it.
    needs_its_thread = "to_thread_run_sync" in waits_in and "Database.run" not in waits_in
    if task._abort_func is None or needs_its_thread:
        return False
    if task._cancel_status.effectively_cancelled:
        return False
    task._attempt_abort(raise_bug)
    return True


def _wake(keeper):
    """End the sleep in which an actor's keeper backs off, as if its time had passed."""
    if keeper and "sleep_until" in [
        frame.f_code.co_name for frame, _ in keeper.iter_await_frames()
    ]:
        keeper._cancel_status._scope.cancel()
