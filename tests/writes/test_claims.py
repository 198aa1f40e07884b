"""Equal writes at several gateways, in an order that real processes seldom meet."""

import time
from contextlib import closing

from hermes_actors._store.tables import writes
from hermes_actors._store.tables.writes import Claim, Entry
from tests.simulation.world import Disk


class Table(Disk):
    """Every gateway is alive."""

    def standing(self, gateway):
        return "present"

    def send(self, request_id, gateway):
        entry = Entry(
            request_id=request_id,
            mark="mail",
            digest="mail",
            agent="ann",
            gateway=gateway,
            started_at=time.time(),
            expires_at=time.time() + writes.REPEAT_SECONDS,
            stage="sent",
            waiter=request_id,
            waiter_gateway=gateway,
        )
        return self.ask(Claim(entry, {}))

    def ask(self, claim):
        """Return the claim while it has to wait, and then its verdict."""
        [verdict] = writes.judge(self, claim.entry.gateway, [claim])
        return Claim(claim.entry, {}, verdict) if isinstance(verdict, dict) else verdict

    def hang_up(self, waiter):
        writes.let_go(self, "mail", waiter, is_told=False)


def test_a_caller_that_was_vouched_for_is_not_counted_again_when_it_moves():
    with closing(table := Table()):
        assert [table.send("a", "one"), table.send("b", "one")] == [None, None]
        b_again = table.send("b again", "two")
        writes.vouch(table, "mail", "a", 1)
        table.hang_up("b")
        # Caller A has hung up too, which its gateway has yet to store.
        a_again = table.send("a again", "two")
        assert (told := table.ask(b_again)) is not None, "It would run a second time"
        table.hang_up("a")
        assert (told.request_id, table.ask(a_again).request_id) == ("b", "a")
