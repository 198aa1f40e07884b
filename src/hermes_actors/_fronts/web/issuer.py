"""The authorization server at which people sign in: its metadata, its keys and its endpoints."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote, urlencode, urlsplit

import httpx2
import jwt
import trio
from attrs import field, frozen

from ..._config.entries.remote import names_this_machine
from ..._config.models import Auth
from ..._config.roster import SKEW_SECONDS
from ..._errors import LoginFailed
from ..._http.client import NETWORK_ERRORS, HttpClient, client_context, explain, whole
from ..._protocol.codec import Json, as_object, decode
from .sign_in import InvalidToken, UnknownKey

# None of these has a shared secret, so a published key cannot be used to sign.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_REQUEST_SECONDS = 10
_MAX_BYTES = 1024 * 1024
_MAX_SUBJECT_CHARACTERS = 255
_BASIC = "client_secret_basic"
_OF_A_CLIENT = (
    "client_id",
    "client_secret",
    "client_secret_expires_at",
    "token_endpoint_auth_method",
)
_FLAWS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "It has expired",
    jwt.ImmatureSignatureError: "It is not valid yet",
    jwt.InvalidAudienceError: "It is for another audience",
    jwt.InvalidIssuerError: "It is from another issuer",
}


@frozen
class Issuer:
    """An issuer's metadata and keys, as they were read. A failed request raises `LoginFailed`."""

    auth: Auth
    metadata: Json
    published: list[Json]
    _keys: list[tuple[Json, Any]] = field(eq=False)

    @classmethod
    async def read(cls, auth: Auth) -> Self:
        metadata = await _discover(auth)
        document = await _request(auth, "GET", _endpoint(metadata, "jwks_uri"))
        listed = document["keys"] if isinstance(document.get("keys"), list) else []
        published, keys = list(map(as_object, listed)), []
        for each in published:
            with suppress(jwt.PyJWTError, ValueError, TypeError):
                keys += [(each, jwt.PyJWK(each).key)] if each.get("use", "sig") == "sig" else []
        return cls(auth, metadata, published, keys)

    def verify(self, token: str) -> Json:
        """Check an access token, and return its claims. Raises `InvalidToken`."""
        try:
            header = jwt.get_unverified_header(token)
            # A token that is wrong anyway is no reason to read the keys again.
            self._decode(token, "", verify_signature=False)
            if header.get("alg") not in _ALGORITHMS:
                raise InvalidToken("It is not signed with a public-key algorithm")
            for published, key in self._keys:
                if all(
                    header.get(it) in (None, published.get(it, header.get(it)))
                    for it in ("kid", "alg")
                ):
                    with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                        return _checked(self._decode(token, key, verify_signature=True))
        except jwt.MissingRequiredClaimError as error:
            raise InvalidToken(f"It lacks the claim `{error.claim}`") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidToken(_FLAWS.get(type(error), "It is not a well-formed JWT")) from None
        raise UnknownKey("Its signature fits none of the issuer's keys")

    def authorization_url(self, fields: Mapping[str, str]) -> str:
        url, scope = _endpoint(self.metadata, "authorization_endpoint"), " ".join(self.auth.scopes)
        query = urlencode({"response_type": "code", "scope": scope, **fields})
        return f"{url}{'&' if '?' in url else '?'}{query}"

    def code_in(self, redirect: Mapping[str, str]) -> str:
        """Return the code in a redirect's query. Another's error is not shown (RFC 9207)."""
        names_itself = self.metadata.get("authorization_response_iss_parameter_supported") is True
        if (names_itself or "iss" in redirect) and redirect.get("iss") != self.metadata["issuer"]:
            raise LoginFailed(f"The answer does not name {self.auth.issuer} as its issuer")
        if "code" not in redirect:
            raise LoginFailed(f"Signing in was refused ({redirect.get('error', 'no code')[:48]})")
        return redirect["code"]

    async def register(self, redirect_uri: str) -> Json:
        """Register a public client (RFC 7591). The issuer may give it a secret all the same."""
        if "registration_endpoint" not in self.metadata:
            raise LoginFailed(
                f"{self.auth.issuer} does not let clients register themselves. The gateway's owner "
                f"must register one with the redirect address {redirect_uri}, and set "
                "`gateway.auth.client_id`"
            )
        is_local = names_this_machine(urlsplit(redirect_uri).hostname)
        wish = {
            "client_name": "hermes-actors",
            "application_type": "native" if is_local else "web",
            "redirect_uris": [redirect_uri],
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code"],
            "response_types": ["code"],
        }
        url = _endpoint(self.metadata, "registration_endpoint")
        client = await _request(self.auth, "POST", url, json=wish)
        if not isinstance(client.get("client_id"), str):
            raise LoginFailed(f"{url} gave no `client_id`")
        return {key: client.get(key) for key in _OF_A_CLIENT}

    async def redeem(self, client: Json, fields: Mapping[str, str]) -> str:
        """Return the access token for an authorization code."""
        form = {"grant_type": "authorization_code", "client_id": client["client_id"], **fields}
        offered = self.metadata.get("token_endpoint_auth_methods_supported") or [_BASIC]
        own, basic = client.get("token_endpoint_auth_method"), None
        methods = [own] if own in (_BASIC, "client_secret_post") else offered
        if (secret := client["client_secret"]) and _BASIC in methods:
            basic = httpx2.BasicAuth(quote(client["client_id"], safe=""), quote(secret, safe=""))
        elif secret:
            form["client_secret"] = secret
        url = _endpoint(self.metadata, "token_endpoint")
        answer = await _request(self.auth, "POST", url, basic, data=form)
        if not isinstance(token := answer.get("access_token"), str):
            raise LoginFailed(f"{url} gave no `access_token`")
        return token

    def _decode(self, token: str, key: Any, *, verify_signature: bool) -> Json:
        checks = (f"verify_{claim}" for claim in ("exp", "nbf", "iat", "aud", "iss", "sub"))
        options: Any = dict.fromkeys(checks, True) | {
            "require": ["exp", "iat", "iss", "aud", "sub"]
        }
        return jwt.decode(
            token,
            key,
            algorithms=_ALGORITHMS,
            options=options | {"verify_signature": verify_signature},
            audience=self.auth.audience,
            issuer=[self.metadata["issuer"]],
            leeway=SKEW_SECONDS,
        )


def _checked(claims: Json) -> Json:
    if "cnf" in claims:
        raise InvalidToken("It is bound to a key, and only bearer tokens are taken")
    if not (0 < len(claims["sub"]) <= _MAX_SUBJECT_CHARACTERS and claims["sub"].isprintable()):
        raise InvalidToken("Its subject is empty, too long or not printable")
    return claims | {it: float(claims[it]) for it in ("iat", "exp")}  # A huge one raises here.


async def _discover(auth: Auth) -> Json:
    """OpenID Connect puts its name after an issuer's path, and RFC 8414 before."""
    parts, failures = urlsplit(issuer := auth.realm), []
    well_known = f"{parts.scheme}://{parts.netloc}/.well-known"
    urls = (
        f"{issuer}/.well-known/openid-configuration",
        f"{well_known}/oauth-authorization-server{parts.path}",
        f"{well_known}/openid-configuration{parts.path}",
    )
    for url in dict.fromkeys(urls):
        try:
            metadata = await _request(auth, "GET", url)
        except LoginFailed as failure:
            failures.append(failure)
            continue
        if str(named := metadata.get("issuer")).rstrip("/") != issuer:
            raise LoginFailed(f"{url} names the issuer {str(named)[:200]!r}. Check `auth.issuer`")
        return metadata
    raise failures[0]


def _endpoint(metadata: Json, key: str) -> str:
    url = str(metadata.get(key))
    with suppress(ValueError):
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and names_this_machine(parts.hostname)
        if (parts.scheme == "https" or is_local) and url.isascii() and url.isprintable():
            return url
    raise LoginFailed(f"The issuer's metadata has no https:// address for `{key}`")


async def _request(
    auth: Auth, method: str, url: str, basic: httpx2.BasicAuth | None = None, **content: Any
) -> Json:
    try:
        request = httpx2.Request(method, url, headers={"accept": "application/json"}, **content)
        request = next(basic.auth_flow(request)) if basic else request
        request.read()
        tls = await trio.to_thread.run_sync(client_context, auth.network)
        with trio.fail_after(_REQUEST_SECONDS):
            async with HttpClient(tls, auth.network) as client:
                response, body = await client.fetch(request, _MAX_BYTES)
        body = whole(body, _MAX_BYTES)
    except (*NETWORK_ERRORS, trio.TooSlowError) as error:
        raise LoginFailed(f"{url} cannot be reached: {explain(error)}") from None
    document: Json = {}
    with suppress(ValueError):
        document = as_object(decode(body))
    if not (response.is_success and document):
        code = f" ({it})" if (it := str(document.get("error", "")))[:48].isidentifier() else ""
        raise LoginFailed(f"{url} answered HTTP {response.status_code}{code[:60]}, and no document")
    return document
