"""The OAuth actor. It renews the token ahead of time, and runs each login in a task of its own.

An authorization server that is down is no crash here. The token in hand goes on working, and only
when that ends do the connections, which then cannot start, report an outage.
"""

import logging
from typing import NoReturn

import trio

from ..._errors import GatewayError, LoginFailed
from ..._http.access import AuthorityDown, LoginNeeded
from ...actors import Context
from .account import Account
from .adoption import can_adopt
from .credentials import Change, Credentials, GetToken, Look, Message, Offer, StepUp, Tick
from .failures import StepFailed
from .login import log_in
from .renewal import Renewal

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")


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
