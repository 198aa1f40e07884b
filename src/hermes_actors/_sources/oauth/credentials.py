"""What a server's connections know of its login. The usual call finds its token here."""

import shlex
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import trio
from attrs import frozen

from ..._config.models import Server
from ..._errors import LoginFailed, NeedsLogin
from ..._home import find_home
from ..._http.access import AuthorityDown, LoginNeeded
from ...actors import ActorError, Ref, Reply
from ..services import Services
from .account import Account
from .adoption import ROTATION_WARNING
from .records import Tokens

T = TypeVar("T")

# After this many logins in so many seconds, one more would not satisfy the server either.
_MAX_OFFERS, _OFFERS_SECONDS = 3, 300
# How long a request waits for a token, and how long once another has waited for it in vain.
_PATIENCE_SECONDS, _IMPATIENCE_SECONDS = 15, 2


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


Message = Look | GetToken | StepUp | Change | Offer | Tick


class Credentials:
    """The `Bearer` for one server. It holds the current token, and asks the actor for the rest."""

    def __init__(
        self,
        server: Server,
        services: Services,
        on_change: Callable[[], None],
        on_new_token: Callable[[], None],
    ) -> None:
        self.server = server
        self.services = services
        # Called when connections should start over: there is a new login, or none any more.
        self.on_change = on_change
        self.on_new_token = on_new_token
        self.ref: Ref[Message]
        # The actor keeps these two current.
        self.tokens: Tokens | None = None
        self.can_adopt = False
        self.accepted: str | None = None
        # Set when the login that is on offer has ended.
        self.offer_ended: trio.Event | None = None
        self.offering = trio.CancelScope()
        self.is_declined = False
        # A request has given up on the renewal that is under way. The actor clears this.
        self.is_silent = False
        self._offered_at: deque[float] = deque(maxlen=_MAX_OFFERS)

    @property
    def is_offering(self) -> bool:
        return self.offer_ended is not None

    async def token(self) -> str:
        if self.tokens is not None and time.time() < self.tokens.usable_until:
            return self.tokens.access_token
        return await self._for_a_request(self.ref.ask(GetToken, None))

    async def replace(self, rejected: str) -> None:
        await self._for_a_request(self.ref.ask(GetToken, rejected))

    async def step_up(self, challenge: str) -> NoReturn:
        await self._for_a_request(self.ref.ask(StepUp, challenge))

    async def look(self) -> None:
        try:
            await self.ref.ask(Look)
        except ActorError:
            return  # Its next start reads the login anyway.

    async def change(self, work: Callable[[Account], Awaitable[T]]) -> T:
        try:
            result: T = await self.ref.ask(Change, work)
        except ActorError as error:
            raise LoginFailed(f"It was cut off: {error}") from error
        return result

    def offer_login(self) -> None:
        """Start a login, if somebody is there to be asked and has not said no."""
        now, times = trio.current_time(), self._offered_at
        is_futile = len(times) == _MAX_OFFERS and now < times[0] + _OFFERS_SECONDS
        if self.services.on_login and not (self.is_offering or self.is_declined or is_futile):
            try:
                self.ref.tell_nowait(Offer())
            except (trio.WouldBlock, ActorError):
                return
            self.offer_ended, self.offering = trio.Event(), trio.CancelScope()
            times.append(now)

    def resume_offering(self) -> None:
        self.is_declined = False

    def stop_offering(self) -> None:
        self.is_declined = True
        self.offering.cancel()

    def end_offer(self) -> None:
        if self.offer_ended is not None:
            self.offer_ended.set()
            self.offer_ended = None
            self.services.catalog.wake_waiters()

    def advice(self, need: LoginNeeded) -> str:
        """Completes the sentence "The server ..."."""
        name, config, home = self.server.name, self.services.config, self.services.home
        why = self.services.clean(str(need))
        if config.path is None and config.version is None:
            return f"needs a login: {why}. The program must call `Gateway.login({name!r}, ...)`"
        words = ["hermes-actors", "login", name]
        words += ["--config", str(config.path)] if config.path else []
        command = _in_home(home) + shlex.join(words)
        advice = f"needs a login: {why}. In a terminal, run `{command}`"
        if self.can_adopt:
            advice += f", or add `--adopt` to take over Hermes's login. {ROTATION_WARNING}"
        return advice

    async def _for_a_request(self, asking: Awaitable[T]) -> T:
        with trio.move_on_after(_IMPATIENCE_SECONDS if self.is_silent else _PATIENCE_SECONDS):
            try:
                return await asking
            except ActorError:
                raise AuthorityDown("its OAuth actor is restarting") from None
        self.is_silent = True
        raise AuthorityDown("no OAuth token can be had. Its renewal has had no answer so far")


def needs_login(name: str, advice: str) -> NeedsLogin:
    return NeedsLogin(f"The call did not run. The server {name} {advice}")


def _in_home(home: Path) -> str:
    return "" if home == find_home({}) else f"HERMES_ACTORS_HOME={shlex.quote(str(home))} "
