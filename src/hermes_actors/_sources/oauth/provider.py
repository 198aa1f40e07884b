"""A server's authorization server, spoken to through the SDK's steps. Nothing here stores."""

import dataclasses
import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import cattrs
import httpx2
from attrs import asdict, evolve, frozen
from mcp.client import oauth as sdk

from ..._config.models import Network, Server
from ..._http.client import USER_AGENT, HttpClient, client_context, explain, media_type, read_body
from ..._store.logins import TOKEN_SECONDS
from .records import Client, Record, Registration, StepFailed, Tokens, same_issuer

logger = logging.getLogger(__name__)

_REVOKE_SECONDS = 20
_FORM_BYTES = 256 * 1024
# Tokens can be refreshed only while their client's secret lasts.
_SECRET_MUST_LAST_SECONDS = 7 * 24 * 3600

# The SDK's messages name its own arguments.
_SDK_ADVICE = re.compile(r"\. [^.]*(?:ServerSettings|client_metadata_url).*", re.DOTALL)
_REMEDIES = {
    "insecure_server_url": "Use https://, or set `oauth.allow_insecure_http: true`",
    "issuer_not_listed": "Check `oauth.issuer`",
    "resource_mismatch": "Check the `url`, or name the resource in `oauth.resource`",
    "pkce_not_advertised": "If it does support that, set `oauth.assume_pkce_support: true`",
}


@frozen
class Pending:
    """A login that waits for its redirect."""

    request: sdk.PendingAuthorization
    registration: Registration


class _SdkClient(HttpClient):
    """The client as the SDK uses it. The SDK makes the requests, and decides about redirects."""

    def __init__(
        self, tls: ssl.SSLContext, network: Network, url: str, headers: dict[str, str], agent: str
    ) -> None:
        super().__init__(tls, network, url, headers)
        self.headers["user-agent"] = agent

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self.add_own_headers(request.url, request.headers)
        response = await super().send(request, **options)
        if media_type(response) != "application/x-www-form-urlencoded":
            return response
        # Some token endpoints answer with a form, although JSON was asked for.
        try:
            text = (await read_body(response, _FORM_BYTES)).decode(errors="replace").strip()
        finally:
            await response.aclose()
        if text.startswith("{"):
            return httpx2.Response(response.status_code, text=text, request=request)
        return httpx2.Response(response.status_code, json=dict(parse_qsl(text)), request=request)


class Provider:
    """One server's authorization server. Each method raises `StepFailed`.

    Making one reads certificates from files, so do that in a thread.
    """

    def __init__(self, server: Server, clean: Callable[[str], str]) -> None:
        assert server.url is not None
        assert server.oauth is not None
        self._url, self._oauth, self._clean = server.url, server.oauth, clean
        self._steps = sdk.OAuthSteps()
        with self._explaining():
            tls = client_context(server.network, server.ssl_verify, server.client_cert)
            # A server behind a private authority often has a public identity provider.
            if not isinstance(server.ssl_verify, bool):
                tls.load_default_certs()
        # A proxy in front of the server may want the entry's headers.
        headers = {
            name: it for name, it in server.headers.items() if name.lower() != "authorization"
        }
        agent = server.oauth.user_agent or USER_AGENT
        self._open_http = partial(_SdkClient, tls, server.network, server.url, headers, agent)

    def missing_scopes(self, challenge: str) -> tuple[str, ...]:
        """Read the `WWW-Authenticate` header of a 403."""
        response = httpx2.Response(403, headers={b"www-authenticate": challenge.encode()})
        parsed = sdk.Challenge.from_response(response, self._url)
        return parsed.scopes if parsed else ()

    async def discover(self, record: Record) -> sdk.Discovery:
        with self._explaining():
            discovery = await self._steps.discover(self._context(tokens=record.tokens))
        before = record.tokens.client if record.tokens else None
        issuer = discovery.authorization_server.issuer
        is_same_client = before is not None and before.client_id == self._oauth.client_id
        is_unpinned = self._oauth.client_secret and not self._oauth.issuer
        if before and is_same_client and is_unpinned and not same_issuer(before.issuer, issuer):
            raise StepFailed(
                self._clean(
                    f"The server now names {issuer} as its authorization server, but the client "
                    f"secret is for {before.issuer}. If that is right, set `oauth.issuer`"
                )
            )
        return discovery

    async def begin(self, record: Record, redirect_uri: str) -> Pending:
        discovery = await self.discover(record)
        issuer = discovery.authorization_server.issuer
        with self._explaining():
            context = self._context(issuer, record.tokens, redirect_uri=redirect_uri)
            context = dataclasses.replace(context, additional_scopes=record.wanted_scopes)
            scopes = await self._steps.select_scopes(context, discovery)
            known = record.registration
            if known is not None and _can_reuse(known, issuer, redirect_uri, scopes):
                reusable = sdk.RegisteredClient(**asdict(known.client))
                context = dataclasses.replace(context, reusable_client=reusable)
            client = await self._steps.get_client(context, discovery, scopes)
            request = await self._steps.start_authorization(context, discovery, client, scopes)
        if known is not None and client is context.reusable_client:
            return Pending(request, known)
        registration = Registration(
            client=cattrs.structure(request.client.model_dump(), Client),
            redirect_uri=redirect_uri,
            scopes=tuple(str(client.extra.get("scope") or "").split()),
        )
        return Pending(request, registration)

    async def finish(self, pending: Pending, query: str) -> Tokens:
        request = pending.request
        callback = f"{request.redirect_uri.partition('?')[0]}?{query}"
        with self._explaining():
            context = self._context(request.discovery.authorization_server.issuer)
            return _ours(await self._steps.finish_authorization(context, request, callback))

    async def refresh(self, tokens: Tokens) -> Tokens:
        with self._explaining():
            context = self._context(tokens.endpoints.issuer)
            return _ours(await self._steps.refresh(context, _theirs(tokens)))

    async def request_own_tokens(self, record: Record) -> Tokens:
        """The client-credentials grant."""
        discovery = await self.discover(record)
        with self._explaining():
            context = self._context(discovery.authorization_server.issuer)
            scopes = discovery.scopes if self._oauth.scope is None else self._oauth.scope
            tokens = await self._steps.request_tokens(
                context, discovery, context.settings.client, scopes, grant_type="client_credentials"
            )
            return evolve(_ours(tokens), refresh_token=None)

    async def revoke(self, tokens: Tokens) -> bool:
        """Return false if the authorization server has no way to."""
        with self._explaining():
            context = self._context(tokens.endpoints.issuer, seconds=_REVOKE_SECONDS)
            revoked = await self._steps.revoke(context, _theirs(tokens))
        if revoked and tokens.refresh_token:  # Not every server takes the access token with it.
            try:
                await self._steps.revoke(context, _theirs(evolve(tokens, refresh_token=None)))
            except sdk.OAuthError as error:
                logger.info("The access token is left to expire: %s", error)
        return revoked

    def _context(
        self,
        issuer: str | None = None,
        tokens: Tokens | None = None,
        *,
        redirect_uri: str | None = None,
        seconds: float = TOKEN_SECONDS,
    ) -> sdk.StepContext:
        """A configured client is bound to `issuer`, once that is known."""
        oauth, client = self._oauth, None
        if issuer is not None and oauth.client_id is not None:
            client = sdk.RegisteredClient(
                issuer=issuer,
                client_id=oauth.client_id,
                client_secret=oauth.client_secret,
                token_endpoint_auth_method=oauth.token_endpoint_auth_method,
            )
        method = oauth.token_endpoint_auth_method
        settings = sdk.ServerSettings(
            client=client,
            issuer=oauth.issuer,
            resource=oauth.resource,
            scopes=oauth.scope,
            redirect_uri=redirect_uri,
            # Providers compare it whole. Our listener serves one login, so nothing can be mixed up.
            allow_fixed_redirect_uri=True,
            registration_params={"token_endpoint_auth_method": method} if method else {},
            token_timeout=seconds,
            assume_pkce_support=oauth.assume_pkce_support,
            allow_insecure_http=oauth.allow_insecure_http,
        )
        return sdk.StepContext(
            server_url=self._url,
            settings=settings,
            client_name=oauth.client_name,
            client_metadata_url=oauth.client_metadata_url,
            http_client_factory=self._open_http,
            tokens=_theirs(tokens) if tokens else None,
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sdk.OAuthError as error:
            raise StepFailed(
                self._clean(_describe(error)),
                is_refusal=isinstance(error, sdk.AuthorizationRequiredError),
                code=error.error_code,
                retry_after=error.retry_after,
            ) from None
        except (OSError, ValueError) as error:
            raise StepFailed(self._clean(f"OAuth cannot be set up: {error}")) from None


def _describe(error: sdk.OAuthError) -> str:
    if isinstance(error, sdk.PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register one there with "
            f"the redirect address {error.redirect_uri}, and set `oauth.client_id` and "
            "`oauth.redirect_uri`"
        )
    text = _SDK_ADVICE.sub("", str(error))
    if error.reason == "network_error" and error.__cause__ is not None:
        text += f": {explain(error.__cause__)}"
    if error.description:
        text += f" ({' '.join(error.description.split())[:1000]})"
    return f"{text}. {_REMEDIES[error.reason]}" if error.reason in _REMEDIES else text


def _can_reuse(known: Registration, issuer: str, redirect_uri: str, scopes: list[str]) -> bool:
    client = known.client
    ends_at = client.client_secret_expires_at
    return (
        client.kind == "dynamic"
        and not known.is_set_aside
        and same_issuer(client.issuer, issuer)
        and known.redirect_uri == redirect_uri
        and (ends_at is None or ends_at > time.time() + _SECRET_MUST_LAST_SECONDS)
        and (not known.scopes or set(scopes) <= set(known.scopes))
    )


def _ours(tokens: sdk.Tokens) -> Tokens:
    fields = tokens.model_dump()
    if tokens.token_type.lower() in ("dpop", "pop", "n_a"):
        raise StepFailed(f"The token is of the type {tokens.token_type}, and not a bearer token")
    return cattrs.structure(fields | {"endpoints": fields["authorization_server"]}, Tokens)


def _theirs(tokens: Tokens) -> sdk.Tokens:
    fields: dict[str, Any] = asdict(tokens)
    fields["authorization_server"] = fields.pop("endpoints")
    return sdk.Tokens(**fields)
