"""A source's or an actor's state in plain words, and how bad it is."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..._calls.destination import NEEDS_LOGIN, UNRESPONSIVE
from ..._errors import LAST_OUTPUT
from ..._protocol.codec import Json


class State(NamedTuple):
    words: str
    tone: Literal["bad", "wary", "good", "quiet"]


# The worst comes first.
STATES = {
    "parked": State("Keeps failing", "bad"),
    "refused": State("Cannot start", "bad"),
    UNRESPONSIVE: State("Not answering", "bad"),
    NEEDS_LOGIN: State("Needs a login", "wary"),
    "restarting": State("Restarting", "wary"),
    "crowded out": State("No room to start", "wary"),
    "starting": State("Starting", "quiet"),
    "stopping": State("Stopping", "quiet"),
    "running": State("Running", "good"),
    "idle": State("Asleep until called", "quiet"),
    "detached": State("Not attached", "quiet"),
    "stopped": State("Stopped", "quiet"),
}
_RANKS = {state: rank for rank, state in enumerate(STATES)}


def worst(parts: Iterable[Json]) -> Json:
    return min(parts, key=lambda part: rank_of(part["state"]))


def rank_of(state: str) -> int:
    return _RANKS[state]


def is_broken(state: str) -> bool:
    return STATES[state].tone in ("bad", "wary")


def shown(state: str) -> Json:
    return {"state": state, **STATES[state]._asdict()}


def described(status: Json) -> Json:
    """A failure that is over is told apart, so that it does not look like one of the present."""
    state, error = status["state"], status["last_error"]
    if error and state != "refused":
        error = f"It {error}"
    return shown(state) | {
        "problem": error if is_broken(state) else None,
        "past_problem": None if is_broken(state) else error and first_words(error),
    }


def first_words(error: str) -> str:
    return error.partition("\n")[0].removesuffix(LAST_OUTPUT)
