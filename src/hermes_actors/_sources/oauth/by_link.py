"""A login in two requests of one browser, which may reach different replicas.

`browser` is a secret in that browser's cookie. Without it, one person could begin a login and have
another consent to it.
"""

from urllib.parse import parse_qsl

from ..._config.roster import digest_of
from ..._errors import LoginFailed
from .account import Account
from .login import finish, keep_registration


async def begin_by_link(account: Account, redirect_uri: str, browser: str) -> tuple[str, str]:
    """Return the provider's page, and the state that it will send back."""
    provider = await account.provider()
    await account.reload()
    pending = await provider.begin(account.record, redirect_uri)
    await keep_registration(account, pending.registration)
    async with (stored := account.stored.pending).locked():
        await stored.write(pending.to_json() | {"browser": digest_of(browser)})
    return pending.request.url, pending.request.state


async def finish_by_link(account: Account, query: str, browser: str) -> None:
    async with (stored := account.stored.pending).locked():
        begun = await stored.read()
        is_same = begun.get("browser") == digest_of(browser)
        if not is_same or begun["request"]["state"] != dict(parse_qsl(query)).get("state"):
            raise LoginFailed("It is over, or a newer one has been begun. Open the link again")
        await stored.delete()
    await finish(account, await (await account.provider()).resume(begun, account.record), query)
