"""When a server's token is renewed, and how long a failed renewal holds back the next."""

import logging
import math
import time
from contextlib import suppress
from typing import NoReturn

import trio

from ..._errors import GatewayError
from ..._http.access import AuthorityDown, LoginNeeded
from .account import Account
from .records import StepFailed, Tokens

logger = logging.getLogger(__name__)

# How soon a login, or a logout, in another process is noticed.
_LOOK_SECONDS = 1
# The same for agents' own logins. They are many, and the roster reports their changes anyway.
_OWN_LOOK_SECONDS = 30
_SOONEST_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 60
# If the server rejects a new token at once, another would fare no better for this long.
_POINTLESS_SECONDS = 50


class Renewal:
    """Decides when to get a new token, and what to say while there is none."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._failure: GatewayError | None = None
        self._failed_on: Tokens | None = None
        self._failures = 0
        self._could_not_look = False
        self._next_try = self._next_try_for_a_call = -math.inf
        self._replacement: tuple[str, float] = ("", -math.inf)

    @property
    def usable(self) -> Tokens | None:
        tokens = self._account.tokens
        return tokens if tokens is not None and time.time() < tokens.usable_until else None

    @property
    def obstacle(self) -> LoginNeeded | AuthorityDown | None:
        """What stands in the way of the next token, as far as is known."""
        failure = self._failure
        if failure is not None and not (isinstance(failure, StepFailed) and failure.is_refusal):
            is_ours = isinstance(failure, StepFailed) and failure.code == "invalid_client"
            advice = ". Check its `oauth.client_id` and `oauth.client_secret`" * is_ours
            return AuthorityDown(f"no OAuth token can be had. {failure}{advice}")
        why = self._account.dead_end or (failure and f"its refresh was refused. {failure}")
        return LoginNeeded(why) if why else None

    @property
    def seconds_to_next_look(self) -> float:
        """The wait is never long, so that a machine that has slept past an expiry catches up."""
        tokens, is_own = self._account.tokens, self._account.server.login_holder is not None
        longest = _OWN_LOOK_SECONDS if is_own and self._failure is None else _LOOK_SECONDS
        if tokens is None or self.obstacle is not None:
            return longest
        return max(_SOONEST_SECONDS, min(longest, tokens.refresh_at - time.time()))

    async def look(self) -> None:
        """Take up what other processes have stored."""
        try:
            await self._account.reload()
        except GatewayError as failure:
            self._note(failure)
            self._could_not_look = True
            return
        is_back, self._could_not_look = self._could_not_look, False
        if is_back or self._account.tokens != self._failed_on or self._account.dead_end:
            self._forget_failure()

    async def keep_fresh(self) -> None:
        await self.look()
        tokens = self._account.tokens
        is_due = tokens is not None and time.time() >= tokens.refresh_at
        if (is_due or self._failure) and trio.current_time() >= self._next_try:
            await self._renew()

    async def get(self, rejected: str | None, accepted: str | None) -> str:
        """Return a token other than `rejected`. `accepted` is the last that the server took."""
        await self.look()
        if self.usable is None or self.usable.access_token == rejected:
            replacement, made_at = self._replacement
            is_recent = trio.current_time() < made_at + _POINTLESS_SECONDS
            if rejected == replacement != accepted and is_recent:
                raise LoginNeeded("it rejects even a new token")
            if trio.current_time() >= self._next_try_for_a_call:
                await self._renew()
            if self.obstacle is None and self.usable is not None:
                if rejected is not None:
                    self._replacement = self.usable.access_token, trio.current_time()
                return self.usable.access_token
        if self.usable is None or self.usable.access_token == rejected:
            raise self.obstacle or AuthorityDown("its OAuth tokens expire as soon as they are made")
        return self.usable.access_token

    async def step_up(self, challenge: str) -> NoReturn:
        """Have the next login ask for the scopes that a 403 names, and raise `LoginNeeded`."""
        try:
            scopes = await self._account.want_scopes(challenge)
        except GatewayError as error:
            raise AuthorityDown(str(error)) from None
        tokens, named = self._account.tokens, " ".join(scopes)[:300]
        if tokens is not None and set(scopes) <= set(tokens.requested_scopes):
            why = f"the last login was not granted all that it asks for ({named or 'unnamed'})"
            raise LoginNeeded(why, status=403, is_futile=True)
        raise LoginNeeded(f"it asks for more rights ({named})", status=403)

    async def note_scopes(self, challenge: str) -> None:
        """Have the next login ask for the scopes that a 401 names.

        If the login is merely missing or over, those are the server's usual ones, and an entry's
        own `scope` stands in their place.
        """
        account = self._account
        is_usual = account.tokens is None or account.record.refusal is not None
        if account.oauth.scope is None or not is_usual:
            with suppress(GatewayError):
                await account.want_scopes(challenge)

    async def _renew(self) -> None:
        if self._could_not_look:
            return
        if self._account.dead_end is None:
            try:
                await self._account.renew()
            except GatewayError as failure:
                self._note(failure)
                return
        self._forget_failure()

    def _note(self, failure: GatewayError) -> None:
        if str(failure) != str(self._failure):
            logger.warning(
                "%s: its token cannot be renewed. %s", self._account.server.name, failure
            )
        self._failure, self._failed_on = failure, self._account.tokens
        self._failures += 1
        retry_after = failure.retry_after if isinstance(failure, StepFailed) else None
        asked = min(retry_after or 0, _MAX_BACKOFF_SECONDS)
        backoff = min(2.0 ** min(self._failures - 1, 16), _MAX_BACKOFF_SECONDS)
        self._next_try = trio.current_time() + max(asked, backoff)
        self._next_try_for_a_call = trio.current_time() + max(asked, 1)
        if self._account.dead_end and isinstance(failure, StepFailed):
            self._forget_failure()  # The stored record already gives the reason.

    def _forget_failure(self) -> None:
        self._failure, self._failures = None, 0
        self._next_try = self._next_try_for_a_call = -math.inf
