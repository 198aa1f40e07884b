"""People's access tokens. We are a resource server: we check tokens, and never make any."""

import logging
from typing import TYPE_CHECKING, Any, Never

import trio

from ..._config.live import LiveConfig, Proof
from ..._config.models import Auth
from ..._config.roster import MAX_NAME_CHARACTERS, Member
from ..._errors import GatewayError
from ..._http.connection import HttpRefusal
from ..._protocol.codec import Json, as_object
from ..._store.roster import RosterKeeper
from ...actors import Context

if TYPE_CHECKING:
    from .issuer import Issuer

logger = logging.getLogger(__name__)

# The keys are read again this often, so that one which is withdrawn stops working. A token that
# fits none has them read sooner.
_REFRESH_SECONDS, _SOONEST_SECONDS = 300, 1
_RETRY_SECONDS = 15
_PATIENCE_SECONDS = 12
_MAX_CHECKED = 10_000
_MAX_GROUPS = 1000


class InvalidToken(Exception):
    """The message is a sentence with no full stop, and is shown to the token's holder."""


class UnknownKey(InvalidToken):
    """None of the issuer's keys, as we last read them, has signed it."""


class SignIn:
    """The actor that keeps the issuer's keys, and the way from a token to a person."""

    def __init__(self, live: LiveConfig, roster: RosterKeeper) -> None:
        self._live, self._roster = live, roster
        self._issuer: Issuer | None = None
        self._failure: str | None = None
        self._checked: dict[str, tuple[str, Proof]] = {}
        self._is_wanted, self._next_reading = trio.Event(), trio.Event()

    async def run(self, ctx: Context[Never]) -> None:
        ctx.ready()
        while True:
            while (auth := self._live.config.auth) is None:
                await self._live.wait_changed()
            reading, self._next_reading = self._next_reading, trio.Event()
            self._is_wanted = trio.Event()
            try:
                await self._read_keys(auth)
            finally:
                reading.set()
            await trio.sleep(_SOONEST_SECONDS)
            with trio.move_on_after(_RETRY_SECONDS if self._failure else _REFRESH_SECONDS):
                await self._is_wanted.wait()

    async def issuer(self, *, afresh: bool = False) -> "Issuer":
        """Return the issuer, or raise `HttpRefusal`. While it is down, its last keys stay good."""
        if afresh or self._issuer is None or self._issuer.auth != self._live.config.auth:
            self._is_wanted.set()
            with trio.move_on_after(_PATIENCE_SECONDS):
                await self._next_reading.wait()
        if self._issuer is None or self._issuer.auth != self._live.config.auth:
            why = "No token can be checked now, since the issuer's keys cannot be read"
            raise HttpRefusal(503, why, {"retry-after": str(_RETRY_SECONDS)})
        return self._issuer

    async def identify(self, token: str, digest: str) -> tuple[str, Proof]:
        """Return the person's name as an agent. Raises `InvalidToken` or `HttpRefusal`."""
        if token.count(".") != 2:
            raise InvalidToken("It is neither an agent's token nor a JWT")
        issuer = await self.issuer()
        if (found := self._checked.get(digest)) is None:
            try:
                claims = issuer.verify(token)
            except UnknownKey:
                claims = (issuer := await self.issuer(afresh=True)).verify(token)
            found = await self._person_in(claims, issuer.auth)
            if issuer is self._issuer:
                self._checked[digest] = found
            if len(self._checked) > _MAX_CHECKED:
                del self._checked[next(iter(self._checked))]
        if not self._live.roles_for(found[1].groups or ()):
            raise _no_role(issuer.auth)
        return found

    async def _read_keys(self, auth: Auth) -> None:
        def load() -> type["Issuer"]:
            from .issuer import Issuer  # The HTTP client and the ciphers are slow to import.

            return Issuer

        try:
            issuer = await (await trio.to_thread.run_sync(load)).read(auth)
        except GatewayError as error:
            if str(error) != self._failure:
                logger.warning("The keys for sign-in cannot be read: %s", error)
            self._failure = str(error)
        else:
            self._failure = None
            if issuer != self._issuer:
                self._issuer, self._checked = issuer, {}

    async def _person_in(self, claims: Json, auth: Auth) -> tuple[str, Proof]:
        person, groups = (auth.realm, claims["sub"]), _groups_in(claims, auth)
        issued_at = float(claims["iat"])
        known = self._live.roster.people.get(person)
        if known is None and not self._live.roles_for(groups):
            raise _no_role(auth)
        # A client that has asked for fewer scopes may get a token that does not speak of groups.
        if known is None or (
            known.groups != groups and _claim(claims, auth.groups_claim) is not None
        ):
            wanted = Member(name=_name_in(claims, auth), person=person, groups=groups)
            try:
                await self._roster.enrol(wanted, issued_at)
            except GatewayError as error:
                logger.warning("A sign-in of %s cannot be stored: %s", wanted.name, error)
        if (known := self._live.roster.people.get(person)) is None:
            raise HttpRefusal(503, "This sign-in cannot be stored now", {"retry-after": "5"})
        return known.name, Proof(
            groups=frozenset(groups),
            claimed_name=str(_claim(claims, auth.name_claim))[:MAX_NAME_CHARACTERS],
            audience=auth.audience,
            issued_at=issued_at,
            expires_at=float(claims["exp"]),
        )


def _no_role(auth: Auth) -> HttpRefusal:
    why = f"no role has any of the groups in your token's claim `{auth.groups_claim}`"
    return HttpRefusal(403, f"You are signed in, but have no access: {why}")


def _claim(claims: Json, name: str) -> Any:
    """Look up a claim. A name with dots may be a URL (Auth0) or a path (Keycloak)."""
    first, _, rest = name.partition(".")
    if name in claims or not rest:
        return claims.get(name)
    return _claim(as_object(claims.get(first)), rest)


def _groups_in(claims: Json, auth: Auth) -> tuple[str, ...]:
    given = _claim(claims, auth.groups_claim)
    groups = given if isinstance(given, list) else [given]
    if len(groups) > _MAX_GROUPS:  # One that was left out could be the one that restricts.
        raise InvalidToken(f"It has over {_MAX_GROUPS:,} groups")
    return tuple(sorted({it for it in groups if it and isinstance(it, str)}))


def _name_in(claims: Json, auth: Auth) -> str:
    """Return a person's name. An unverified address could be anybody's, and is not used."""
    name = _claim(claims, auth.name_claim)
    is_unverified = auth.name_claim == "email" and claims.get("email_verified") in (False, "false")
    if is_unverified or not isinstance(name, str) or not name.strip():
        name = claims["sub"]
    plain = "".join(it if it.isprintable() else "?" for it in name.strip())
    return plain[:MAX_NAME_CHARACTERS]
