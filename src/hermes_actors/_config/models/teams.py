"""What only a gateway for several people needs: sign-in, and alerts."""

from typing import Literal, get_args

from attrs import field, frozen

from .access import NO_KEY
from .servers import Network

AlertKind = Literal[
    "approval",
    "source_down",
    "source_up",
    "needs_login",
    "tool_changed",
    "outcome_unknown",
    "limit",
    "store_down",
]


@frozen(kw_only=True)
class Auth:
    """The authorization server whose access tokens let people in."""

    issuer: str
    audience: str = ""
    name_claim: str = "email"
    groups_claim: str = "groups"
    # What clients are told to ask the issuer for. Many issuers refuse a request for nothing.
    scopes: tuple[str, ...] = ("openid",)
    # Who we are to the issuer when a person opens a login link. With none, we register.
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    network: Network = field(default=Network(), metadata=NO_KEY)

    @property
    def realm(self) -> str:
        """The issuer as people are known by it. A slash at its end must not make them others."""
        return self.issuer.rstrip("/")


@frozen(kw_only=True)
class Notify:
    """Where alerts go. Exactly one of `url` and `command` is set."""

    url: str | None = field(default=None, repr=False)
    command: tuple[str, ...] = field(default=(), repr=False)
    events: tuple[str, ...] = get_args(AlertKind)
    format: Literal["full", "text"] = "full"
    secret: str | None = field(default=None, repr=False)
    network: Network = field(default=Network(), metadata=NO_KEY)
