"""Decide the name under which each tool or prompt is listed.

Every claim has a natural name, which the style gives it, and a hashed name, which is its alone.
It is listed under the natural one unless that is contested. Natural names that look hashed are
never granted, so the two kinds cannot meet, whatever a server calls its tools.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import product

from attrs import field, frozen

from .._addresses import source_name
from .._config.models import Naming
from .patterns import covers, covers_loosely, fold

# The one tool of a server that lists nothing until its agent has logged in.
LOG_IN = "log_in"
# The gateway's own tools, which only an agent that has chosen them is shown.
SEARCH, DESCRIBE, CALL = "search_tools", "describe_tool", "call_tool"
READ_RESULT, RUN_SCRIPT = "read_result", "run_script"

_MAX_LENGTH = 64  # what model APIs accept
_SHORTENED_STEM = 55  # Hermes's rule: this much, "_" and 8 hex digits
_HASH_DIGITS = 20  # too many for a server to search for a collision
_HASHED_STEM = _MAX_LENGTH - 1 - _HASH_DIGITS
_FITTED_DIGITS = 12

_FITTED = re.compile(rf"-[0-9a-f]{{{_FITTED_DIGITS}}}\Z")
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


@frozen
class Identity:
    """What a tool is, and so which patterns mean it.

    A clash or another naming style changes the name under which a tool is listed. So a pattern
    that restricts is held against every name that the tool could have, and one that grants only
    against the names that it does have.
    """

    # The name of its source's entry, which may have dots.
    entry: str
    # Its own name. An empty one stands for any tool of that source.
    name: str = ""
    # The name that the style gives it, and the one that it got. They differ after a clash.
    natural: str = ""
    listed: str = ""
    rank: Rank = field(default=Rank.SERVER, converter=Rank)
    # The name that an override gives it in place of its own. That can restrict it, but not grant.
    alias: str = ""

    @property
    def is_login(self) -> bool:
        return self.rank is Rank.UTILITY and self.name == LOG_IN

    @cached_property
    def hashed_name(self) -> str:
        """The name that is its alone, under which it is listed if it loses a clash."""
        return _hashed_name(self._claim)

    def is_restricted_by(self, patterns: Sequence[str]) -> bool:
        return (
            covers_loosely(patterns, *self._spellings)
            or any(fold(pattern) in self._whole_spellings for pattern in patterns)
            or (bool(self.alias) and self._renamed.is_restricted_by(patterns))
        )

    def is_named_by(self, patterns: Sequence[str]) -> bool:
        """For a setting that neither restricts nor grants, such as a timeout."""
        written = self.entry, f"{self.entry}.{self.name}"
        return covers(patterns, *self._addresses, *written, self.natural, self.listed)

    def is_granted_by(self, patterns: Sequence[str]) -> bool:
        # A hashed name counts only if it is spelled out, or the pattern covered the tool before.
        return covers(patterns, *self._addresses) or any(
            each == self.listed or (covers([each], self.listed) and covers([each], self.natural))
            for each in patterns
            if self.listed
        )

    @cached_property
    def _renamed(self) -> "Identity":
        return Identity(self.entry, self.alias, rank=self.rank)

    @cached_property
    def _addresses(self) -> tuple[str, str]:
        return (source := source_name(self.entry)), f"{source}.{self.name}"

    @cached_property
    def _claim(self) -> Claim:
        return Claim(source_name(self.entry), self.name, self.rank, self.rank is Rank.LOCAL)

    @cached_property
    def _spellings(self) -> frozenset[str]:
        sources = {self.entry, source_name(self.entry), _NOT_WORD.sub("_", self.entry)}
        names = {self.name, _NOT_WORD.sub("_", self.name)}
        forms = ["{}.{}", "mcp__{}__{}", *["{}__{}"] * (self.rank is Rank.API or not self.name)]
        joined = (form.format(*parts) for form in forms for parts in product(sources, names))
        usual = self.name and natural_name(self._claim, "hermes")
        return frozenset({*sources, *names, *joined, usual, self.listed} - {""})

    @cached_property
    def _whole_spellings(self) -> frozenset[str]:
        """A glob must not see these: `*add*` would hit a hash, and `*_files` the server `files`."""
        servers = f"mcp__{self.entry}", _prefixed(self.entry, "").removesuffix("__")
        return frozenset(map(fold, (*servers, self.hashed_name)))


def without_source(entry: str, patterns: Iterable[str]) -> list[str]:
    """Add to `patterns` what is left of each that begins with a spelling of this source."""
    sources = {entry, source_name(entry), _NOT_WORD.sub("_", entry)}
    starts = [fold(form.format(it)) for form in ("{}.", "mcp__{}__", "{}__") for it in sources]
    return [
        each[len(start) :]
        for each in patterns
        for start in ("", *starts)
        if fold(each[: len(start)]) == start
    ]


def assign_names(
    claims: Iterable[Claim], style: Naming, *, sources: Iterable[str] = ()
) -> tuple[dict[Claim, str], list[Clash]]:
    """Give each claim a distinct name. The order of the claims changes no name and no clash.

    `sources` names configured sources that may have no claims yet, so that their addresses are
    protected before they connect.
    """
    names = {claim: natural_name(claim, style) for claim in claims}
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


def name_within(listed: str, limit: int | None) -> str:
    """Return the name that an agent with a `max_name_length` is shown for a listed one.

    A name that merely looks shortened is shortened too, so that no tool can pose as another.
    """
    if limit is None or (len(listed) <= limit and not _FITTED.search(listed)):
        return listed
    stem, room = listed.removeprefix("mcp__"), limit - 1 - _FITTED_DIGITS
    if len(stem) > room:  # The end says more than the middle, since it holds the tool's own name.
        stem = stem[: room // 3] + stem[room // 3 - room :]
    return f"{stem}-{_digest(listed)[:_FITTED_DIGITS]}"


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


def natural_name(claim: Claim, style: Naming) -> str:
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
