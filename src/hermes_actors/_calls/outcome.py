"""How an attempt ends. Whether a tool may have run follows from these types, and nothing else."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct

from .._errors import CallError, RpcError
from .._protocol.codec import Json
from .._store.tables.tasks import Task


class Outcome(Struct, frozen=True):
    """`reply` is what the caller gets if no other attempt follows."""

    reply: Json | RpcError | CallError


class Answered(Outcome, frozen=True):
    """The tool's own result, or its server's own error."""

    # The result tells of a failure, though in a form that has no `isError`.
    is_failure: bool = False


class Unfinished(Outcome, frozen=True):
    """The server needed input, which has been gathered. The call is to be sent again with it."""

    inputs: Json


class Deferred(Outcome, frozen=True):
    """The call was moved to the background, where its record is kept.

    If it goes on as a `task`, the reply is for a client that does not speak tasks.
    """

    task: Task | None = None


class Replayed(Deferred, frozen=True):
    """The answer to an earlier call with the same idempotency key."""


class Fault(Enum):
    """What a failure says of the source's health."""

    DOWN = auto()  # It could not be reached.
    CUT_OFF = auto()  # The connection broke, which may have ended other calls too.
    CRASHED = auto()  # The same, and the server has certainly died.
    SILENT = auto()  # It gave no usable answer in time.


class Failed(Outcome, frozen=True):
    """The base of the three ways in which an attempt gets no answer from the tool."""

    fault: Fault | None = None
    # Another attempt might succeed, after so many seconds at least.
    retry_after: float | None = None
    # The cause has passed, as with a session that expired. Sending it again is no retry.
    resend: bool = False


class NeverSent(Failed, frozen=True):
    """No byte of the request has left."""


class Refused(Failed, frozen=True):
    """The request was turned down, in a way that proves that it was not acted on."""


class Lost(Failed, frozen=True):
    """The request was sent, and nothing proves that it did not run."""


_HARMLESS = frozenset({NeverSent, Refused})


def may_have_run(outcomes: Iterable[Outcome]) -> bool:
    return not _HARMLESS.issuperset(map(type, outcomes))


def reply_of(outcome: Outcome) -> Json:
    """Return the result.

    Raises:
        CallError: for a failure of ours.
        RpcError: for an unknown tool, or a server's own error.
    """
    if isinstance(outcome.reply, Exception):
        raise outcome.reply
    return outcome.reply
