"""Who is logged in to each server, and the logins that a page has begun."""

from contextlib import suppress
from typing import Never

import jwt
import trio
from attrs import define

from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.terminal import first_line, printable
from ..._protocol.codec import Json
from ..._sources.oauth.credentials import Credentials
from ..._sources.oauth.login import LoginRequest, log_in
from ...actors import Context, Supervisor
from .visit import Visit


@define
class _Try:
    request: LoginRequest | None = None
    is_cancelled: bool = False
    ending: str | None = None


class Logins:
    """Each is an actor, so it goes on while the person is away at the provider's page."""

    def __init__(self, core: Core, parent: Supervisor) -> None:
        self._core, self._parent = core, parent
        self._latest: dict[str, _Try] = {}

    def describe(self, name: str) -> Json | None:
        """How the latest try has ended says nothing of the login that is in force."""
        pool = self._core.clients.pools.get(name)
        known = [it for it in pool.logins.values() if not it.is_asleep] if pool else []
        if not known:
            return None
        latest = self._latest.get(name)
        request = self.waiting(name)
        return {
            "accounts": list(map(_account, known)),
            "is_under_way": latest is not None and latest.ending is None,
            "url": request and request.url,
            "code": request and request.user_code,
            "ending": latest and latest.ending,
        }

    def waiting(self, name: str) -> LoginRequest | None:
        latest = self._latest.get(name)
        return latest.request if latest and latest.ending is None else None

    async def begin(self, name: str) -> None:
        pool = self._core.clients.pools.get(name)
        is_personal = pool and any(it.server.login_holder for it in pool.logins.values())
        credentials = await self._core.sources.credentials_of(
            name, "owner" if is_personal else None
        )
        if name not in self._latest or self._latest[name].ending is not None:
            self._latest[name] = latest = _Try()
            with trio.CancelScope(shield=True):
                await self._parent.spawn(self._log_in, credentials, latest, restart="temporary")

    def cancel(self, name: str, request: LoginRequest) -> None:
        self._latest[name].is_cancelled = True
        request.skip()

    async def _log_in(self, ctx: Context[Never], credentials: Credentials, latest: _Try) -> None:
        async def show(request: LoginRequest) -> None:
            latest.request = request

        ctx.ready()
        ending, server = "The last try to log in was cut off.", credentials.server
        try:
            await credentials.change(lambda account: log_in(account, show))
            ending = ""
            self._core.calls.journal.audit("login", f"Logged in to {server.name}.")
        except GatewayError as error:
            how = "was cancelled." if latest.is_cancelled else f"failed. {printable(str(error))}"
            ending = f"The last try to log in {how}"
        finally:
            latest.ending = ending


async def begin(visit: Visit, *, name: str) -> Json:
    await visit.logins.begin(name)
    return {}


async def answer(visit: Visit, *, name: str, address: str | None = None) -> Json:
    """With no `address`, the login is cancelled."""
    if (request := visit.logins.waiting(name)) is None:
        raise GatewayError("No login is waiting for that server")
    if address is None:
        visit.logins.cancel(name, request)
        return {}
    try:
        request.submit(address.strip())
    except ValueError as error:
        raise GatewayError(str(error)) from None
    return {}


def _account(credentials: Credentials) -> Json:
    tokens, server = credentials.tokens, credentials.server
    is_machine = server.oauth is not None and server.oauth.flow == "client_credentials"
    return {
        "agent": server.agent if server.login_holder else None,
        "is_logged_in": tokens is not None,
        "as": tokens and _name_in(tokens.access_token),
        "issuer": tokens and tokens.endpoints.issuer,
        "until": tokens and tokens.expires_at,
        "renews": tokens is not None and (is_machine or tokens.refresh_token is not None),
    }


def _name_in(access_token: str) -> str | None:
    """Only a JWT tells whose it is. The name is just shown, so its signature does not matter."""
    with suppress(jwt.PyJWTError, RecursionError):
        claims = jwt.decode(access_token, options={"verify_signature": False})
        name = claims.get("email") or claims.get("preferred_username") or claims.get("sub")
        return first_line(printable(str(name or "")))
    return None
