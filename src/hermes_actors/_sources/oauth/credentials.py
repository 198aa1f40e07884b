"""One server's credentials, and the OAuth actor that keeps them current.

The usual call finds its token here without asking the actor. The actor renews the token ahead of
time, and runs each login in a task of its own.

An authorization server that is down does not crash the actor. The token in hand goes on working,
and only when it expires do the connections, which then cannot start, report an outage.

Most entries with a bare `url` never need a login. Their credentials are *asleep*: they have no
actor until the server asks for a login, or one is found in the store.
"""

import logging
import shlex
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote, urlencode

import trio
from attrs import frozen

from ..._addresses import source_name
from ..._config.models import Server
from ..._errors import GatewayError, LoginFailed, NeedsLogin
from ..._home import find_home
from ..._http.access import AuthorityDown, LoginNeeded
from ..._store.logins import LOCK_SECONDS, Login
from ...actors import ActorError, Context, Ref, Reply, Supervisor
from ..services import Services
from .account import Account
from .adoption import ROTATION_WARNING, can_adopt
from .login import log_in
from .records import StepFailed, Tokens, load_record
from .renewal import Renewal

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")

T = TypeVar("T")

# After this many logins in so many seconds, one more would not satisfy the server either.
_MAX_OFFERS, _OFFERS_SECONDS = 3, 300
# How long a request waits for a token, and how long once another has waited for it in vain.
_PATIENCE_SECONDS, _IMPATIENCE_SECONDS = 15, 2
# A store that is away must not hold up a server that may need no login.
_GLANCE_SECONDS = 1


@frozen
class Look:
    """Read the stored login now."""

    reply: Reply[None]


@frozen
class GetToken:
    """Get a usable token, other than the one that the server has rejected."""

    reply: Reply[str]
    rejected: str | None


@frozen
class StepUp:
    """The server wants more scopes. The reply is always an error."""

    reply: Reply[NoReturn]
    challenge: str


@frozen
class WantScopes:
    """The server has named scopes in a 401."""

    reply: Reply[None]
    challenge: str


@frozen
class Change:
    """Log in or out. Renewals go on meanwhile."""

    reply: Reply[Any]
    work: Callable[[Account], Awaitable[Any]]


@frozen
class Offer:
    """Start a login through the gateway's `on_login`."""


@frozen
class Tick:
    """The actor's own timer."""


Message = Look | GetToken | StepUp | WantScopes | Change | Offer | Tick


class Credentials:
    """The `Bearer` for one server, and the state of its OAuth actor.

    The published token and the login on offer outlive a restart of the actor. What the actor knows
    of the stored login does not: each start reads that again.
    """

    _account: Account
    _renewal: Renewal

    def __init__(
        self,
        server: Server,
        services: Services,
        parent: Supervisor,
        on_change: Callable[[], None],
        on_new_token: Callable[[], None],
    ) -> None:
        assert server.oauth is not None
        self.server, self._is_on_demand = server, server.oauth.is_on_demand
        # Requests go with no token, since the entry asks for no login and there is none.
        self.is_anonymous = self._is_on_demand
        # The last token that the server took. The HTTP client reports it, as to any `Bearer`.
        self.accepted: str | None = None
        # While a login is on offer, this is the event of its end.
        self.offer_ended: trio.Event | None = None
        self._services = services
        # Called when connections should start over: there is a new login, or none any more.
        self._on_change = on_change
        self._on_new_token = on_new_token
        # What was last published: the tokens, and the login's id with the kind of its obstacle.
        self._tokens: Tokens | None = None
        self._refusal: str | None = None
        self._standing: tuple[str, type] | None = None
        self._can_adopt = False
        # This is shortened once a request has given up on the renewal that is under way.
        self._patience = _PATIENCE_SECONDS
        self._offering = trio.CancelScope()
        self._offered_at: deque[float] = deque(maxlen=_MAX_OFFERS)
        self._is_declined = False
        self._parent: Supervisor | None = parent
        self._ref: Ref[Message] | None = None
        if not self._is_on_demand:
            self._wake()

    @property
    def is_asleep(self) -> bool:
        return self._ref is None

    @property
    def tokens(self) -> Tokens | None:
        """The login's tokens, if they work now or can be renewed."""
        tokens = self._tokens
        can_renew = tokens and tokens.refresh_token and not self._refusal
        return tokens if tokens and (can_renew or time.time() < tokens.usable_until) else None

    def retire(self) -> None:
        """No entry has this login any more. Calls in flight can use it until `stop`."""
        self._parent = None
        self.stop_offering()

    async def stop(self) -> None:
        if self._ref is not None:
            await self._ref.stop()

    def _wake(self) -> Ref[Message]:
        """Return the actor, which is spawned at first need. Raises `ActorError`."""
        if self._ref is None:
            if self._parent is None:
                raise ActorError("its entry has changed")
            # A refresh is never cut off, so a stop waits for as long as the lock may be held.
            self._ref = self._parent.spawn_nowait(oauth, self, stop_timeout=LOCK_SECONDS)
        return self._ref

    @property
    def _stored(self) -> Login:
        server = self.server
        return self._services.store.logins.of(server.name, server.url or "", server.login_holder)

    # Requests

    async def token(self) -> str:
        if self._tokens is not None and time.time() < self._tokens.usable_until:
            return self._tokens.access_token
        if self.is_anonymous:
            return ""
        return await self._within_patience(lambda actor: actor.ask(GetToken, None))

    async def replace(self, rejected: str) -> None:
        await self._within_patience(lambda actor: actor.ask(GetToken, rejected))

    async def step_up(self, challenge: str) -> NoReturn:
        await self._within_patience(lambda actor: actor.ask(StepUp, challenge))

    async def want_scopes(self, challenge: str) -> None:
        with suppress(AuthorityDown):
            await self._within_patience(lambda actor: actor.ask(WantScopes, challenge))

    async def _within_patience(self, ask: Callable[[Ref[Message]], Awaitable[T]]) -> T:
        with trio.move_on_after(self._patience):
            try:
                return await ask(self._wake())
            except ActorError:
                raise AuthorityDown("its OAuth actor is restarting") from None
        self._patience = _IMPATIENCE_SECONDS
        raise AuthorityDown("no OAuth token can be had. Its renewal has had no answer so far")

    # Logins

    async def look(self) -> None:
        """Take up a login or a logout that another process has stored."""
        if not self.is_asleep or await self._is_stored():
            with suppress(ActorError):  # The actor's next start reads the login anyway.
                await self._wake().ask(Look)

    async def _is_stored(self) -> bool:
        with trio.move_on_after(_GLANCE_SECONDS), suppress(GatewayError):
            return load_record(await self._stored.read()).tokens is not None
        return False

    async def change(self, work: Callable[[Account], Awaitable[T]]) -> T:
        """Have the actor run a login or a logout. Raises `LoginFailed`."""
        try:
            result: T = await self._wake().ask(Change, work)
        except ActorError as error:
            raise LoginFailed(f"It was cut off: {error}") from error
        return result

    @property
    def is_offering(self) -> bool:
        return self.offer_ended is not None

    def offer_login(self) -> None:
        """Start a login, if somebody is there to be asked and has not said no."""
        now, times = trio.current_time(), self._offered_at
        is_futile = len(times) == _MAX_OFFERS and now < times[0] + _OFFERS_SECONDS
        is_owners = self._services.on_login and self.server.login_holder is None
        if is_owners and not (self.is_offering or self._is_declined or is_futile):
            with suppress(trio.WouldBlock, ActorError):
                self._wake().tell_nowait(Offer())
                self.offer_ended, self._offering = trio.Event(), trio.CancelScope()
                times.append(now)

    def resume_offering(self) -> None:
        self._is_declined = False

    def stop_offering(self) -> None:
        self._is_declined = True
        self._offering.cancel()

    def advice(self, need: LoginNeeded) -> str:
        """Say how to log in, in words that complete the sentence "The server ..."."""
        name, config, home = self.server.name, self._services.config, self._services.home
        why = self._services.clean(str(need))
        agent = self.server.agent if self.server.login_holder else None
        if agent and (base := self._services.live.public_url) and self._services.live.address:
            link = f"{base}/login/{quote(source_name(name), safe='')}?{urlencode({'for': agent})}"
            return f"needs a login: {why}. Only {agent} can make it, by opening this link: {link}"
        if config.path is None and config.version is None:
            given = f"{name!r}, ..." + (f", agent={agent!r}" if agent else "")
            return f"needs a login: {why}. The program must call `Gateway.login({given})`"
        words = ["hermes-actors", "login", name, *(["--agent", agent] if agent else [])]
        words += ["--config", str(config.path)] if config.path else []
        in_home = "" if home == find_home({}) else f"HERMES_ACTORS_HOME={shlex.quote(str(home))} "
        advice = f"needs a login: {why}. In a terminal, run `{in_home}{shlex.join(words)}`"
        if self._can_adopt:
            advice += f", or add `--adopt` to take over Hermes's login. {ROTATION_WARNING}"
        return advice

    # The actor

    async def run(self, ctx: Context[Message]) -> None:
        self._account = Account(self.server, self._stored, self._services.redactor)
        self._renewal, self._standing = Renewal(self._account), None
        await self._look()
        ctx.send_after(0, Tick())
        async with trio.open_nursery() as nursery:
            async for message in ctx:
                match message:
                    case Tick():
                        await self._renewal.keep_fresh()
                        await self._publish()
                        ctx.send_after(self._renewal.seconds_to_next_look, Tick())
                    case Look(reply):
                        await self._look()
                        reply.send(None)
                    case GetToken() | StepUp():
                        await self._answer(message)
                    case WantScopes(reply, challenge):
                        await self._renewal.note_scopes(challenge)
                        reply.send(None)
                    case Change():
                        nursery.start_soon(self._change, message)
                    case Offer():
                        nursery.start_soon(self._offer)

    async def _look(self) -> None:
        await self._renewal.look()
        await self._publish()

    async def _publish(self) -> None:
        """Give requests the current token, and tell the connections what has changed."""
        account, renewal = self._account, self._renewal
        self._patience = _PATIENCE_SECONDS
        is_stuck = account.dead_end is not None and renewal.usable is None
        is_stuck = is_stuck and self.server.login_holder is None
        self._can_adopt = is_stuck and await can_adopt(account, self._services.config.hermes_home)
        # A connection that tries again also takes up the latest reason for a refusal.
        if (self._tokens, self._refusal) != (account.tokens, account.record.refusal):
            self._tokens, self._refusal = account.tokens, account.record.refusal
            self._on_new_token()
        obstacle = None if renewal.usable else renewal.obstacle
        before, self._standing = self._standing, (account.record.login_id, type(obstacle))
        self.is_anonymous = self._is_on_demand and account.record.tokens is None
        # Sessions that began while this was asleep have yet to use the login that woke it.
        is_woken = self.accepted == "" and not self.is_anonymous
        if is_woken if before is None else before != self._standing:
            if obstacle is None:
                self._is_declined = False
                if account.record.login_id != account.own_login_id:  # It was made elsewhere.
                    self._offering.cancel()
            self._on_change()

    async def _answer(self, request: GetToken | StepUp) -> None:
        try:
            if isinstance(request, StepUp):
                await self._renewal.step_up(request.challenge)
            token = await self._renewal.get(request.rejected, self.accepted)
        except (LoginNeeded, AuthorityDown) as error:
            await self._publish()
            is_hopeless = isinstance(error, LoginNeeded) and self._account.is_machine
            advice = f"{error}. Check its `oauth` keys"
            request.reply.fail(AuthorityDown(advice) if is_hopeless else error)
        else:
            await self._publish()
            request.reply.send(token)

    async def _change(self, request: Change) -> None:
        with request.reply.cancel_scope:
            self._offering.cancel()
            try:
                result = await request.work(self._account)
            except GatewayError as error:
                request.reply.fail(LoginFailed(self._services.clean(str(error))))
            except Exception:  # A crash of this actor would restart the server's connection.
                logger.exception("Failed to change the login to %s", self.server.name)
                request.reply.fail(LoginFailed("It met a bug in the gateway, whose log has more."))
            else:
                await self._look()
                request.reply.send(result)

    async def _offer(self) -> None:
        assert self._services.on_login is not None
        name = self.server.name
        try:
            with self._offering:
                # Logins take turns, since they share a person, and maybe a port.
                async with self._services.login_turn:
                    await log_in(self._account, self._services.on_login)
                    audit.info("Logged in to %s.", name)
                    self._services.audit("login", f"Logged in to {name}.")
            await self._look()
        except GatewayError as error:
            # A provider that has failed may do better next time, whereas a person has said no.
            may_pass = isinstance(error, StepFailed) and error.code != "access_denied"
            self._is_declined = not may_pass
            logger.warning("Not logged in to %s. %s", name, self._services.clean(str(error)))
        except Exception:
            logger.exception("Failed to log in to %s", name)
        finally:
            if self.offer_ended is not None:
                self.offer_ended.set()
                self.offer_ended = None
                self._services.registry.wake_waiters()


async def oauth(ctx: Context[Message], credentials: Credentials) -> None:
    """The actor, under the name that it has in the tree."""
    await credentials.run(ctx)


def needs_login(name: str, advice: str) -> NeedsLogin:
    return NeedsLogin(f"The call did not run. The server {name} {advice}")
