"""Taking over the logins that Hermes keeps in `mcp-tokens/`. Its files are never changed."""

import hashlib
import json
import math
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import cattrs
import trio
from attrs import evolve, frozen

from ..._config.loading import load_config
from ..._config.syntax.text import read_text
from ..._errors import ConfigError, GatewayError, LoginFailed
from ..._store.logins import UnreadableLogin
from .account import Account
from .records import Client, Endpoints, Record, Registration, Tokens

ROTATION_WARNING = "If the provider rotates refresh tokens, that signs Hermes's own copy out."

_MAX_DIGESTS = 100


@frozen
class HermesLogin:
    """The three files in which Hermes keeps one login: tokens, client and metadata."""

    path: Path
    saved_at: float
    _tokens: dict[str, Any]
    _client: dict[str, Any]
    _metadata: dict[str, Any]

    @property
    def digest(self) -> str:
        token = _text(self._tokens, "refresh_token") or self._tokens["access_token"]
        return hashlib.sha256(ascii(token).encode()).hexdigest()

    @property
    def issuer(self) -> str | None:
        return _text(self._metadata, "issuer") or _text(self._tokens, "hermes_issuer")

    def client(self, issuer: str, configured_id: str | None) -> Client | None:
        client_id = _text(self._client, "client_id") or configured_id
        if client_id is None:
            return None
        is_configured = client_id == configured_id
        secret = _text(self._client, "client_secret")
        method = _text(self._client, "token_endpoint_auth_method")
        return Client(
            issuer=issuer,
            client_id=client_id,
            kind="pre_registered" if is_configured else "dynamic",
            client_secret=None if is_configured else secret,
            client_secret_expires_at=_number(self._client, "client_secret_expires_at") or None,
            token_endpoint_auth_method=method if secret or is_configured else "none",
        )

    def registration(self, client: Client | None) -> Registration | None:
        uris = self._client.get("redirect_uris")
        uri = str(uris[0]) if isinstance(uris, list) and uris else ""
        address = re.fullmatch(r"https?://[\w.-]+(?::(\d{1,5}))?/\S*", uri, re.ASCII)
        if client is None or address is None or int(address[1] or 0) > 65535:
            return None
        scopes = (_text(self._client, "scope") or "").split()
        return Registration(client=client, redirect_uri=uri, scopes=tuple(scopes), is_adopted=True)

    def tokens(self, endpoints: Endpoints, client: Client | None, resource: str | None) -> Tokens:
        expires_at, lifetime = (_number(self._tokens, key) for key in ("expires_at", "expires_in"))
        if expires_at is None and lifetime is not None:
            expires_at = self.saved_at + lifetime
        scopes = tuple((_text(self._tokens, "scope") or "").split())
        return Tokens(
            access_token=self._tokens["access_token"],
            refresh_token=_text(self._tokens, "refresh_token"),
            issued_at=expires_at - lifetime if expires_at and lifetime else self.saved_at,
            expires_at=expires_at,
            scopes=scopes,
            requested_scopes=scopes,
            resource=resource,
            client=client,
            endpoints=endpoints,
        )


async def adopt(account: Account, hermes_home: Path) -> None:
    """Copy Hermes's login. Its refresh token is not spent until our first refresh."""
    name, url = account.server.name, account.server.url or ""
    if account.is_machine:
        raise LoginFailed(f"{name} uses client credentials, so it has no login to adopt")
    theirs = await trio.to_thread.run_sync(read_hermes_login, hermes_home, name)
    their_url = await trio.to_thread.run_sync(_url_in_hermes, hermes_home, name)
    if (their_url or url).rstrip("/") != url.rstrip("/"):
        raise LoginFailed(f"Hermes's {name} has another URL, so its login is not for this one")
    endpoints, resource = await _find_endpoints(account, theirs)
    client = theirs.client(endpoints.issuer, account.oauth.client_id)
    tokens = theirs.tokens(endpoints, client, resource)
    if tokens.refresh_token is None and time.time() >= tokens.usable_until:
        raise LoginFailed(f"The login in {theirs.path} has expired, and cannot be refreshed")
    async with account.changing():
        if account.dead_end is None:
            raise LoginFailed("It has a login already. To replace that, run `logout` first")
        # A provider takes a second use of a refresh token for theft.
        if theirs.digest in (adopted := await _adopted_before(account)):
            raise LoginFailed("That login was adopted before, and is spent. Log in anew")
        await account.save(
            evolve(account.new_login(tokens), registration=theirs.registration(client))
        )
        async with (adoptions := account.stored.adoptions).locked():
            await adoptions.write({"digests": [*adopted[-_MAX_DIGESTS:], theirs.digest]})


async def can_adopt(account: Account, hermes_home: Path) -> bool:
    with suppress(GatewayError):
        theirs = await trio.to_thread.run_sync(read_hermes_login, hermes_home, account.server.name)
        return theirs.digest not in await _adopted_before(account)
    return False


async def _adopted_before(account: Account) -> list[str]:
    with suppress(UnreadableLogin):  # No refresh seals it anew, so it may outlive its key.
        if isinstance(digests := (await account.stored.adoptions.read()).get("digests"), list):
            return digests
    return []


async def _find_endpoints(account: Account, theirs: HermesLogin) -> tuple[Endpoints, str]:
    """Discover the endpoints and the resource, and check that the login is from that issuer."""
    discovery = await (await account.provider()).discover(Record())
    found = cattrs.structure(discovery.authorization_server.model_dump(), Endpoints)
    if not found.are_of(theirs.issuer):
        name = account.server.name
        raise LoginFailed(f"Hermes's login is from {theirs.issuer}, but {name} uses {found.issuer}")
    return found, discovery.resource


def read_hermes_login(hermes_home: Path, name: str) -> HermesLogin:
    """Raises `LoginFailed` if there is none."""
    stem = re.sub(r"[^\w-]", "_", name).strip("_")[:128] or "default"
    path, client, metadata = (
        hermes_home / "mcp-tokens" / f"{stem}{kind}.json" for kind in ("", ".client", ".meta")
    )
    try:
        saved_at = path.stat().st_mtime
    except OSError as error:
        raise LoginFailed(f"Hermes has no login to adopt: {path}: {error.strerror}") from None
    tokens = _read_object(path)
    if not re.fullmatch(r"[ -~]*[!-~]", _text(tokens, "access_token") or ""):
        raise LoginFailed(f"{path} cannot be adopted: it is not JSON with an `access_token` in it")
    return HermesLogin(path, saved_at, tokens, _read_object(client), _read_object(metadata))


def _url_in_hermes(hermes_home: Path, name: str) -> str | None:
    """Hermes files a login under the name alone, so only its entry tells whose it is."""
    with suppress(ConfigError):
        servers = load_config(hermes_home / "config.yaml").servers
        return next((server.url for server in servers if server.name == name), None)
    return None


def _read_object(path: Path) -> dict[str, Any]:
    with suppress(ConfigError, ValueError, RecursionError):
        if isinstance(content := json.loads(read_text(path)), dict):
            return content
    return {}


def _text(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    return value if isinstance(value, str) and value else None


def _number(fields: dict[str, Any], key: str) -> float | None:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(fields[key])):
            return number
    return None
