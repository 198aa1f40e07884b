"""How a step of OAuth can fail."""

from ..._errors import LoginFailed


class StepFailed(LoginFailed):
    """`is_refusal` means that only a new login can help. Anything else may pass by itself."""

    def __init__(
        self,
        message: str,
        *,
        is_refusal: bool = False,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal
        self.code = code
        self.retry_after = retry_after
