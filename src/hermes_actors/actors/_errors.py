"""What can go wrong, divided by whether the message may have been handled."""


class ActorError(Exception):
    """Base of the errors that the runtime raises."""


class ActorCrashed(ActorError):
    """The actor ended while it held the request, which therefore may have run.

    The actor's own exception, if it had one, is the `__cause__`.
    """


class ActorUnavailable(ActorError):
    """The actor is stopped or parked. It never saw the message."""


class TooManyRestarts(ActorError):
    """A supervisor gave up. The last crash is the `__cause__`."""


class Outage(Exception):
    """Raise this in an actor when the fault is outside: a server is down, a peer hung up.

    An outage does not count toward the supervisor's intensity, so it never escalates. The actor
    backs off, then parks, and is probed for ever.
    """


def is_outage(error: BaseException | None) -> bool:
    """A group is an outage only if no bug came with it."""
    if isinstance(error, BaseExceptionGroup):
        return all(is_outage(leaf) for leaf in error.exceptions)
    return isinstance(error, Outage)


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(leaf) for leaf in error.exceptions)
    if isinstance(error, Outage):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
