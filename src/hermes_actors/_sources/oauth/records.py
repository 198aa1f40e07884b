"""What is stored of a login, and how a step toward one fails. Times are seconds since the epoch."""

import math
from typing import Any, Literal

import cattrs
from attrs import evolve, field, frozen

from ..._errors import LoginFailed

_REFRESH_AHEAD_SECONDS = 300
# A token must still be good when it arrives.
_TRANSIT_SECONDS = 5


class StepFailed(LoginFailed):
    """A step of OAuth has failed. After a refusal only a new login helps; the rest may pass."""

    def __init__(
        self,
        message: str,
        *,
        is_refusal: bool = False,
        is_outage: bool = False,
        code: str | None = None,
        retry_after: float | None = None,
        remedy: str | None = None,
    ) -> None:
        super().__init__(f"{message}. {remedy}" if remedy else message)
        # It names the key that gets past this failure, if one is known to.
        self.remedy = remedy
        self.is_refusal, self.is_outage = is_refusal, is_outage
        self.code = code
        self.retry_after = retry_after


@frozen(kw_only=True)
class Client:
    """Who we are to an authorization server. A configured secret is never stored."""

    issuer: str
    client_id: str
    kind: Literal["pre_registered", "metadata_document", "dynamic"]
    client_secret: str | None = field(default=None, repr=False)
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None


@frozen(kw_only=True)
class Registration:
    """A client, with the redirect address and the scopes that it was registered for."""

    client: Client
    # Empty for the device flow, which has none.
    redirect_uri: str
    scopes: tuple[str, ...] = ()
    # One that is set aside is kept only for its port. The next login registers again.
    is_set_aside: bool = False
    is_adopted: bool = False


@frozen(kw_only=True)
class Endpoints:
    """The part of an authorization server's metadata that is needed after a login."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()

    def are_of(self, issuer: str | None) -> bool:
        """Whether these are the endpoints of `issuer`. With no issuer, any are."""
        return issuer is None or same_issuer(self.issuer, issuer)


@frozen(kw_only=True)
class Tokens:
    """Tokens, with all that it takes to refresh or revoke them without another discovery."""

    access_token: str = field(repr=False)
    refresh_token: str | None = field(default=None, repr=False)
    issued_at: float
    expires_at: float | None = None
    scopes: tuple[str, ...] = ()
    requested_scopes: tuple[str, ...] = ()
    resource: str | None = None
    client: Client | None = None
    endpoints: Endpoints

    @property
    def usable_until(self) -> float:
        return self._before_expiry(_TRANSIT_SECONDS, share=0.1)

    @property
    def refresh_at(self) -> float:
        """A refresh begins early enough that a short outage of the provider does no harm."""
        return self._before_expiry(_REFRESH_AHEAD_SECONDS, share=0.5)

    def _before_expiry(self, seconds: float, share: float) -> float:
        if self.expires_at is None:
            return math.inf
        return self.expires_at - min(seconds, share * max(0, self.expires_at - self.issued_at))


@frozen(kw_only=True)
class Record:
    """All that is stored for one server."""

    tokens: Tokens | None = None
    # The same through every refresh of one login.
    login_id: str = ""
    # A hash of the entry's `oauth` keys at the login. See `Account`.
    settings: str = ""
    # Why the tokens will never be refreshed again, or why a login since then has given none.
    refusal: str | None = None
    registration: Registration | None = None
    # What the server has asked for call by call. The next login asks for these too.
    wanted_scopes: tuple[str, ...] = ()

    @property
    def secrets(self) -> list[str]:
        held = [self.tokens.access_token, self.tokens.refresh_token] if self.tokens else []
        clients = [holder.client for holder in (self.tokens, self.registration) if holder]
        held += [client.client_secret for client in clients if client]
        return [secret for secret in held if secret]


def set_aside(record: Record) -> Record:
    """Have the next login register again. A configured client is not ours to give up."""
    known = record.registration
    if known is None or known.client.kind != "dynamic":
        return record
    return evolve(record, registration=evolve(known, is_set_aside=True))


def same_issuer(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")


def load_record(content: dict[str, Any]) -> Record:
    """A damaged record reads as no login."""
    try:
        return cattrs.structure(content, Record)
    except cattrs.BaseValidationError:
        return Record()
