"""Whether, and when, to make another attempt."""

from attrs import frozen

_MAX_BACKOFF_SECONDS = 30
# One crash may be chance. After two, the call itself is the likely cause.
_MAX_CRASHES = 2


@frozen(kw_only=True)
class RetryRule:
    max_retries: int
    backoff: float
    idempotent: bool

    def decide(
        self,
        *,
        attempts: int,
        may_have_run: bool,
        retry_after: float | None,
        left: float,
        chance: float,
        crashes: int = 0,
    ) -> float | str:
        """Return the seconds to wait, or why there is no other attempt.

        `retry_after` is `None` for a failure that would only recur. `chance` is uniform in [0, 1).
        """
        if retry_after is None:
            return "another attempt would fare no better"
        if may_have_run and not self.idempotent:
            return "it may have run, and the tool is not known to be safe to repeat"
        if crashes >= _MAX_CRASHES:
            return "the server has crashed under it twice, so it may be the cause"
        if attempts > self.max_retries:
            return "its retries are used up" if self.max_retries else "retries are turned off"
        backoff = min(
            self.backoff * 2.0 ** min(attempts - 1, 32), max(self.backoff, _MAX_BACKOFF_SECONDS)
        )
        delay = max(retry_after, backoff * (1 - chance / 2))
        return delay if delay < left else f"a wait of {delay:.3g} s would outlast its timeout"
