"""The gateway's failures, divided by what the caller should do next."""

import os
import time
from collections.abc import Sequence
from typing import Any, ClassVar

CHECK_ITS_EFFECT = "may have run, so check its effect before you repeat it."
# In an error, all that follows this is what a server has written to stderr.
LAST_OUTPUT = " Its last output:"


def with_last_output(reason: str, output: str) -> str:
    return f"{reason}.{LAST_OUTPUT}\n{output}" if output else reason


def first_leaf(error: BaseException) -> BaseException:
    """Unwrap an error from the groups that the nurseries on its way have put around it."""
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def new_request_id() -> str:
    """Ids that are made in one second share a prefix, so their records share an index's pages.

    The first digit is a letter from a to d, so no spreadsheet takes an id for a number.
    """
    return f"{0xA0 + int(time.time()) % 64:02x}{os.urandom(7).hex()}"


class GatewayError(Exception):
    """Base of every error that the gateway raises on purpose."""


class ConfigError(GatewayError):
    """The configuration cannot be used. The message gives file, line, key and remedy."""


class NoConfiguration(ConfigError):
    """None was named, and none is in the usual places."""


class LoginFailed(GatewayError):
    """A login, or a logout, was not completed. An earlier login is as it was."""


class AttachRefused(GatewayError):
    """The gateway will not take this agent's tools."""


# How a `ConfigError` crosses the control socket. JSON-RPC does not reserve this code.
CONFIG_ERROR = -31002


class RpcError(GatewayError):
    """A JSON-RPC error: a server's own, as it was sent, or one of the protocol's."""

    def __init__(
        self,
        code: int,
        message: str,
        data: Any = None,
        *,
        other_fields: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self._other_fields = other_fields or {}

    def to_json(self) -> dict[str, Any]:
        error = {"code": self.code, "message": self.message, **self._other_fields}
        return error if self.data is None else {**error, "data": self.data}


class UnknownTool(RpcError):
    """No such tool, or none that this agent may use."""

    def __init__(self, message: str) -> None:
        super().__init__(-32602, message)


class CallError(GatewayError):
    """A call ended without the tool's answer. `may_have_run` says if repeating it is safe."""

    code: ClassVar[str]

    def __init__(self, message: str, *, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.may_have_run = may_have_run
        self.request_id = new_request_id()

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ValidationError(CallError):
    """The arguments do not fit the tool."""

    code = "validation_error"


class Misfit(ValidationError):
    """The arguments do not fit the tool's own schema."""


class ApprovalDenied(CallError):
    """The call needed a person's approval, and did not get it."""

    code = "approval_denied"


class Denied(CallError):
    """A rule on its arguments, or middleware, has refused the call.

    It was not sent, unless `may_have_run` says that middleware has withheld its result.
    """

    code = "denied"


class RateLimited(CallError):
    """The agent has made as many calls as it may. One more can be made in `retry_after` seconds."""

    code = "rate_limited"

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BrokenCircuit(CallError):
    """The tool has failed to answer so often that it is being left alone for a while."""

    code = "broken_circuit"


class ToolChanged(CallError):
    """The tool's definition is not the one that was pinned."""

    code = "tool_changed"


class CallTimeout(CallError):
    """No answer came in time."""

    code = "timeout"


class Overloaded(CallError):
    """Too many calls are waiting."""

    code = "overloaded"


class Unavailable(CallError):
    """The source cannot take calls now."""

    code = "unavailable"


class NeedsLogin(CallError):
    """A person must log in to the server. The message says how."""

    code = "needs_login"


class OutcomeUnknown(CallError):
    """The call was sent, and its answer was lost."""

    code = "outcome_unknown"

    def __init__(self, message: str) -> None:
        super().__init__(message, may_have_run=True)


class StateReset(CallError):
    """The server has been restarted since this client's last write. This call was not sent."""

    code = "state_reset"


class Repeated(CallError):
    """The same write was made before, and its answer never arrived. This call was not sent.

    The message says what became of the first, and `content` has the blocks of its answer.
    `may_have_run` is true, since it describes that first call.
    """

    code = "repeated"

    def __init__(self, message: str, content: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message, may_have_run=True)
        self.content = content

    def __str__(self) -> str:
        texts = (str(block.get("text")) for block in self.content if block.get("type") == "text")
        return "\n".join([super().__str__(), *texts])


class TooLarge(CallError):
    """The request or its answer is over the size limit."""

    code = "too_large"
