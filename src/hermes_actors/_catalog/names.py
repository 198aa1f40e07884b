"""Decide the name under which each tool or prompt is listed.

Every claim has a natural name, which the style gives it, and a hashed name, which is its alone.
It is listed under the natural one unless that is contested. Natural names that look hashed are
never granted, so the two kinds cannot meet, whatever a server calls its tools.
"""

import hashlib
import re
from collections.abc import Iterable
from enum import IntEnum

from attrs import frozen

from hermes_actors._config.models import Naming

_MAX_LENGTH = 64  # what model APIs accept
_SHORTENED_STEM = 55  # Hermes's rule: this much, "_" and 8 hex digits
_HASH_DIGITS = 20  # too many for a server to search for a collision
_HASHED_STEM = _MAX_LENGTH - 1 - _HASH_DIGITS

_HASHED = re.compile(rf"mcp__\w*-[0-9a-f]{{{_HASH_DIGITS}}}", re.ASCII)
_NOT_WORD = re.compile(r"[^A-Za-z0-9_]")
_NOT_FOR_MODELS = re.compile(r"[^A-Za-z0-9_-]")


class Rank(IntEnum):
    """The higher rank wins a contested name."""

    UTILITY = 0
    SERVER = 1
    API = 2
    LOCAL = 3


@frozen
class Claim:
    """One tool or prompt that wants a listed name."""

    source: str  # the entry's name, with dots already turned into "_"
    name: str  # the original name
    rank: Rank
    keeps_name: bool = False  # listed under its own name in every style


@frozen
class Clash:
    """A name that `claims` wanted. All but the `winner`, if any, are listed under hashed names."""

    name: str
    claims: tuple[Claim, ...]
    winner: Claim | None = None

    def __str__(self) -> str:
        if len(self.claims) == 1:
            problem = "could be taken for another tool's address or hashed name"
        else:
            problem = f"is wanted {len(self.claims)} times"
        outcomes = (
            f"{_describe(claim)} "
            + ("keeps it" if claim == self.winner else f"is listed as {_hashed_name(claim)}")
            for claim in self.claims
        )
        return f"The name {self.name!r} {problem}: {'; '.join(outcomes)}."


def assign_names(
    claims: Iterable[Claim], style: Naming, *, sources: Iterable[str] = ()
) -> tuple[dict[Claim, str], list[Clash]]:
    """Give each claim a distinct name. The order of the claims changes no name and no clash.

    `sources` names configured sources that may have no claims yet, so that their addresses are
    protected before they connect.
    """
    names = {claim: _natural_name(claim, style) for claim in claims}
    contenders: dict[str, list[Claim]] = {}
    for claim, name in names.items():
        contenders.setdefault(name, []).append(claim)
    addresses = _Addresses(
        sources=frozenset(sources).union(claim.source for claim in names),
        known=frozenset(map(_address, names)),
    )

    clashes = []
    for name, rivals in contenders.items():
        winner = _choose_winner(name, rivals, addresses)
        if winner is None or len(rivals) > 1:
            rivals.sort(key=lambda claim: (-claim.rank, claim.source, claim.name, claim.keeps_name))
            clashes.append(Clash(name, tuple(rivals), winner))
            names.update((claim, _hashed_name(claim)) for claim in rivals if claim is not winner)
    return names, sorted(clashes, key=lambda clash: clash.name)


def could_own(source: str, name: str, style: Naming) -> bool:
    """Might this listed name or address belong to `source`, whose tools we have not seen yet?"""
    if style == "bare" or name.startswith(f"{source}."):
        return True
    if name.startswith(_NOT_FOR_MODELS.sub("_", f"{source}__")[:_SHORTENED_STEM]):
        return True  # As an API's operation.
    prefix = _prefixed(source, "")
    if _HASHED.fullmatch(name):
        return name.startswith(prefix[:_HASHED_STEM])
    if len(name) == _MAX_LENGTH:
        prefix = prefix[:_SHORTENED_STEM]
    return name.startswith(prefix)  # In any style, this is its name for model APIs.


@frozen
class _Addresses:
    """A call may give an address in place of a name, so a name must not pose as one."""

    sources: frozenset[str]
    known: frozenset[str]

    def imitated_by(self, claim: Claim, name: str) -> bool:
        source, dot, _ = name.partition(".")
        # Local tools are named by the owner, who may mean to stand in for a server's tool.
        if not dot or claim.rank is Rank.LOCAL or name == _address(claim):
            return False
        return name in self.known if source == claim.source else source in self.sources


def _choose_winner(name: str, rivals: list[Claim], addresses: _Addresses) -> Claim | None:
    if _HASHED.fullmatch(name):
        return None
    entitled = [claim for claim in rivals if not addresses.imitated_by(claim, name)]
    if len(entitled) > 1:
        top = max(claim.rank for claim in entitled)
        entitled = [claim for claim in entitled if claim.rank == top]
    return entitled[0] if len(entitled) == 1 else None


def _natural_name(claim: Claim, style: Naming) -> str:
    if style != "hermes":
        return claim.name if claim.keeps_name or style == "bare" else _address(claim)
    if claim.rank is Rank.API:
        return _shortened(_NOT_FOR_MODELS.sub("_", f"{claim.source}__{claim.name}"))
    if claim.keeps_name:
        return _shortened(_NOT_FOR_MODELS.sub("_", claim.name) or "_")
    return _shortened(_prefixed(claim.source, claim.name))


def _hashed_name(claim: Claim) -> str:
    identity = f"{claim.rank.name} {claim.keeps_name} {len(claim.source)} {_address(claim)}"
    stem = _prefixed(claim.source, claim.name)[:_HASHED_STEM]
    return f"{stem}-{_digest(identity)[:_HASH_DIGITS]}"


def _prefixed(source: str, name: str) -> str:
    return _NOT_WORD.sub("_", f"mcp__{source}__{name}")


def _shortened(name: str) -> str:
    if len(name) <= _MAX_LENGTH:
        return name
    return f"{name[:_SHORTENED_STEM]}_{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _address(claim: Claim) -> str:
    return f"{claim.source}.{claim.name}"


def _describe(claim: Claim) -> str:
    kind = "" if claim.rank is Rank.SERVER else f" ({claim.rank.name.lower()})"
    return f"{_address(claim)!r}{kind}"
