"""Who a request is from, and whether a web page may have tricked a browser into making it."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from ..._config.entries.access import MIN_TOKEN_LENGTH
from ..._config.live import LiveConfig, Principal
from ..._config.models import OWNER, Agent, Config
from ..._errors import ConfigError
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange
from ..._observe.journal import Journal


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


class Guard:
    """Checks a request's Host, Origin and token against the live configuration."""

    def __init__(self, live: LiveConfig, owner_token: str, journal: Journal) -> None:
        self._live = live
        self._journal = journal
        self.owner_token = owner_token
        self._learn(live.config)

    def _learn(self, config: Config) -> None:
        self._config, settings, agents = config, config.settings, config.agents.values()
        tokens = {agent.token: agent for agent in agents if agent.token} | {self.owner_token: OWNER}
        # Digests are of one length, so comparing them shows nothing of a token's.
        self._digests = [(_digest(token), agent) for token, agent in tokens.items()]
        self._anonymous = next((agent for agent in agents if agent.anonymous), None)
        own_names = ["localhost", settings.host]
        if not is_loopback(settings.host):
            own_names.append(socket.gethostname())
        self._hosts = [_host_of(name) or name for name in (*own_names, *settings.allowed_hosts)]
        self._origins = [origin.lower().removesuffix("/") for origin in settings.allowed_origins]

    def check_place(self, exchange: Exchange) -> None:
        """Raises `HttpRefusal`. For an origin that is allowed, adds the headers of CORS."""
        if self._config is not self._live.config:
            self._learn(self._live.config)
        authority, origin = exchange.headers.get("host", ""), exchange.headers.get("origin")
        host = _host_of(authority)
        # DNS rebinding needs a name, so a bare address is safe.
        if not _is_address(host) and not any(fnmatchcase(host, name) for name in self._hosts):
            raise HttpRefusal(403, "This Host is not allowed. Add it to gateway.allowed_hosts")
        if origin is None or _is_same_place(origin, authority):
            return
        if not any(fnmatchcase(origin.lower(), allowed) for allowed in self._origins):
            raise HttpRefusal(403, "This Origin is not allowed. Add it to gateway.allowed_origins")
        exchange.response_headers |= {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": "mcp-session-id, www-authenticate",
            "vary": "origin",
        }

    def check_owner(self, exchange: Exchange) -> None:
        digest = _bearer_digest(exchange.headers.get("authorization"))
        if not hmac.compare_digest(digest, _digest(self.owner_token)):
            self._note_refusal(exchange)
            needed = "This needs the token in the file owner-token in the gateway's home"
            raise HttpRefusal(401, needed, {"www-authenticate": "Bearer"})

    def identify(self, exchange: Exchange) -> Principal:
        credentials = exchange.headers.get("authorization")
        if credentials is None and self._anonymous is not None:
            # A proxy on this machine connects from loopback, on behalf of anyone.
            if header := exchange.forwarding_header:
                why = f"A request that came through a proxy (it has {header}) needs a token"
                raise HttpRefusal(401, why, {"www-authenticate": "Bearer"})
            return Principal(self._live, self._anonymous)
        digest = _bearer_digest(credentials)
        matches = [agent for known, agent in self._digests if hmac.compare_digest(known, digest)]
        if matches:
            return Principal(self._live, matches[0])
        self._note_refusal(exchange)
        raise HttpRefusal(
            401,
            "This needs `Authorization: Bearer TOKEN`, with an agent's token or the one in the "
            "file owner-token in the gateway's home",
            {"www-authenticate": 'Bearer error="invalid_token"' if credentials else "Bearer"},
        )

    def _note_refusal(self, exchange: Exchange) -> None:
        """A request with no token at all is how many clients begin."""
        if "authorization" in exchange.headers:
            told = f"A token from {exchange.peer_address()} was refused at {exchange.path[:100]}."
            self._journal.audit("refused_token", told)


def _bearer_digest(credentials: str | None) -> bytes:
    """For any other scheme it is empty, which no token's digest is."""
    scheme, _, token = (credentials or "").strip().partition(" ")
    return _digest(token.strip()) if scheme.lower() == "bearer" else b""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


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
