"""Finding an authorization server whose metadata gives an issuer other than its address.

RFC 8414 forbids that, but Atlassian does it, and so does Entra for `common` and `organizations`.
The rule keeps one server from passing for another, so only the owner can lift it, with
`oauth.issuer`. That may be the address, or the name that is published there. Either way it is what
logins and clients are filed under.
"""

import dataclasses
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from mcp.client import oauth as sdk

from .records import same_issuer

# The SDK tells the two names only in its message.
_MISMATCH = re.compile(r"The metadata for '([^']+)' has a different issuer, '([^']+)'")
_PUBLISHED = "hermes_actors_published_issuer"


class Misnaming(NamedTuple):
    """Where an authorization server is, and the other issuer that its metadata names."""

    address: str
    published: str


def misnaming(error: sdk.OAuthError) -> Misnaming | None:
    match = _MISMATCH.match(str(error)) if error.reason == "issuer_mismatch" else None
    return Misnaming(*match.groups()) if match else None


async def find_issuer(context: sdk.StepContext, *, has_secret: bool) -> sdk.Discovery:
    """Discover the authorization server, as `oauth.issuer` allows. Raises `OAuthError`."""
    if (issuer := context.settings.issuer) is None:
        return await sdk.OAuthSteps().discover(context)
    listed = await _listed_as(context, issuer)
    # A tenant's document has endpoints that the one at its host's root lacks.
    if listed and same_origin(listed.address, issuer):
        return await _discover_misnamed(context, listed, issuer)
    try:
        return await sdk.OAuthSteps().discover(context)
    except sdk.OAuthError as error:
        # Anyone can claim a name, so another host's claim is the last resort, and gets no secret.
        if names := misnaming(error) or (None if has_secret else listed):
            return await _discover_misnamed(context, names, issuer)
        raise


def is_published_name(metadata: sdk.AuthorizationServerMetadata, name: str) -> bool:
    """Whether a redirect's `iss` is the name that a misnamed issuer publishes.

    Entra's has the placeholder `{tenantid}`, which stands for any tenant.
    """
    published = (metadata.model_extra or {}).get(_PUBLISHED)
    if not isinstance(published, _Vouched):  # A document could have a field of this name.
        return False
    return re.fullmatch(r"[\w-]+".join(map(re.escape, published.parts)), name) is not None


def same_origin(one: str, other: str) -> bool:
    try:
        return urlsplit(one)[:2] == urlsplit(other)[:2]
    except ValueError:
        return False


class _Vouched(NamedTuple):
    """A published name that the owner has accepted, split at its `{tenantid}`."""

    parts: list[str]


async def _listed_as(context: sdk.StepContext, issuer: str) -> Misnaming | None:
    """Return where the server sends its clients, if `issuer` is the name published there."""
    try:
        await sdk.OAuthSteps().discover(_with_settings(context, None, is_lenient=False))
    except sdk.OAuthError as error:
        if (names := misnaming(error)) and same_issuer(names.published, issuer):
            return names
    return None


async def _discover_misnamed(
    context: sdk.StepContext, names: Misnaming, issuer: str
) -> sdk.Discovery:
    found = await sdk.OAuthSteps().discover(_with_settings(context, names.address, is_lenient=True))
    update = {"issuer": issuer, _PUBLISHED: _Vouched(names.published.split("{tenantid}", 1))}
    metadata = found.authorization_server.model_copy(update=update)
    return found.model_copy(update={"authorization_server": metadata})


def _with_settings(
    context: sdk.StepContext, issuer: str | None, *, is_lenient: bool
) -> sdk.StepContext:
    settings = dataclasses.replace(
        context.settings, issuer=issuer, skip_issuer_metadata_validation=is_lenient
    )
    return dataclasses.replace(context, settings=settings)
