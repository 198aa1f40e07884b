"""What the HTTP client needs from whoever holds its OAuth token.

It is apart from the client so that sources can use it without importing the HTTP library.
"""

from typing import NoReturn, Protocol


class LoginNeeded(OSError):
    """The request has not run, and cannot until a person logs in."""

    def __init__(self, why: str, *, status: int = 401, is_futile: bool = False) -> None:
        super().__init__(why)
        self.status = status
        # The last login asked for the same scopes, so another would not help.
        self.is_futile = is_futile


class AuthorityDown(OSError):
    """The authorization server gives no token for now."""


class Bearer(Protocol):
    """A holder of tokens. Each method raises one of the two errors above if it has none to give."""

    # The last token that the server took. It is empty if the server took a request with none.
    accepted: str | None

    async def token(self) -> str:
        """An empty one means that the request is to be tried with none."""

    async def replace(self, rejected: str) -> None:
        """Get a new token, because the server has rejected this one."""

    async def step_up(self, challenge: str) -> NoReturn:
        """Note the scopes that a 403 asks for, so that the next login can ask for them."""

    async def want_scopes(self, challenge: str) -> None:
        """Note those of a 401 that no token in reach has satisfied. This never raises."""
