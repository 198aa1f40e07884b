"""The team's traffic, its approver, and the faults that meet them."""

import math
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import partial

import psutil
import trio

from hermes_actors._store.tables import approvals
from hermes_actors.testing import kill

from ..audit import HANG_SECONDS, until
from ..chance import Chance
from ..processes import SCRIPT_WORKER, family_of, helpers, survivors
from .callers import Editor, Person
from .office import PEOPLE
from .wishes import Wishes

# Two links that are alike in every way must still not share an instance.
_EDITORS = (("ann", "shop"), ("ann", "shop"), ("bob", "blog"))
# Each is under way whenever a gateway is killed: a kind of wish, and whether it has a key.
_DOOMED = (("write", False), ("write", True), ("approval", False), ("task", False))
_DOOMED += (("script", False),)
_LONG_SECONDS = 2
# Each caller has so many wishes at once, so a slow machine gets fewer and not a growing queue.
_IN_FLIGHT = 2
# The longest peace between two wishes of a caller, and two faults of each party, in seconds.
_WISH_PEACE, _GATEWAY_PEACE, _OTHER_PEACE = 1.5, 10, 5


class Storm:
    def __init__(self, office, report, seed):
        self.office, self.wishes, self.faults = office, Wishes(office.notes, report), Counter()
        # The lines to which the approver has said yes.
        self.approved = set()
        self.people = [Person(it, office, Chance(seed, it)) for it in PEOPLE]
        self.editors = [
            Editor(*seat, site, office, Chance(seed, f"{site.name} {number}"))
            for site in (office.steady, office.laptop)
            for number, seat in enumerate(_EDITORS)
        ]
        self._find, self._asked, self._is_overdue = report.find, set(), False
        self._users = [*self.people, *self.editors]
        self._chances = [Chance(seed, f"wishes {it}") for it in range(len(self._users))]
        gateways = {
            "kill the mortal replica": partial(self._kill_gateway, office.mortal),
            "kill the laptop's gateway": partial(self._kill_gateway, office.laptop),
            "push a configuration": lambda chance: office.push(),
        }
        others = {
            "kill a server in a write": self._kill_server,
            "kill a script's worker": self._kill_worker,
            "kill a link": partial(self._drop_link, is_killed=True),
            "close a link": partial(self._drop_link, is_killed=False),
            "sign in anew": self._sign_in,
        }
        self._kinds, self._parties = [*gateways, *others], []
        for plan, peace in [(gateways, _GATEWAY_PEACE), (others, _OTHER_PEACE)]:
            chance = Chance(seed, f"the team's faults {len(self._parties)}")
            self._parties.append((chance.deal(list(plan.items())), peace, chance))

    async def rage(self, seconds):
        """It goes on until each kind of fault has been done. Then every wish has ended."""
        faults_end, calls_end = trio.Event(), trio.Event()
        async with trio.open_nursery() as users:
            for user, chance in zip(self._users, self._chances, strict=True):
                users.start_soon(self._work, user, chance, calls_end)
            async with trio.open_nursery() as parties:
                for party in self._parties:
                    parties.start_soon(self._strike, *party, faults_end)
                await trio.sleep(seconds)
                self._is_overdue = True
                with trio.move_on_after(2 * HANG_SECONDS):
                    await until(lambda: not self.gaps())
                self._is_overdue = False
                faults_end.set()
            calls_end.set()

    async def use_everything(self):
        """Each kind of wish must come true now. That also leaves the same servers running."""

        async def insist(user):
            for kind in user.kinds:
                deadline = trio.current_time() + HANG_SECONDS
                while True:
                    wish = self.wishes.make(kind, await user.caller())
                    await self.wishes.pursue(wish)
                    if wish.outcome == "ok":
                        break
                    if trio.current_time() > deadline:
                        self._find("never healed", f"{wish}: {wish.outcome}")
                        return
                    await trio.sleep(0.1)

        async with trio.open_nursery() as nursery:
            for user in self._users:
                nursery.start_soon(insist, user)

    def gaps(self):
        """The faults that have not been done, and the turns that no wish has taken."""
        seen, outcomes = self.wishes.events, self.wishes.outcomes
        events = [f"blind repeat by a {it.sort}" for it in self._users]
        events += [f"repeat after the {it.name}'s death" for it in self.office.sites[1:]]
        return [
            *(it for it in self._kinds if not self.faults[it]),
            *(it for it in dict.fromkeys([*events, "login at a server"]) if not seen[it]),
            *sorted({"repeated", "replayed", "outcome_unknown", "approval_denied"} - outcomes),
        ]

    async def approve(self, site):
        """Decide in the store, as `approve` and `deny` do. It takes as long as the write would."""
        with site.open_database() as database:
            while True:
                for question in await database.run(approvals.waiting):
                    self._asked.add(line := question.details["line"])
                    wish = self.wishes.by_line[line]
                    if time.time() >= question.asked_at + wish.seconds:
                        self.approved |= {line} if wish.is_welcome else set()
                        verdict = approvals.Verdict("once" if wish.is_welcome else "deny", "a lead")
                        with suppress(approvals.CannotDecide):
                            await database.run(approvals.decide, question.id, verdict)
                await trio.sleep(0.1)

    async def _work(self, user, chance, end):
        async def pursue(wish):
            await self.wishes.pursue(wish)
            room.release()

        room = trio.Semaphore(_IN_FLIGHT)
        async with trio.open_nursery() as nursery:
            for kind in chance.deal(user.deck):
                details = {
                    "seconds": chance.choice([0, 0, 0.02, 0.3]),
                    "has_key": chance.random() < 0.3,
                    "hang_ups": chance.choice([0, 0, 1, 2, 3]),
                    "is_welcome": chance.random() < 0.7,
                }
                await chance.pause(_WISH_PEACE)
                await room.acquire()
                if end.is_set():
                    return
                wish = self.wishes.make(kind, await user.caller(), **details)
                nursery.start_soon(pursue, wish)

    async def _strike(self, deck, peace, chance, end):
        for kind, fault in deck:
            seconds, own_chance = chance.uniform(0, peace), Chance(chance.random(), kind)
            with trio.move_on_after(seconds):
                await until(lambda: end.is_set() or self._is_overdue)
            await trio.sleep(0.2)
            if end.is_set():
                return
            # What is overdue goes first. If that is no fault, any of them may bring it about.
            if (
                self._is_overdue
                and self.faults[kind]
                and not all(map(self.faults.get, self._kinds))
            ):
                continue
            await until(self.wishes.are_brisk)  # A fault could end a call that hangs, and hide it.
            with trio.move_on_after(3 * HANG_SECONDS) as waiting:
                if await fault(own_chance):
                    self.faults[kind] += 1
            if waiting.cancelled_caught:
                self._find("hung call", f"the gateways' part in the fault {kind!r}")

    @asynccontextmanager
    async def _under_way(self, user, kinds, site=None):
        """Yield wishes that have reached their server or the approver, unless they have ended."""

        def has_begun(wish):
            line = wish.lines[0]
            return line in self.office.runs() or line in self._asked or wish.ended < math.inf

        make = partial(
            self.wishes.make, caller=await user.caller(), seconds=_LONG_SECONDS, site=site
        )
        wishes = [make(kind, has_key=has_key) for kind, has_key in kinds]
        async with trio.open_nursery() as nursery:
            for wish in wishes:
                nursery.start_soon(self.wishes.pursue, wish)
            await until(lambda: all(map(has_begun, wishes)))
            yield wishes

    async def _kill_gateway(self, site, chance):
        users = [it for it in self.editors if it.site is site] or self.people
        async with self._under_way(chance.choice(users), _DOOMED, site):
            await chance.pause(0.2)
            if len(pids := site.pids) != 1:
                assert site.program is None, f"the {site.name} has ended by itself"
                if pids:
                    self._find("process left", f"the {site.name} has the gateways {pids}")
                return False
            family, site.port = family_of(pids[0]), None
            kill(pids[0])
            site.killed_at.append(trio.current_time())
            for process in await survivors(family, HANG_SECONDS):
                self._find("process left", f"after the {site.name}'s death: {process}")
            if site.program is not None:
                await site.program.kill()
                await self.office.start(site)
        return True

    async def _kill_server(self, chance):
        async with self._under_way(chance.choice(self._users), [("write", False)]) as (wish,):
            if is_running := wish.ended == math.inf:
                kill(self.office.runs()[wish.lines[0]][0]["pid"])
        return is_running

    async def _kill_worker(self, chance):
        async with self._under_way(chance.choice(self._users), [("script", False)]) as (wish,):
            for pid in wish.attempts[-1].site.pids:
                with suppress(psutil.NoSuchProcess):
                    for worker in helpers(pid, SCRIPT_WORKER):
                        kill(worker.pid)
        return wish.outcome == "script failed"

    async def _drop_link(self, chance, *, is_killed):
        async with self._under_way(editor := chance.choice(self.editors), [("write", False)]):
            await editor.drop_link(is_killed=is_killed)
        return True

    async def _sign_in(self, chance):
        await chance.choice(self.people).sign_in()
        return True
