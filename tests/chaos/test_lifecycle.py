"""The table of an instance's states, with no event loop and no server."""

import itertools
import random

import pytest

from hermes_actors._sources.mcp.lifecycle import (
    TRANSITIONS,
    Effect,
    Event,
    Impossible,
    Snapshot,
    State,
    advance,
)

# The state after each event, written apart from the table. A dot is an event that cannot happen.
GRID = """
             WANTED      LOGIN_CHANGED REPLACED OPENED      CONNECTED LOGIN_NEEDED EXPIRED  RECYCLED FAILED ENDED
IDLE         WAKING      IDLE          STARTING .           .         .            .        .        DOWN   IDLE
WAKING       WAKING      WAKING        STARTING WAKING      READY     NEEDS_LOGIN  .        .        DOWN   DOWN
STARTING     STARTING    STARTING      STARTING STARTING    READY     NEEDS_LOGIN  .        .        DOWN   DOWN
READY        READY       DRAINING      DRAINING .           .         .            DRAINING IDLE     DOWN   DOWN
DRAINING     DRAINING    DRAINING      DRAINING STARTING    .         .            .        .        DOWN   DOWN
DOWN         DOWN        DOWN          STARTING STARTING    .         .            .        .        DOWN   DOWN
NEEDS_LOGIN  NEEDS_LOGIN STARTING      STARTING NEEDS_LOGIN READY     NEEDS_LOGIN  .        .        DOWN   DOWN
"""  # noqa: E501
POSTED = (Event.WANTED, Event.LOGIN_CHANGED, Event.REPLACED)


def expected(state, event):
    events, *rows = (line.split() for line in GRID.strip().splitlines())
    [row] = [cells for name, *cells in rows if name == state.name]
    return State.__members__.get(row[events.index(event.name)])


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, Event)))
def test_every_event_in_every_state(state, event):
    before = Snapshot(state, "old session", "old trouble", 3)
    if expected(state, event) is None:
        with pytest.raises(Impossible, match=f"{event.name} cannot happen in {state.name}"):
            advance(before, event)
        return
    given = {"session": "new session"} if event is Event.OPENED else {}
    after, effects = advance(before, event, reason="new trouble", **given)

    assert after.state is expected(state, event)
    kept = "old session" if event in (Event.WANTED, Event.CONNECTED) else None
    assert after.session == given.get("session", kept)
    is_news = event is Event.LOGIN_NEEDED or (event is Event.FAILED and state is not State.DOWN)
    is_advice_over = state is State.NEEDS_LOGIN and after.state is not State.NEEDS_LOGIN
    is_forgotten = event is Event.REPLACED or is_advice_over
    assert after.trouble == ("new trouble" if is_news else None if is_forgotten else "old trouble")
    assert (Effect.REPORT in effects) == is_news
    assert (Effect.RENEGOTIATE in effects) == (event is Event.REPLACED)
    assert (Effect.CATCH_UP in effects) == (event is Event.CONNECTED and state is not State.WAKING)
    assert after.replacements == 3 + ((state, event) == (State.READY, Event.REPLACED))


def events_of_an_actor(chance, state_now):
    """Yield what a connection actor could feed, with a bug or a stop possible at each turn."""

    def one_session():
        while True:
            yield from chance.sample(POSTED, chance.randrange(3))
            if state_now() is not State.IDLE:
                break
        yield Event.OPENED
        start = chance.choice([Event.CONNECTED] * 3 + [Event.LOGIN_NEEDED, Event.FAILED, None])
        yield from [start] if start else []
        if start is Event.CONNECTED:
            yield chance.choice([*POSTED[1:], Event.EXPIRED, Event.RECYCLED, Event.FAILED])

    while True:
        for event in one_session():
            if chance.random() < 0.05:
                event = chance.choice([Event.FAILED, Event.ENDED])
            yield event
            if event is Event.FAILED:
                yield from [Event.FAILED] * chance.randrange(2)  # Its cleanup may fail too.
                yield Event.ENDED
            if event in (Event.FAILED, Event.ENDED):
                break


@pytest.mark.parametrize("seed", range(5))
def test_any_life_keeps_the_invariants(seed):
    snapshot, seen = Snapshot(State.STARTING), set()
    sessions, served, newest = itertools.count(), set(), None
    events = events_of_an_actor(random.Random(seed), lambda: snapshot.state)
    for event in itertools.islice(events, 5000):
        opened = newest = next(sessions) if event is Event.OPENED else newest
        before = snapshot
        snapshot, _ = advance(
            before, event, session=opened if event is Event.OPENED else None, reason=event.name
        )
        seen.add(snapshot.state)
        if snapshot.state is State.READY:
            assert snapshot.session == newest
            assert before.state is State.READY or newest not in served  # None comes back to life.
            served.add(newest)
        if snapshot.state in (State.IDLE, State.DRAINING, State.DOWN):
            assert snapshot.session is None
        # Advice on a login is shown for exactly as long as one is needed.
        assert (snapshot.trouble == "LOGIN_NEEDED") == (snapshot.state is State.NEEDS_LOGIN)
    assert seen == set(TRANSITIONS) == set(State)
