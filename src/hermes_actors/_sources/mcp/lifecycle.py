"""The life of an instance, as a state machine with no I/O.

An instance is one connection to a server, kept across restarts. It is in one of these states:

    IDLE          It has no session, on purpose. The next call wakes it.
    WAKING        A session is being opened, after it was idle.
    STARTING      A session is being opened, for the first time or in place of another.
    READY         Its session takes calls.
    DRAINING      Its session takes no more calls. Those in flight may finish.
    DOWN          It has failed, and its supervisor will start it again. After eight failures in a
                  row the supervisor does that only now and then, and shows it as *parked*.
    NEEDS_LOGIN   The server wants a login. That is no failure, and uses up no restart.

Only the connection actor feeds it events, so they come one at a time and in a known order. Anyone
else who wants a change ends the session with the event as the reason, or posts the event to the
instance, and the actor feeds it in its turn. Callers read the latest `Snapshot`, which never
changes, so a call to a ready instance passes no mailbox.
"""

from enum import Enum, Flag, auto
from typing import Generic, TypeVar

from attrs import frozen

S = TypeVar("S")


class State(Enum):
    IDLE = auto()
    WAKING = auto()
    STARTING = auto()
    READY = auto()
    DRAINING = auto()
    DOWN = auto()
    NEEDS_LOGIN = auto()


class Event(Enum):
    # Others post these three, so they can come in any state.
    WANTED = auto()  # A call is waiting, or there is a new token to try.
    LOGIN_CHANGED = auto()  # A server may bind a session, or its tools, to a login.
    REPLACED = auto()  # A reload, or the owner, has ordered a restart.

    OPENED = auto()  # A session has been begun.
    CONNECTED = auto()  # It has shaken hands, and listed its tools.
    LOGIN_NEEDED = auto()
    EXPIRED = auto()  # The server has let the session go, which is no failure.
    RECYCLED = auto()  # The session was unused for too long, or has grown too old.
    FAILED = auto()
    ENDED = auto()  # The actor is ending, for whatever reason.


class Effect(Flag):
    NONE = 0
    # `advance` applies these three to the snapshot.
    NOTE = auto()  # Keep the event's reason as the trouble.
    FORGET = auto()  # Forget the trouble.
    COUNT = auto()  # Count a restart that the supervisor does not see.
    # The actor carries these out.
    REPORT = auto()  # Log the trouble, and let nobody wait for the list of tools any longer.
    CATCH_UP = auto()  # Announce all that may have changed while nobody was listening.
    RENEGOTIATE = auto()  # Forget which transport and era the server turned out to speak.


_TROUBLE = Effect.NOTE | Effect.REPORT
_AFRESH = Effect.FORGET | Effect.RENEGOTIATE

# An event that is missing from a state's row cannot happen in that state.
TRANSITIONS: dict[State, dict[Event, tuple[State, Effect]]] = {
    State.IDLE: {
        Event.WANTED: (State.WAKING, Effect.NONE),
        Event.LOGIN_CHANGED: (State.IDLE, Effect.NONE),
        Event.REPLACED: (State.STARTING, _AFRESH),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.IDLE, Effect.NONE),
    },
    State.WAKING: {
        Event.WANTED: (State.WAKING, Effect.NONE),
        Event.LOGIN_CHANGED: (State.WAKING, Effect.NONE),
        Event.REPLACED: (State.STARTING, _AFRESH),
        Event.OPENED: (State.WAKING, Effect.NONE),
        Event.CONNECTED: (State.READY, Effect.NONE),
        Event.LOGIN_NEEDED: (State.NEEDS_LOGIN, _TROUBLE),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.DOWN, Effect.NONE),
    },
    State.STARTING: {
        Event.WANTED: (State.STARTING, Effect.NONE),
        Event.LOGIN_CHANGED: (State.STARTING, Effect.NONE),
        Event.REPLACED: (State.STARTING, _AFRESH),
        Event.OPENED: (State.STARTING, Effect.NONE),
        Event.CONNECTED: (State.READY, Effect.CATCH_UP),
        Event.LOGIN_NEEDED: (State.NEEDS_LOGIN, _TROUBLE),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.DOWN, Effect.NONE),
    },
    State.READY: {
        Event.WANTED: (State.READY, Effect.NONE),
        Event.LOGIN_CHANGED: (State.DRAINING, Effect.NONE),
        Event.REPLACED: (State.DRAINING, _AFRESH | Effect.COUNT),
        Event.EXPIRED: (State.DRAINING, Effect.NONE),
        Event.RECYCLED: (State.IDLE, Effect.NONE),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.DOWN, Effect.NONE),
    },
    State.DRAINING: {
        Event.WANTED: (State.DRAINING, Effect.NONE),
        Event.LOGIN_CHANGED: (State.DRAINING, Effect.NONE),
        Event.REPLACED: (State.DRAINING, _AFRESH),
        Event.OPENED: (State.STARTING, Effect.NONE),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.DOWN, Effect.NONE),
    },
    State.DOWN: {
        Event.WANTED: (State.DOWN, Effect.NONE),
        Event.LOGIN_CHANGED: (State.DOWN, Effect.NONE),
        Event.REPLACED: (State.STARTING, _AFRESH),
        Event.OPENED: (State.STARTING, Effect.NONE),
        Event.FAILED: (State.DOWN, Effect.NONE),  # The first failure is the cause of the rest.
        Event.ENDED: (State.DOWN, Effect.NONE),
    },
    State.NEEDS_LOGIN: {
        Event.WANTED: (State.NEEDS_LOGIN, Effect.NONE),
        Event.LOGIN_CHANGED: (State.STARTING, Effect.FORGET),
        Event.REPLACED: (State.STARTING, _AFRESH),
        # It tries again now and then. Calls are refused meanwhile, and do not wait for that.
        Event.OPENED: (State.NEEDS_LOGIN, Effect.NONE),
        Event.CONNECTED: (State.READY, Effect.FORGET | Effect.CATCH_UP),
        Event.LOGIN_NEEDED: (State.NEEDS_LOGIN, _TROUBLE),
        Event.FAILED: (State.DOWN, _TROUBLE),
        Event.ENDED: (State.DOWN, Effect.FORGET),
    },
}


class Impossible(RuntimeError):
    """The actor has fed an event that the table does not allow, which is a bug."""


@frozen
class Snapshot(Generic[S]):
    """All that is known of an instance at one moment."""

    state: State
    # The session that is being opened, or that is ready.
    session: S | None = None
    # The latest failure, or what to do about a login. It completes the sentence "The server ...".
    trouble: str | None = None
    replacements: int = 0


def advance(
    before: Snapshot[S], event: Event, *, session: S | None = None, reason: str | None = None
) -> tuple[Snapshot[S], Effect]:
    """Return the next snapshot, and what is to be done. `OPENED` brings the `session`."""
    if event not in TRANSITIONS[before.state]:
        raise Impossible(f"{event.name} cannot happen in {before.state.name}")
    state, effects = TRANSITIONS[before.state][event]
    if event in (Event.WANTED, Event.CONNECTED):
        session = before.session
    if Effect.NOTE not in effects:
        reason = None if Effect.FORGET in effects else before.trouble
    return Snapshot(
        state, session, reason, before.replacements + (Effect.COUNT in effects)
    ), effects
