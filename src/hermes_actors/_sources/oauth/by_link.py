"""A login in two requests of one browser, which may reach different replicas.

`browser` is a secret in that browser's cookie. Without it, one person could begin a login and have
another consent to it.
"""

import time

from attrs import frozen

from ..._config.roster import digest_of
from ..._protocol.codec import Json
from ..._store.logins import Login, Logins
from .account import Account
from .login import finish, keep_registration

LINK_SECONDS = 900


@frozen
class LoginByLink:
    """A login under way. It is stored among its agent's logins, one for each server."""

    _stored: Login
    _browser: str

    @classmethod
    def of(cls, logins: Logins, source: str, holder: str, browser: str) -> "LoginByLink":
        return cls(logins.of("(link)", source, holder), digest_of(browser))

    async def begin(self, account: Account, redirect_uri: str) -> tuple[str, str]:
        """Return the provider's page, and the state that it will send back."""
        provider = await account.provider()
        await account.reload()
        pending = await provider.begin(account.record, redirect_uri)
        await keep_registration(account, pending.registration)
        own = {"browser": self._browser, "ends_at": time.time() + LINK_SECONDS}
        async with self._stored.locked():
            await self._stored.write(pending.to_json() | own)
        return pending.request.url, pending.request.state

    async def take(self, state: str) -> Json | None:
        """Remove and return the login that this browser has begun, unless that has expired."""
        if (await self._stored.read()).get("browser") != self._browser:
            return None
        async with self._stored.locked():
            begun = await self._stored.read()
            if begun.get("browser") != self._browser or begun["request"]["state"] != state:
                return None
            await self._stored.delete()
        return begun if time.time() < begun["ends_at"] else None


async def finish_by_link(account: Account, begun: Json, query: str) -> None:
    await finish(account, await (await account.provider()).resume(begun, account.record), query)
