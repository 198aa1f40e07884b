"""Faults on every source and on the gateway itself, side by side, and the wait for each to heal."""

import signal
from contextlib import asynccontextmanager
from functools import partial

import trio

from hermes_actors.testing import kill
from tests.support.client import RpcFailure

from .audit import HANG_SECONDS, until
from .chance import Chance
from .faults import HARMLESS, faults_of
from .fronts import FRONTS, WEB, open_control
from .processes import VALIDATOR, helpers
from .sources import PER_CLIENT
from .traffic import CONNECTION_ERRORS, Traffic

# The longest peace between two faults of one party, in seconds.
_PEACE = 3
_HEALING_SECONDS = 2 * HANG_SECONDS
# Past both a supervisor's usual limit of 5 restarts and the 8 failures that park an actor.
_LOOP_CRASHES = 12
# The gateway's own actors, and whose calls may fail when each crashes.
_CORE = {
    **dict.fromkeys(["reaper", "sweeper", "journal", "ledger", "approvals", "pins"], ()),
    **dict.fromkeys(["validator", "listings", "progress"], ()),
    "tasks": ("background",),
    "links": ("link",),
}
_FRONTS = {
    "fronts/watch": (),
    "fronts/sighup": (),
    "fronts/held calls": ("http, modern",),
    "fronts/control": ("control",),
    "fronts/stdio": ("stdio",),
    "fronts/http": (*WEB, "agent"),
    "resources/pen": ("inline",),
}


class Storm:
    def __init__(self, gateway, audit, seed):
        self.gateway, self.audit = gateway, audit
        self._sources = {source.name: source for source in gateway.sources}
        self._traffic = [Traffic(front, gateway, audit, seed) for front in FRONTS]
        supervisors = {
            "resources": ("inline",),
            "fronts": ("control", "stdio", *WEB, "agent"),
            "sources": tuple(self._sources),
        }
        plans = {name: self._plan_for(source) for name, source in self._sources.items()}
        peaces = {name: _PEACE * source.peace for name, source in self._sources.items()}
        for party, actors, peace in [
            ("core", _CORE, 5),
            ("fronts", _FRONTS, 5),
            ("supervisors", supervisors, 30),
        ]:
            plans[party] = [self._crashing(path, hit) for path, hit in actors.items()]
            if actors is not supervisors:
                plans[party] += [self._looping(path, hit) for path, hit in actors.items()]
            peaces[party] = peace
        plans["gateway"], peaces["gateway"] = self._plan_for_the_gateway(), _PEACE
        self.kinds = {kind for plan in plans.values() for kind, _, _ in plan}
        self._parties = []
        for party, plan in plans.items():
            chance = Chance(seed, f"faults of {party}")
            self._parties.append((chance.deal(plan), peaces[party], chance))
        self._is_overdue = False
        self._reloads = 0

    async def rage(self, seconds, *, until_complete=False):
        """When this returns, every fault has healed and every call has ended."""
        faults_end, calls_end = trio.Event(), trio.Event()
        async with trio.open_nursery() as clients:
            for traffic in self._traffic:
                clients.start_soon(traffic.run, calls_end)
            async with trio.open_nursery() as parties:
                for party in self._parties:
                    parties.start_soon(self._strike, *party, faults_end)
                await trio.sleep(seconds)
                self._is_overdue = until_complete
                with trio.move_on_after(_HEALING_SECONDS):
                    await until(lambda: not until_complete or not self.gaps())
                faults_end.set()
            calls_end.set()

    async def use_every_instance(self):
        """Otherwise it is chance which of the lasting clients have a process or a session now."""
        sources = [self._sources[name] for name in PER_CLIENT]
        for front, traffic in zip(FRONTS, self._traffic, strict=True):
            if front != "link":
                await traffic.use(sources)

    def gaps(self):
        """The faults that have not been done, and the routes on which no call has succeeded."""
        routes = [(source, front) for source in self._sources for front in FRONTS]
        unused = [" through ".join(it) for it in routes if not self.audit.calls[*it, "ok"]]
        return [*sorted(self.kinds - self.audit.faults.keys()), *unused]

    @asynccontextmanager
    async def hitting(self, *targets):
        """Each target is excused from now on, and after the block until it has healed."""

        async def excuse(target, task_status):
            with self.audit.hitting(target):
                task_status.started()
                await is_over.wait()
                await self._heal(target)

        is_over = trio.Event()
        async with trio.open_nursery() as nursery:
            for target in targets:
                await nursery.start(excuse, target)
            yield
            is_over.set()

    async def perform(self, tool, arguments):
        return await self.gateway.orders.request("call", name=tool, arguments=arguments)

    async def crash(self, path):
        return (await self.gateway.orders.request("crash", path=f"gateway/{path}"))["crashed"]

    async def crash_loop(self, path):
        order = {"path": f"gateway/{path}", "times": _LOOP_CRASHES}
        states = (await self.gateway.orders.request("crash_loop", **order))["states"]
        return len(states) == _LOOP_CRASHES

    async def steer(self, method, **params):
        """Through the control socket, which another party may be crashing."""
        while True:
            failure = None
            try:
                async with open_control(self.gateway) as control:
                    try:
                        return await control.request(method, **params)
                    except RpcFailure as error:
                        failure = error
            except* CONNECTION_ERRORS:
                await trio.sleep(0.1)
            if failure is not None:
                raise failure

    async def reload(self):
        """The edits of all who wait for their turn go into one reload."""
        seen = self._reloads
        async with self.gateway.editing:
            if self._reloads > seen:
                return
            self._reloads += 1
            self.gateway.write_config()
            changes = (await self.steer("reload"))["changes"]
        for change in changes:
            if change["action"] in ("refused", "kept"):
                self.audit.find("reload not applied", change)

    def _plan_for(self, source):
        async def with_a_write_under_way(fault, chance):
            async with trio.open_nursery() as nursery:
                call = self.audit.call, "embedding", self.perform, source, source.actions[-1], 0.3
                nursery.start_soon(*call)
                await chance.pause(0.1)
                return await fault(self, source, chance)

        return [
            (
                kind,
                partial(with_a_write_under_way, fault),
                () if kind in HARMLESS else (source.name,),
            )
            for kind, fault in faults_of(source).items()
        ]

    def _crashing(self, path, hit):
        return f"crash: {path}", lambda chance: self.crash(path), hit

    def _looping(self, path, hit):
        return f"crash loop: {path}", lambda chance: self.crash_loop(path), hit

    def _plan_for_the_gateway(self):
        async def change_a_policy(chance):
            self.gateway.settings["policies"][0]["max_concurrency"] = chance.randrange(100, 200)
            await self.reload()
            return True

        async def break_the_file(chance):
            async with self.gateway.editing:
                self.gateway.write_config('{"mcp_servers": [{')
                try:
                    self.audit.find("broken file applied", await self.steer("reload"))
                except RpcFailure:
                    return True
                finally:
                    self.gateway.write_config()

        async def hang_up(chance):
            self.gateway.process.send_signal(signal.SIGHUP)
            return True

        async def kill_the_validator(chance):
            for process in (found := helpers(self.gateway.process.pid, VALIDATOR)):
                kill(process.pid)
            return bool(found)

        return [
            ("reload: a policy changed", change_a_policy, ()),
            ("reload: a broken file", break_the_file, ()),
            ("reload: SIGHUP", hang_up, ()),
            ("kill the validator's process", kill_the_validator, ()),
        ]

    async def _strike(self, deck, peace, chance, end):
        for kind, fault, hit in deck:
            seconds, own_chance = chance.uniform(0, peace), Chance(chance.random(), kind)
            # On a slow machine the time can be up before every kind has had its turn.
            is_skipped = self._is_overdue and kind in self.audit.faults
            with trio.move_on_after(0.2 if self._is_overdue else seconds):
                await end.wait()
                return
            if not is_skipped:
                with trio.move_on_after(HANG_SECONDS):
                    await self.audit.wait_for_slow_calls(*hit)
                async with self.hitting(*hit):
                    await self._inflict(kind, fault, hit, own_chance)

    async def _inflict(self, kind, fault, hit, chance):
        with trio.move_on_after(_HEALING_SECONDS) as waiting:
            if await fault(chance):
                self.audit.count_fault(kind, *hit)
        if waiting.cancelled_caught:
            self.audit.find("hung call", f"the gateway's part in the fault {kind!r} {hit}")

    async def _heal(self, target):
        since, failures = trio.current_time(), []
        with trio.move_on_after(_HEALING_SECONDS):
            if (source := self._sources.get(target)) is None:
                return await until(lambda: self.audit.has_served(target, since))
            # A call that was cut off may yet open a breaker, which only a later success closes.
            await until(lambda: not self.audit.has_calls(target, since))
            for action in source.actions:
                while failure := await self.audit.call("embedding", self.perform, source, action):
                    failures = [failure]
                    await trio.sleep(0.1)
            return None
        return self.audit.find("never healed", f"{self.audit.last_faults(target)} {failures}")
