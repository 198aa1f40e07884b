"""The pages behind the link in `needs_login`, by which an agent gets a login of its own.

    /login/NAME?for=AGENT    has the visitor show who they are: by signing in, or by a token
    /signed-in               where the issuer sends a person back, on to the server's provider
    /login/NAME/callback     where that provider sends them back
    /sign-in                 has a person sign in for the console, where /signed-in then leads

The link holds no secret. Each step is tied to one browser by a cookie, and none to one replica.
"""

import hashlib
import html
import secrets
import time
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl, quote, urlencode

from ..._config.live import Principal
from ..._config.models import Agent
from ..._config.roster import digest_of
from ..._errors import GatewayError
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange
from ..._protocol.codec import Json
from ..._sources.oauth.by_link import LINK_SECONDS, LoginByLink, finish_by_link
from ..._sources.oauth.credentials import Credentials
from ..._sources.oauth.login import PAGE, PAGE_HEADERS
from ..._store.logins import Logins
from ..._store.roster import RosterKeeper
from ..backend import Backend
from .guard import Guard
from .sign_in import SignIn

_FORM_BYTES = 16 * 1024
_HEADERS = PAGE_HEADERS | {
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}
_FORM = (
    '<form method="post"><label>Its token at this gateway <input type="password" name="token" '
    'autocomplete="off" required autofocus></label> <button>Go on</button></form>'
)


class LoginPages:
    """Serves those pages. `to_console` returns the link that lets a visitor into the console."""

    def __init__(
        self,
        backend: Backend,
        guard: Guard,
        sign_in: SignIn,
        roster: RosterKeeper,
        logins: Logins,
        to_console: Callable[[Principal], Awaitable[str]],
    ) -> None:
        self._to_console = to_console
        self._backend, self._live = backend, backend.live
        self._guard, self._sign_in, self._roster, self._logins = guard, sign_in, roster, logins

    async def serve(self, exchange: Exchange) -> None:
        exchange.response_headers = dict(_HEADERS)
        query = dict(parse_qsl(exchange.query))
        try:
            match exchange.method, exchange.path.strip("/").split("/"):
                case "GET" | "POST", ["login", source] if "for" in query:
                    await self._open(exchange, source, query["for"])
                case "GET", ["sign-in"] if self._live.config.auth:
                    await self._send_to_issuer(exchange, source="", agent="")
                case "GET", ["signed-in"]:
                    await self._after_sign_in(exchange, query)
                case "GET", ["login", source, "callback"]:
                    await self._after_consent(exchange, source, query)
                case _:
                    raise HttpRefusal(404, "This is not the whole of a login's link")
        except HttpRefusal as refusal:
            await _show(exchange, refusal.status, f"{str(refusal).rstrip('.')}.")
        except GatewayError as error:
            why = self._backend.calls.recording.for_caller(str(error)).rstrip(".")
            await _show(exchange, 400, f"The login failed. {why}.")

    async def _open(self, exchange: Exchange, source: str, agent: str) -> None:
        if exchange.method == "POST":
            form = dict(parse_qsl((await exchange.read(_FORM_BYTES)).decode(errors="replace")))
            visitor = await self._guard.identify(exchange, form.get("token", "").strip())
            return await self._begin(exchange, visitor, source, agent)
        configured = self._live.config.agents.get(agent)
        if "authorization" in exchange.headers or (configured and configured.anonymous):
            return await self._begin(exchange, await self._guard.identify(exchange), source, agent)
        member = self._live.roster.members.get(agent)
        if self._live.config.auth is None or configured or (member and not member.person):
            text = f"This logs the agent {agent} in to {source}, with an account of yours."
            return await _show(exchange, 200, text, _FORM)
        return await self._send_to_issuer(exchange, source, agent)

    async def _send_to_issuer(self, exchange: Exchange, source: str, agent: str) -> None:
        """With no `source`, the visitor is on the way to the console."""
        verifier, state = secrets.token_urlsafe(32), secrets.token_urlsafe(16)
        challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        fields = self._sign_in_fields() | {
            "client_id": (await self._client())["client_id"],
            "state": state,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        url = (await self._sign_in.issuer()).authorization_url(fields)
        kept = {"step": "sign-in", "secret": verifier, "source": source, "agent": agent}
        await self._send_to(exchange, url, state, kept)

    async def _after_sign_in(self, exchange: Exchange, query: dict[str, str]) -> None:
        kept, issuer = self._kept(exchange, query, "sign-in"), await self._sign_in.issuer()
        answer = {"code": issuer.code_in(query), "code_verifier": kept["secret"]}
        fields = self._sign_in_fields() | answer
        visitor = await self._guard.identify(
            exchange, await issuer.redeem(await self._client(), fields)
        )
        if kept["source"]:
            await self._begin(exchange, visitor, kept["source"], kept["agent"])
        else:
            await _redirect(exchange, await self._to_console(visitor))

    async def _begin(self, exchange: Exchange, visitor: Principal, source: str, agent: str) -> None:
        if (name := visitor.admitted.name) != agent:
            raise HttpRefusal(
                403, f"This link is for {agent}, and you are {name}. Nothing was done"
            )
        if not self._backend.clients.has_source(visitor.agent, source):
            raise _no_such_login(source)
        credentials, secret = (
            await self._credentials(source, visitor.agent),
            secrets.token_urlsafe(32),
        )
        link = LoginByLink.of(self._logins, source, visitor.agent.holder, secret)
        back = f"{self._live.public_url}/login/{quote(source, safe='')}/callback"
        url, state = await credentials.change(partial(link.begin, redirect_uri=back))
        kept = {"step": "consent", "secret": secret, "source": source, "agent": agent}
        await self._send_to(exchange, url, state, kept)

    async def _after_consent(self, exchange: Exchange, source: str, query: dict[str, str]) -> None:
        kept = self._kept(exchange, query, "consent")
        if self._live.find(name := kept["agent"]) is None:
            await self._roster.look()  # It may be a person who has just come, at another replica.
        # The path names the source, not the cookie, so no provider is given another's code.
        agent, begun = self._live.find(name), None
        if agent is not None:
            link = LoginByLink.of(self._logins, source, agent.holder, kept["secret"])
            begun = await link.take(query.get("state", ""))
        if agent is None or begun is None:
            raise _not_begun()
        credentials = await self._credentials(source, agent)
        await credentials.change(partial(finish_by_link, begun=begun, query=exchange.query))
        await self._roster.note_login(name)
        self._backend.calls.journal.audit("login", f"{name} logged in to {source}.", name)
        await _show(
            exchange, 200, f"You are logged in to {source}, as {name}. You can close this page."
        )

    async def _credentials(self, source: str, agent: Agent) -> Credentials:
        found = await self._backend.clients.login_of(agent, source)
        if found is None or found.server.login_holder is None:
            raise _no_such_login(source)
        return found

    def _sign_in_fields(self) -> dict[str, str]:
        """We ask for a token to ourselves, as a client does, so that it names the same subject."""
        base = self._live.public_url
        return {"redirect_uri": f"{base}/signed-in", "resource": f"{base}/mcp"}

    async def _client(self) -> Json:
        """Return the gateway's OAuth client. A registered one is stored, for all replicas."""
        issuer, back = await self._sign_in.issuer(), self._sign_in_fields()["redirect_uri"]
        if issuer.auth.client_id is not None:
            return {"client_id": issuer.auth.client_id, "client_secret": issuer.auth.client_secret}
        stored = self._logins.of("(sign-in)", f"{issuer.auth.issuer} {back}")
        if not _is_usable(client := await stored.read()):
            async with stored.locked():
                if not _is_usable(client := await stored.read()):
                    await stored.write(client := await issuer.register(back))
        return client

    async def _send_to(
        self, exchange: Exchange, url: str, state: str, kept: dict[str, str]
    ) -> None:
        rules = f"Max-Age={LINK_SECONDS}; Path=/; HttpOnly; SameSite=Lax"
        rules += "; Secure" if self._is_secure else ""
        cookie = f"{self._cookie_name(state)}={urlencode(kept)}; {rules}"
        exchange.response_headers["set-cookie"] = cookie
        await _redirect(exchange, url)

    def _kept(self, exchange: Exchange, query: dict[str, str], step: str) -> dict[str, str]:
        pairs = (it.strip().partition("=") for it in exchange.headers.get("cookie", "").split(";"))
        name = self._cookie_name(query.get("state", ""))
        cookie = next((value for key, _, value in pairs if key == name), "")
        kept = dict(parse_qsl(cookie, keep_blank_values=True))
        if kept.get("step") != step or not kept.keys() >= {"secret", "source", "agent"}:
            raise _not_begun()
        return kept

    @property
    def _is_secure(self) -> bool:
        return str(self._live.public_url).startswith("https:")

    def _cookie_name(self, state: str) -> str:
        """The name ties a cookie to one `state`. No other host can set one with `__Host-`."""
        return f"{'__Host-' if self._is_secure else ''}hermes-actors-{digest_of(state)[:32]}"


def _is_usable(client: Json) -> bool:
    """Whether a client is registered, and any secret that it has is still good."""
    ends_at = client.get("client_secret_expires_at")  # It is 0 for one that never expires.
    return bool(client) and not (isinstance(ends_at, int | float) and 0 < ends_at <= time.time())


def _not_begun() -> HttpRefusal:
    why = "This browser has not begun this login, or it is over"
    return HttpRefusal(403, f"{why}. Open the link that your own client has given you")


def _no_such_login(source: str) -> HttpRefusal:
    return HttpRefusal(404, f"No server named {source} takes a login of this agent's own")


async def _redirect(exchange: Exchange, url: str) -> None:
    exchange.response_headers["location"] = quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    await exchange.respond(303)


async def _show(exchange: Exchange, status: int, text: str, form: str = "") -> None:
    page = PAGE.format(html.escape(text)) + form
    await exchange.respond(status, page.encode(errors="replace"), "text/html; charset=utf-8")
