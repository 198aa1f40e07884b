"""The key that gets past each known refusal of a login. Each is a sentence with no full stop."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..._config.models import OAuth

USE_A_BROWSER = "Remove `oauth.flow`, to log in with a browser"
NO_REFRESH_TOKEN = (
    "It came with no refresh token. Some providers give one only for `offline_access` in "
    "`oauth.scope`, and Google only for `access_type: offline` in `oauth.authorization_params`"
)

_NO_RESOURCE = "Set `oauth.resource: false`"
_NO_PROMPT = "Set `oauth.authorization_params: {prompt: null}`"
_OFFLINE = "Set `oauth.authorization_params: {access_type: offline, prompt: consent}`"
_ASSUME_PKCE = "If it does support PKCE, set `oauth.assume_pkce_support: true`"

# By the SDK's name for a failure.
_BY_REASON = {
    "insecure_server_url": "Use https://, or set `oauth.allow_insecure_http: true`",
    "issuer_not_listed": "Check `oauth.issuer`",
    "iss_mismatch": "Check `oauth.issuer`",
    "resource_mismatch": "Check the `url`, or name the resource in `oauth.resource`",
    "pkce_not_advertised": _ASSUME_PKCE,
    "no_authorization_endpoint": "Set `oauth.flow` to `device` or `client_credentials`",
}
# By the provider's error code and description. The numbers are Entra's.
_BY_ANSWER = (
    (r"^invalid_target|AADSTS(901002|9010010)\b|^invalid_request.*\bresource\b", _NO_RESOURCE),
    (r"^consent_required|AADSTS9009[45]\b|^(invalid_request|unsupported).*\bprompt\b", _NO_PROMPT),
    (r"^invalid_scope", "Name the scopes that it takes in `oauth.scope`"),
    (r"redirect.ur[il]", "Set `oauth.redirect_uri` to the address that the client has there"),
    (r"^unauthorized_client", "Check `oauth.client_id`, and that it may use this `oauth.flow`"),
)
_ENTRA = re.compile(r"https://(login\.microsoftonline\.(com|us)|[\w-]+\.ciamlogin\.com)/")
_GOOGLE = re.compile(r"https://accounts\.google\.com/")


def after(oauth: OAuth, reason: str, code: str | None, description: str | None) -> str | None:
    """Return the remedy for a step that has failed."""
    answer = f"{code} {' '.join((description or '')[:1000].split())}"
    known = (remedy for pattern, remedy in _BY_ANSWER if re.search(pattern, answer, re.I))
    remedy = _BY_REASON.get(reason) or next(known, None)
    if remedy == _NO_RESOURCE and oauth.resource is False:
        return "Remove `oauth.resource: false`, or name the resource there"
    return remedy


def register(oauth: OAuth, redirect_uri: str | None = None) -> str:
    """Return the remedy for a provider that does not let clients register themselves."""
    if oauth.flow == "device":
        return "Register a client with the provider, and set `oauth.client_id`"
    address = f", with the redirect address {redirect_uri}" if redirect_uri else ""
    keys = "`oauth.client_id` and `oauth.redirect_uri`"
    return f"Register a client with the provider{address}, and set {keys}"


def foreseen(oauth: OAuth, metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the remedies for what an authorization server's metadata shows that it will refuse."""
    takes_document = oauth.client_metadata_url and metadata["client_id_metadata_document_supported"]
    if not (oauth.client_id or takes_document or metadata["registration_endpoint"]):
        yield register(oauth)
    is_in_browser, page = oauth.flow == "browser", metadata["authorization_endpoint"] or ""
    if not is_in_browser and not metadata.get("device_authorization_endpoint"):
        yield f"The provider has no device login. {USE_A_BROWSER}"
    has_pkce = metadata["code_challenge_methods_supported"] or oauth.assume_pkce_support
    if is_in_browser and not has_pkce:
        yield f"The provider does not advertise PKCE. {_ASSUME_PKCE}"
    # These two providers show their refusals only in the browser, or an hour later.
    if _ENTRA.match(page) and oauth.resource is None:
        yield f"Entra refuses a resource that is not the application's own URI. {_NO_RESOURCE}"
    if _ENTRA.match(page) and is_in_browser and "prompt" not in oauth.authorization_params:
        yield f"Entra refuses `prompt=consent` where only an admin may consent. {_NO_PROMPT}"
    if _GOOGLE.match(page) and is_in_browser and "access_type" not in oauth.authorization_params:
        yield f"Google's logins end after an hour unless they are offline ones. {_OFFLINE}"
