"""The OAuth actor. It renews the token ahead of time, and runs each login in a task of its own.

An authorization server that is down is no crash here. The token in hand goes on working, and only
when that ends do the connections, which then cannot start, report an outage.
"""

import logging
import math
import time
from typing import NoReturn

import trio

from ..._errors import GatewayError, LoginFailed
from ..._http.access import AuthorityDown, LoginNeeded
from ...actors import Context
from .account import Account
from .adoption import can_adopt
from .credentials import Change, Credentials, GetToken, Look, Message, Offer, StepUp, Tick
from .login import log_in
from .records import StepFailed, Tokens

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")

# How soon a login, or a logout, in another process is noticed.
_LOOK_SECONDS = 1
_SOONEST_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 60
# If the server rejects a new token at once, another would fare no better for this long.
_POINTLESS_SECONDS = 50


async def oauth(ctx: Context[Message], credentials: Credentials) -> None:
    keeper = _Keeper(credentials)
    await keeper.renewal.look()
    await keeper.publish()
    ctx.send_after(0, Tick())
    async with trio.open_nursery() as nursery:
        async for message in ctx:
            match message:
                case Tick():
                    await keeper.renewal.keep_fresh()
                    await keeper.publish()
                    ctx.send_after(keeper.renewal.seconds_to_next_look, Tick())
                case Look(reply):
                    await keeper.renewal.look()
                    await keeper.publish()
                    reply.send(None)
                case GetToken() | StepUp():
                    await keeper.answer(message)
                case Change():
                    nursery.start_soon(keeper.change, message)
                case Offer():
                    nursery.start_soon(keeper.offer)


class _Keeper:
    """The actor's state. It answers the messages, and publishes each change to `Credentials`."""

    def __init__(self, credentials: Credentials) -> None:
        server, self._services = credentials.server, credentials.services
        assert server.url is not None
        stored = self._services.store.logins.of(server.name, server.url)
        self._credentials = credentials
        self._account = Account(server, stored, self._services.redactor)
        self.renewal = Renewal(self._account)
        self._standing: tuple[str, type] | None = None

    async def publish(self) -> None:
        credentials, account = self._credentials, self._account
        credentials.is_silent = False
        is_stuck = account.dead_end is not None and self.renewal.usable is None
        hermes_home = self._services.config.hermes_home
        credentials.can_adopt = is_stuck and await can_adopt(account, hermes_home)
        if credentials.tokens != account.tokens:
            credentials.tokens = account.tokens
            credentials.on_new_token()
        obstacle = None if self.renewal.usable else self.renewal.obstacle
        before, self._standing = self._standing, (account.record.login_id, type(obstacle))
        if before is not None and before != self._standing:
            if obstacle is None:
                credentials.is_declined = False
                if account.record.login_id != account.own_login_id:  # It was made elsewhere.
                    self._credentials.offering.cancel()
            credentials.on_change()

    async def answer(self, request: GetToken | StepUp) -> None:
        try:
            if isinstance(request, StepUp):
                await self._step_up(request.challenge)
            token = await self.renewal.get(request.rejected, self._credentials.accepted)
        except (LoginNeeded, AuthorityDown) as error:
            await self.publish()
            is_hopeless = isinstance(error, LoginNeeded) and self._account.is_machine
            advice = f"{error}. Check its `oauth` keys"
            request.reply.fail(AuthorityDown(advice) if is_hopeless else error)
        else:
            await self.publish()
            request.reply.send(token)

    async def change(self, request: Change) -> None:
        with request.reply.cancel_scope:
            self._credentials.offering.cancel()
            try:
                result = await request.work(self._account)
            except GatewayError as error:
                request.reply.fail(LoginFailed(self._services.clean(str(error))))
            except Exception:  # A crash of this actor would restart the server's connection.
                logger.exception("Failed to change the login to %s", self._account.server.name)
                request.reply.fail(LoginFailed("It met a bug in the gateway, whose log has more."))
            else:
                await self.renewal.look()
                await self.publish()
                request.reply.send(result)

    async def offer(self) -> None:
        assert self._services.on_login is not None
        name = self._account.server.name
        try:
            with self._credentials.offering:
                # One at a time, since they share a person, and maybe a port.
                async with self._services.login_turn:
                    await log_in(self._account, self._services.on_login)
                    audit.info("Logged in to %s.", name)
            await self.renewal.look()
            await self.publish()
        except GatewayError as error:
            # A provider that has failed may do better next time, whereas a person has said no.
            may_pass = isinstance(error, StepFailed) and error.code != "access_denied"
            self._credentials.is_declined = not may_pass
            logger.warning("Not logged in to %s. %s", name, self._services.clean(str(error)))
        except Exception:
            logger.exception("Failed to log in to %s", name)
        finally:
            self._credentials.end_offer()

    async def _step_up(self, challenge: str) -> NoReturn:
        try:
            scopes = await self._account.want_scopes(challenge)
        except GatewayError as error:
            raise AuthorityDown(str(error)) from None
        tokens, named = self._account.tokens, " ".join(scopes)[:300]
        if tokens is not None and set(scopes) <= set(tokens.requested_scopes):
            why = f"the last login was not granted all that it asks for ({named or 'unnamed'})"
            raise LoginNeeded(why, status=403, is_futile=True)
        raise LoginNeeded(f"it asks for more rights ({named})", status=403)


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
        tokens = self._account.tokens
        if tokens is None or self.obstacle is not None:
            return _LOOK_SECONDS
        return max(_SOONEST_SECONDS, min(_LOOK_SECONDS, tokens.refresh_at - time.time()))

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
