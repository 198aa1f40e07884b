"""Between an HTTP client and whoever holds its OAuth token."""

from typing import NoReturn, Protocol


class LoginNeeded(OSError):
    """Only a person can get the request through. It has not run."""

    def __init__(self, why: str, *, status: int = 401, is_futile: bool = False) -> None:
        super().__init__(why)
        self.status = status
        # The last login asked for the same, and did not help.
        self.is_futile = is_futile


class AuthorityDown(OSError):
    """No token can be had for now."""


class Bearer(Protocol):
    """Each method raises one of the two errors above if it has no token to give."""

    # The last token that the server took.
    accepted: str | None

    async def token(self) -> str: ...

    async def replace(self, rejected: str) -> None:
        """Have `token` return a better one."""

    async def step_up(self, challenge: str) -> NoReturn: ...
