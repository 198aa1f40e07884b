"""Who a request is from, and whether a web page may have tricked a browser into making it."""

import ipaddress
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from ..._calls.pipeline import Pipeline
from ..._config.entries.access import MIN_TOKEN_LENGTH
from ..._config.live import LiveConfig, Principal, Proof
from ..._config.models import OWNER, Agent, Config, Settings
from ..._config.roster import digest_of
from ..._errors import ConfigError, Overloaded
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange
from ..._protocol.codec import Json
from ..._store.roster import RosterKeeper
from ..._store.tables.agents import TOKEN_PREFIX
from .sign_in import InvalidToken, SignIn

METADATA_PATH = "/.well-known/oauth-protected-resource"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_agents(host: str, agents: Mapping[str, Agent]) -> None:
    """Raises `ConfigError` for an agent whom anyone who can reach `host` could pass for."""
    for agent in agents.values():
        if agent.anonymous and not is_loopback(host):
            raise ConfigError(
                f"the agent {agent.name!r} is anonymous, which is refused unless the gateway "
                f"listens on loopback alone, and not on {host}. Give it a token"
            )
        if agent.token is not None:
            check_token(host, agent.token, f"the agent {agent.name!r}")


def check_token(host: str, token: str, holder: str) -> None:
    if len(token) < MIN_TOKEN_LENGTH and not is_loopback(host):
        raise ConfigError(
            f"the token of {holder} has under {MIN_TOKEN_LENGTH} characters, which is refused "
            f"unless the gateway listens on loopback alone, and not on {host}. Make one with "
            "`openssl rand -hex 32`"
        )


def path_prefix(settings: Settings) -> str:
    return _path_of(settings.public_url) if settings.public_url else ""


def describe_resource(config: Config) -> Json:
    """Our protected-resource metadata, as in RFC 9728."""
    assert config.auth is not None
    return {
        "resource": f"{config.settings.public_url}/mcp",
        "authorization_servers": [config.auth.issuer],
        "bearer_methods_supported": ["header"],
        "resource_name": config.server_name,
    } | ({"scopes_supported": config.auth.scopes} if config.auth.scopes else {})


class Guard:
    """Checks a request's Host, Origin and token against the live configuration."""

    def __init__(
        self,
        live: LiveConfig,
        owner_token: str,
        calls: Pipeline,
        roster: RosterKeeper,
        sign_in: SignIn,
    ) -> None:
        self._owner_token = owner_token
        self._live, self._roster, self._sign_in = live, roster, sign_in
        self._journal, self._shares = calls.journal, calls.shares
        self._learn(live.config)

    def _learn(self, config: Config) -> None:
        self._config, settings, agents = config, config.settings, config.agents.values()
        tokens = {agent.token: agent for agent in agents if agent.token} | {
            self._owner_token: OWNER
        }
        # Tokens are looked up by their digests, so the time that takes shows nothing of them.
        self._names = {digest_of(token): agent.name for token, agent in tokens.items()}
        self._anonymous = next((agent.name for agent in agents if agent.anonymous), None)
        own_names = ["localhost", settings.host]
        if not is_loopback(settings.host):
            own_names.append(socket.gethostname())
        self._public = urlsplit(settings.public_url or "").netloc
        own_names += filter(None, [self._public])
        self._hosts = [_host_of(name) or name for name in (*own_names, *settings.allowed_hosts)]
        self._origins = [origin.lower().removesuffix("/") for origin in settings.allowed_origins]

    def check_host(self, exchange: Exchange, *more: str) -> None:
        """Raises `HttpRefusal` unless the host is one of ours, or matches one of `more`."""
        if self._config is not self._live.config:
            self._learn(self._live.config)
        host = _host_of(exchange.headers.get("host", ""))
        # DNS rebinding needs a name, so a bare address is safe.
        if not _is_address(host) and not any(fnmatchcase(host, it) for it in (*self._hosts, *more)):
            raise HttpRefusal(403, "This Host is not allowed. Add it to gateway.allowed_hosts")

    def is_from_elsewhere(self, exchange: Exchange) -> bool:
        """Whether it names an origin that is not ours."""
        origin, ours = exchange.headers.get("origin"), (exchange.headers.get("host"), self._public)
        return origin is not None and not any(_is_same_place(origin, it) for it in ours if it)

    def is_from_public_url(self, exchange: Exchange) -> bool:
        origin = exchange.headers.get("origin", "")
        return bool(self._public) and _is_same_place(origin, self._public)

    def check_origin(self, exchange: Exchange) -> None:
        """Raises `HttpRefusal`. For an origin that is allowed, adds the headers of CORS."""
        if not self.is_from_elsewhere(exchange):
            return
        origin = exchange.headers["origin"]
        if not any(fnmatchcase(origin.lower(), allowed) for allowed in self._origins):
            raise HttpRefusal(403, "This Origin is not allowed. Add it to gateway.allowed_origins")
        exchange.response_headers |= {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": "mcp-session-id, www-authenticate",
            "vary": "origin",
        }

    async def identify(self, exchange: Exchange, token: str | None = None) -> Principal:
        """Go by `token`, or else by the request's own. Raises `HttpRefusal` or `Overloaded`."""
        if token is None and "authorization" not in exchange.headers:
            name, proof = self._without_token(exchange), Proof()
        else:
            name, proof = await self._by_token(
                exchange, bearer_in(exchange) if token is None else token
            )
        live = self._live
        if (agent := live.admit(name, proof)) is None:
            if live.roster.revision is None:
                why = "The store has yet to be read, so it is not known which tokens are revoked"
                raise HttpRefusal(503, why, {"retry-after": "1"})
            member = live.roster.members.get(name)
            if member and member.is_suspended:
                raise HttpRefusal(403, live.why_not(name))
            if proof.groups is not None and name in live.config.agent_names:
                raise HttpRefusal(403, f"The name {name} has been given to a configured agent")
            raise self._unauthorized(exchange, "It has been revoked", name)
        if not (principal := Principal(live, agent, proof)).seconds_left:
            raise self._unauthorized(exchange, "It has expired", name)
        self._roster.note_use(principal)
        try:
            exchange.claim(self._shares.connections, name)
        except Overloaded:
            exchange.close_afterwards()
            await self._shares.take_turn(name, 0)  # Or it would be back at once.
            raise
        return principal

    def _without_token(self, exchange: Exchange) -> str:
        if self._anonymous is None:
            raise self._unauthorized(exchange, None)
        # A proxy on this machine connects from loopback, on behalf of anyone.
        if header := exchange.forwarding_header:
            why = f"A request that came through a proxy (it has {header}) needs a token"
            raise HttpRefusal(401, why, self._challenge(is_invalid=False))
        return self._anonymous

    async def _by_token(self, exchange: Exchange, token: str) -> tuple[str, Proof]:
        if (name := self._names.get(digest := digest_of(token))) is not None:
            return name, Proof(digest=digest)
        if token.startswith(TOKEN_PREFIX) and digest not in self._live.roster.tokens:
            await self._roster.look()  # It may have been made a moment ago.
        if (known := self._live.roster.tokens.get(digest)) is not None:
            return known.agent, Proof(digest=digest)
        if self._live.config.auth is None or not token:
            raise self._unauthorized(exchange, "")
        try:
            return await self._sign_in.identify(token, digest)
        except InvalidToken as error:
            raise self._unauthorized(exchange, str(error)) from None

    def _unauthorized(self, exchange: Exchange, flaw: str | None, agent: str = "") -> HttpRefusal:
        """With no `flaw` there was no token, which is how many clients begin."""
        if flaw is not None:
            self.note_refusal(exchange, flaw, agent)
        if flaw:
            reason = f"This token is refused. {flaw}"
        elif self._live.config.auth:
            reason = "Sign in, or send `Authorization: Bearer TOKEN` with an agent's token"
        else:
            reason = (
                "This needs `Authorization: Bearer TOKEN`, with an agent's token or the one in the "
                "file owner-token in the gateway's home"
            )
        return HttpRefusal(401, reason, self._challenge(is_invalid=flaw is not None))

    def _challenge(self, *, is_invalid: bool) -> dict[str, str]:
        config, fields = self._live.config, ['error="invalid_token"'] if is_invalid else []
        if config.auth is not None:
            fields.append(f'resource_metadata="{config.settings.public_url}{METADATA_PATH}/mcp"')
            if config.auth.scopes:
                fields.append(f'scope="{" ".join(config.auth.scopes)}"')
        return {"www-authenticate": f"Bearer {', '.join(fields)}".rstrip()}

    def note_refusal(self, exchange: Exchange, flaw: str, agent: str = "") -> None:
        if flaw or "authorization" in exchange.headers:
            told = f"A token from {exchange.peer_address()} was refused at {exchange.path[:100]}."
            self._journal.audit("refused_token", f"{told} {flaw}." if flaw else told, agent)


def bearer_in(exchange: Exchange) -> str:
    """For any other scheme it is empty, which no token is."""
    scheme, _, token = exchange.headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@lru_cache(maxsize=4)
def _path_of(url: str) -> str:
    return unquote(urlsplit(url).path)


@lru_cache(maxsize=16)
def _host_of(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


@lru_cache(maxsize=16)
def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_same_place(origin: str, authority: str) -> bool:
    try:
        theirs, ours = urlsplit(origin), urlsplit(f"//{authority}")
        hosts = theirs.hostname or "", ours.hostname or ""
        is_same_host = hosts[0] == hosts[1] or all(map(is_loopback, hosts))
        return is_same_host and theirs.port == ours.port
    except ValueError:
        return False
