"""Whether, and when, to make another attempt."""

from attrs import frozen

_MAX_BACKOFF_SECONDS = 30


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
    ) -> float | str:
        """Return the seconds to wait, or why there is no other attempt.

        `retry_after` is `None` for a failure that would only recur. `chance` is uniform in [0, 1).
        """
        if retry_after is None:
            return "another attempt would fare no better"
        if may_have_run and not self.idempotent:
            return "it may have run, and the tool is not known to be safe to repeat"
        if attempts > self.max_retries:
            return "its retries are used up" if self.max_retries else "retries are turned off"
        backoff = min(
            self.backoff * 2.0 ** min(attempts - 1, 32), max(self.backoff, _MAX_BACKOFF_SECONDS)
        )
        delay = max(retry_after, backoff * (1 - chance / 2))
        return delay if delay < left else f"a wait of {delay:.3g} s would outlast its timeout"
