"""What the store says of agents, people and tokens, which no configuration can undo."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from attrs import field, frozen

from .models import Agent, Role

# The issuer's clock may be so far ahead of ours.
SKEW_SECONDS = 10
MAX_NAME_CHARACTERS = 80


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()


@frozen(kw_only=True)
class Member:
    """A person, an agent that was added with roles, or the stored state of a configured agent."""

    name: str
    # A person's issuer and subject.
    person: tuple[str, str] | None = None
    # A person's groups at the latest sign-in, or an added agent's roles.
    groups: tuple[str, ...] = ()
    is_suspended: bool = False
    # A person's tokens that were issued before this are revoked.
    valid_from: float = 0
    # When one of its own logins last began or ended.
    logins_at: float = field(default=0, eq=False)


@frozen(kw_only=True)
class Token:
    """A token that `agents add` has made, or that a configuration has had."""

    agent: str
    is_issued: bool
    is_revoked: bool
    expires_at: float = math.inf


@frozen(eq=False)
class Roster:
    # `None` until the store has been read. No agent's token works until then.
    revision: str | None = None
    members: Mapping[str, Member] = field(factory=dict)
    # By digest.
    tokens: Mapping[str, Token] = field(factory=dict)

    @cached_property
    def people(self) -> dict[tuple[str, str], Member]:
        return {it.person: it for it in self.members.values() if it.person}

    def changes_rights_of(self, old: "Roster") -> bool:
        """A newcomer changes nothing for those who are in already."""
        return (
            old.revision is None
            or any(self.members.get(name) != it for name, it in old.members.items())
            or any(it.is_suspended and it.name not in old.members for it in self.members.values())
            or any(it.is_revoked and old.tokens.get(key) != it for key, it in self.tokens.items())
        )


def with_roles(member: Member, roles: Iterable[Role]) -> Agent | None:
    """Return an agent with what any of its roles allows, and all of their restrictions."""
    if not (each := [role.rights for role in roles]):
        return None

    def joined(lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for items in lists for item in items))

    allows = [it.allow for it in each if it.allow is not None]
    approvals = [it.can_approve for it in each]
    return Agent(
        name=member.name,
        allow=joined(allows) if len(allows) == len(each) else None,
        deny=joined(it.deny for it in each),
        ask=joined(it.ask for it in each),
        can_approve=True in approvals or joined(it for it in approvals if isinstance(it, tuple)),
        profile=next((it.profile for it in each if it.profile), None),
        discovery="search" if any(it.discovery == "search" for it in each) else "list",
        max_result_tokens=min(filter(None, (it.max_result_tokens for it in each)), default=None),
        scripts=any(it.scripts for it in each),
        max_name_length=min(filter(None, (it.max_name_length for it in each)), default=None),
        rate=tuple(dict.fromkeys(rate for it in each for rate in it.rate)),
        env={name: value for it in reversed(each) for name, value in it.env.items()},
        roles=tuple(it.name for it in each),
        person=member.person,
    )
