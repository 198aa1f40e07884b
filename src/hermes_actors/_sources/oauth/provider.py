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
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import cattrs
import httpx2
import msgspec
import trio
from attrs import asdict, evolve, field, frozen
from mcp.client import oauth as sdk

from ..._config.entries.remote import names_this_machine
from ..._config.models import Network, Server
from ..._http.client import (
    NETWORK_ERRORS,
    USER_AGENT,
    HttpClient,
    client_context,
    explain,
    media_type,
    read_whole,
)
from ..._store.logins import TOKEN_SECONDS
from . import remedies
from .issuers import find_issuer, is_published_name, misnaming, same_origin
from .records import Client, Record, Registration, StepFailed, Tokens, same_issuer

logger = logging.getLogger(__name__)

_REVOKE_SECONDS = 20
_FORM_BYTES = 256 * 1024
# Tokens can be refreshed only while their client's secret lasts.
_SECRET_MUST_LAST_SECONDS = 7 * 24 * 3600

# The SDK's messages name its own arguments.
_SDK_ADVICE = re.compile(r"\. [^.]*(?:ServerSettings|client_metadata_url).*", re.DOTALL)

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_DEVICE_SECONDS = 30
_WANTS_JSON = {"accept": "application/json"}
_DEVICE_CLIENT = {
    "grant_types": [_DEVICE_GRANT, "refresh_token"],
    "response_types": [],
    "redirect_uris": [],
}


@frozen
class Pending:
    """A login that waits for its redirect."""

    request: sdk.PendingAuthorization
    registration: Registration

    def to_json(self) -> dict[str, Any]:
        request = self.request.model_dump(mode="json")
        return {"request": request, "registration": cattrs.unstructure(self.registration)}


@frozen(kw_only=True)
class DeviceCode:
    """A login that waits for a person to enter `user_code` at `url`."""

    url: str
    user_code: str
    device_code: str = field(repr=False)
    interval: float
    expires_in: float
    discovery: sdk.Discovery
    client: sdk.RegisteredClient
    scopes: list[str]
    registration: Registration


class _DeviceAnswer(msgspec.Struct):
    device_code: str = ""
    user_code: str = ""
    verification_uri_complete: str | None = None
    verification_uri: str | None = None
    verification_url: str | None = None  # Google's spelling.
    interval: float | None = None
    expires_in: float | None = None
    error: str | None = None
    error_description: str | None = None


class _SdkClient(HttpClient):
    """The client as the SDK uses it. The SDK makes the requests, and decides about redirects."""

    def __init__(
        self, tls: ssl.SSLContext, network: Network, url: str, headers: dict[str, str], agent: str
    ) -> None:
        super().__init__(tls, network, url, headers)
        self.headers["user-agent"] = agent

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self.check_unheard(request.url)
        self.add_own_headers(request.url, request.headers)
        response = await super().send(request, **options)
        if media_type(response) != "application/x-www-form-urlencoded":
            return response
        # Some token endpoints answer with a form, although JSON was asked for.
        try:
            text = (await read_whole(response, _FORM_BYTES)).decode(errors="replace").strip()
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
        """Read the `WWW-Authenticate` header of a refusal."""
        response = httpx2.Response(401, headers={b"www-authenticate": challenge.encode()})
        parsed = sdk.Challenge.from_response(response, self._url)
        return parsed.scopes if parsed else ()

    async def discover(self, record: Record) -> sdk.Discovery:
        with self._explaining():
            context = self._context(tokens=record.tokens)
            discovery = await find_issuer(context, has_secret=bool(self._oauth.client_secret))
        before = record.tokens.client if record.tokens else None
        issuer = discovery.authorization_server.issuer
        is_same_client = before is not None and before.client_id == self._oauth.client_id
        is_unpinned = self._oauth.client_secret and not self._oauth.issuer
        if before and is_same_client and is_unpinned and not same_issuer(before.issuer, issuer):
            raise StepFailed(
                self._clean(
                    f"The server now names {issuer} as its authorization server, but the client "
                    f"secret is for {before.issuer}"
                ),
                remedy="If that is right, set `oauth.issuer`",
            )
        return discovery

    async def foresee(self) -> list[str]:
        """Say what the metadata shows that a login would lack. Nothing is registered."""
        try:
            discovery = await self.discover(Record())
        except StepFailed as failure:
            return [str(failure)] if failure.remedy else []
        return list(remedies.foreseen(self._oauth, discovery.authorization_server.model_dump()))

    async def begin(self, record: Record, redirect_uri: str) -> Pending:
        discovery = await self.discover(record)
        with self._explaining():
            context, scopes = await self._prepare(record, discovery, redirect_uri)
            client = await self._steps.get_client(context, discovery, scopes)
            request = await self._steps.start_authorization(context, discovery, client, scopes)
        if record.registration is not None and client is context.reusable_client:
            return Pending(request, record.registration)
        return Pending(request, _registration(request.client, redirect_uri))

    async def resume(self, stored: dict[str, Any], record: Record) -> Pending:
        """Take up a login that another process has begun. What was discovered is found anew."""
        with self._explaining():
            request = sdk.PendingAuthorization.model_validate(stored["request"])
        discovery = await self.discover(record)
        if discovery.authorization_server.issuer != request.discovery.authorization_server.issuer:
            raise StepFailed("The server has changed its authorization server meanwhile")
        request = request.model_copy(update={"discovery": discovery})
        return Pending(request, cattrs.structure(stored["registration"], Registration))

    async def finish(self, pending: Pending, query: str) -> Tokens:
        request, metadata = pending.request, pending.request.discovery.authorization_server
        if is_published_name(metadata, name := dict(parse_qsl(query)).get("iss", "")):
            pairs = [(key, it) for key, it in parse_qsl(query) if (key, it) != ("iss", name)]
            query = urlencode([*pairs, ("iss", metadata.issuer)])
        callback = f"{request.redirect_uri.partition('?')[0]}?{query}"
        with self._explaining():
            context = self._context(metadata.issuer)
            return _ours(await self._steps.finish_authorization(context, request, callback))

    async def begin_on_device(self, record: Record) -> DeviceCode:
        discovery = await self.discover(record)
        endpoint = _device_endpoint(discovery.authorization_server)
        with self._explaining():
            context, scopes = await self._prepare(record, discovery, "")
            client = await self._steps.get_client(context, discovery, scopes)
            form = {"scope": " ".join(scopes), "resource": discovery.resource}
            form |= {key: it or "" for key, it in context.settings.authorization_params.items()}
            answer = await self._ask_for_device_code(endpoint, client, form)
            url = answer.verification_uri_complete or answer.verification_uri
            if not _is_safe_page(url := url or answer.verification_url or ""):
                raise StepFailed("The provider's page for the code is not an https:// address")
        is_configured = client.kind == "pre_registered"
        storable = client.model_copy(update={"client_secret": None} if is_configured else {})
        known = record.registration if client is context.reusable_client else None
        return DeviceCode(
            url=url,
            user_code=answer.user_code,
            device_code=answer.device_code,
            interval=max(1, answer.interval or 5),
            expires_in=max(1, answer.expires_in or self._oauth.timeout),
            discovery=discovery,
            client=client,
            scopes=scopes,
            registration=known or _registration(storable, ""),
        )

    async def redeem(self, code: DeviceCode) -> Tokens:
        """Ask once for the tokens of a device code."""
        grant = {"grant_type": _DEVICE_GRANT, "device_code": code.device_code, "scope": None}
        with self._explaining():
            context = self._context(code.discovery.authorization_server.issuer)
            return _ours(
                await self._steps.request_tokens(
                    context, code.discovery, code.client, code.scopes, **grant
                )
            )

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

    async def _prepare(
        self, record: Record, discovery: sdk.Discovery, redirect_uri: str
    ) -> tuple[sdk.StepContext, list[str]]:
        """Return a login's scopes, and its context, which has the old client if that still fits."""
        issuer = discovery.authorization_server.issuer
        # The SDK wants an address even to register a client that has none.
        address = redirect_uri or "http://127.0.0.1/"
        context = self._context(issuer, record.tokens, redirect_uri=address)
        context = dataclasses.replace(context, additional_scopes=record.wanted_scopes)
        scopes = await self._steps.select_scopes(context, discovery)
        known = record.registration
        if known is not None and _can_reuse(known, issuer, redirect_uri, scopes):
            reusable = sdk.RegisteredClient(**asdict(known.client))
            context = dataclasses.replace(context, reusable_client=reusable)
        return context, scopes

    async def _ask_for_device_code(
        self, endpoint: str, client: sdk.RegisteredClient, form: dict[str, str]
    ) -> _DeviceAnswer:
        """The SDK has no step for this request."""
        form = {key: it for key, it in form.items() if it} | {"client_id": client.client_id}
        secret, method, auth = client.client_secret, client.token_endpoint_auth_method, None
        if secret and method == "client_secret_post":
            form["client_secret"] = secret
        elif secret and method != "none":
            auth = httpx2.BasicAuth(quote(client.client_id, safe=""), quote(secret, safe=""))
        try:
            with trio.fail_after(_DEVICE_SECONDS):
                async with (
                    self._open_http() as http,
                    http.stream(
                        "POST", endpoint, data=form, auth=auth, timeout=None, headers=_WANTS_JSON
                    ) as response,
                ):
                    body = await read_whole(response, _FORM_BYTES)
        except (*NETWORK_ERRORS, trio.TooSlowError) as error:
            raise StepFailed(self._clean(f"Asking for a code failed: {explain(error)}")) from None
        try:
            answer = msgspec.json.decode(body, type=_DeviceAnswer, strict=False)
        except (msgspec.DecodeError, ValueError, RecursionError):
            answer = _DeviceAnswer()
        if not (response.is_success and answer.device_code and answer.user_code):
            code = (answer.error or "")[:48]
            raise sdk.OAuthError(
                f"Asking for a code failed with HTTP {response.status_code}: {code!r}",
                error_code=code if code.isidentifier() else None,
                description=answer.error_description,
            )
        return answer

    def _context(
        self,
        issuer: str | None = None,
        tokens: Tokens | None = None,
        *,
        redirect_uri: str | None = None,
        seconds: float = TOKEN_SECONDS,
    ) -> sdk.StepContext:
        """Return the SDK's settings for a step. A configured client is bound to `issuer`."""
        oauth, client = self._oauth, None
        if issuer is not None and oauth.client_id is not None:
            client = sdk.RegisteredClient(
                issuer=issuer,
                client_id=oauth.client_id,
                client_secret=oauth.client_secret,
                token_endpoint_auth_method=oauth.token_endpoint_auth_method,
            )
        registration: dict[str, Any] = dict(_DEVICE_CLIENT) if oauth.flow == "device" else {}
        if oauth.token_endpoint_auth_method:
            registration["token_endpoint_auth_method"] = oauth.token_endpoint_auth_method
        resource = oauth.resource if isinstance(oauth.resource, str) else None
        left_out: dict[str, str | None] = {}
        if oauth.resource is False:
            # With a resource of our own, the SDK does not judge the one that the server publishes.
            url = httpx2.URL(self._url)
            resource, left_out = f"{url.scheme}://{url.netloc.decode()}", {"resource": None}
        settings = sdk.ServerSettings(
            client=client,
            issuer=oauth.issuer,
            resource=resource,
            scopes=oauth.scope,
            redirect_uri=redirect_uri,
            # Providers want the exact address. Our listener serves one login, so none is mixed up.
            allow_fixed_redirect_uri=True,
            registration_params=registration,
            authorization_params={**oauth.authorization_params, **left_out},
            token_params=left_out,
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
            remedy = self._remedy(error)
            raise StepFailed(
                self._clean(_describe(error)),
                remedy=remedy and self._clean(remedy),
                is_outage=isinstance(error, sdk.OAuthUnavailableError),
                is_refusal=isinstance(error, sdk.AuthorizationRequiredError),
                code=error.error_code,
                retry_after=error.retry_after,
            ) from None
        except (OSError, ValueError) as error:
            raise StepFailed(self._clean(f"OAuth cannot be set up: {error}")) from None

    def _remedy(self, error: sdk.OAuthError) -> str | None:
        if isinstance(error, sdk.PreRegistrationRequiredError):
            return remedies.register(self._oauth, error.redirect_uri)
        if names := misnaming(error):
            return f"If you trust that address, set `oauth.issuer: {names.address}`"
        return remedies.after(self._oauth, error.reason, error.error_code, error.description)


def _describe(error: sdk.OAuthError) -> str:
    if isinstance(error, sdk.PreRegistrationRequiredError):
        return f"{error.issuer} does not let clients register themselves"
    text = _SDK_ADVICE.sub("", str(error))
    if error.reason == "network_error" and error.__cause__ is not None:
        text += f": {explain(error.__cause__)}"
    if error.description:
        text += f" ({' '.join(error.description.split())[:1000]})"
    return text


def _device_endpoint(metadata: sdk.AuthorizationServerMetadata) -> str:
    """Return the device endpoint, if it has the origin of one that the SDK has vetted.

    That matters because it is sent the client's secret.
    """
    endpoint = metadata.model_dump().get("device_authorization_endpoint")
    if not isinstance(endpoint, str):
        raise StepFailed(f"{metadata.issuer} has no device login", remedy=remedies.USE_A_BROWSER)
    vetted = (metadata.token_endpoint, metadata.authorization_endpoint)
    if not any(it and same_origin(it, endpoint) for it in vetted):
        why = f"The device endpoint of {metadata.issuer} is not at the origin of its others"
        raise StepFailed(why, remedy=remedies.USE_A_BROWSER)
    return endpoint


def _is_safe_page(url: str) -> bool:
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and names_this_machine(parts.hostname)
    return url.isprintable() and (parts.scheme == "https" or is_local)


def _registration(client: sdk.RegisteredClient, redirect_uri: str) -> Registration:
    return Registration(
        client=cattrs.structure(client.model_dump(), Client),
        redirect_uri=redirect_uri,
        scopes=tuple(str(client.extra.get("scope") or "").split()),
    )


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
