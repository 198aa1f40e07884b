"""Agents' tokens, people, and suspensions. Of a token, only its SHA-256 is stored.

`agents` has a row for each person, for each agent that was added with roles, and for a configured
one once there is something to note. `tokens` has those that were issued here, and those of
configurations, whose revocation is kept for good. `holdings` has the agents that each listening
gateway last had in its configuration, by which it knows what has been taken out since.

Each change gives `roster` a new revision, which is all that a gateway need poll.
"""

import json
import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..._config.roster import SKEW_SECONDS, Member, Roster, Token, digest_of
from ..._errors import GatewayError
from ..engines.connection import Connection, Row
from . import approvals, audit, configs

TOKEN_PREFIX = "hat_"
MAX_PEOPLE = 10_000

_PUSHED = "the store"
_KEPT_SECONDS = 30 * 86400
_IS_LIVE = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"


class Full(GatewayError):
    """The store has as many people as it may."""


def read(db: Connection, known: str | None = None) -> Roster | None:
    """Return the roster, or `None` if its revision is the `known` one."""
    revision = next((row["revision"] for row in db.rows("SELECT revision FROM roster")), "")
    if revision == known:
        return None
    members = {row["name"]: _member(row) for row in db.rows("SELECT * FROM agents")}
    tokens = {
        row["digest"]: Token(
            agent=row["agent"],
            is_issued=bool(row["is_issued"]),
            is_revoked=row["revoked_at"] is not None,
            expires_at=row["expires_at"] or math.inf,
        )
        for row in db.rows("SELECT * FROM tokens")
    }
    return Roster(revision, members, tokens)


def names(db: Connection) -> set[str]:
    """Return every name that an agent or a person has, or that a token was ever for."""
    tables = (
        "SELECT name FROM agents UNION SELECT agent FROM tokens UNION SELECT agent FROM holdings"
    )
    return {row["name"] for row in db.rows(tables)}


def details(db: Connection) -> tuple[dict[str, float], list[Row]]:
    """Return when each person last came, and every token."""
    people = db.rows("SELECT name, used_at FROM agents WHERE used_at IS NOT NULL")
    tokens = db.rows("SELECT * FROM tokens ORDER BY created_at")
    return {row["name"]: row["used_at"] for row in people}, tokens


def issue(
    db: Connection,
    agent: str,
    *,
    roles: Sequence[str] = (),
    lifetime: float | None = None,
    overlap: float | None = None,
    configured: str | None = None,
) -> str:
    """Return a new token. With an `overlap`, the agent's others end after that.

    `configured` is the one that its configuration gives it.
    """
    token, now = TOKEN_PREFIX + secrets.token_hex(32), time.time()
    told = "was given a token" if overlap is None else "had its token rotated"
    with _changing(db, agent, f"The agent {agent} {told}."):
        if roles:
            _set(db, agent, member_of=json.dumps(roles))
        if overlap is not None:
            _end_grants(db, agent)
            _note_tokens(db, {digest_of(configured): agent} if configured else {}, is_issued=0)
            query = f"UPDATE tokens SET expires_at = ? WHERE agent = ? AND {_IS_LIVE}"
            db.execute(query, now + overlap, agent, now + overlap)
        _note_tokens(db, {digest_of(token): agent}, is_issued=1)
        query = "UPDATE tokens SET expires_at = ? WHERE digest = ?"
        db.execute(query, None if lifetime is None else now + lifetime, digest_of(token))
        db.execute(
            "DELETE FROM tokens WHERE is_issued = 1 AND coalesce(revoked_at, expires_at) < ?",
            now - _KEPT_SECONDS,
        )
    return token


def revoke(db: Connection, agent: str, configured: str | None, only: str = "") -> int:
    """End the agent's tokens whose digests start with `only`, and return how many those were.

    `configured` is the one that its configuration gives it.
    """
    with _changing(db, agent):
        _note_tokens(db, {digest_of(configured): agent} if configured else {}, is_issued=0)
        live = db.rows(f"SELECT * FROM tokens WHERE agent = ? AND {_IS_LIVE}", agent, time.time())
        _revoke(db, digests := [it["digest"] for it in live if it["digest"].startswith(only)])
        _end_grants(db, agent)
        # A token tells its time in whole seconds, and by a clock that may be ahead.
        query = "UPDATE agents SET valid_from = ? WHERE name = ? AND subject != ''"
        is_person = not only and db.execute(
            query, math.floor(time.time()) + 1 + SKEW_SECONDS, agent
        )
        if digests or is_person:
            what = f"The token {only} of {agent} was" if only else f"The tokens of {agent} were"
            audit.note(db, audit.Event("agent", f"{what} revoked.", agent))
    return len(digests)


def suspend(db: Connection, agent: str, is_suspended: bool) -> None:
    with _changing(
        db, agent, f"The agent {agent} was {'suspended' if is_suspended else 'resumed'}."
    ):
        _set(db, agent, is_suspended=int(is_suspended))


def note_login(db: Connection, agent: str) -> None:
    with _changing(db, agent):
        _set(db, agent, logins_at=time.time())


def note_revised(db: Connection) -> None:
    """Give the roster a new revision, after rows have been copied in."""
    with _changing(db, ""):
        pass


def enrol(db: Connection, wanted: Member, issued_at: float, configured: Collection[str]) -> None:
    """Give a person a name for good, or note the groups in a newer token. Raises `Full`."""
    assert wanted.person is not None
    (issuer, subject), groups = wanted.person, json.dumps(wanted.groups)
    with _changing(db, wanted.name):
        if db.rows("SELECT 1 FROM agents WHERE issuer = ? AND subject = ?", issuer, subject):
            db.execute(
                """UPDATE agents SET member_of = ?, signed_in_at = ?
                WHERE issuer = ? AND subject = ? AND signed_in_at <= ?""",
                *(groups, issued_at, issuer, subject, issued_at),
            )
            return
        if len(db.rows("SELECT 1 FROM agents WHERE subject != ''")) >= MAX_PEOPLE:
            raise Full(f"The gateway already knows {MAX_PEOPLE:,} people")
        taken = {it.casefold() for it in (*configured, *names(db))}
        name = wanted.name
        while name.casefold() in taken:
            name = f"{wanted.name}#{secrets.token_hex(3)}"
        _set(db, name, issuer=issuer, subject=subject, member_of=groups, signed_in_at=issued_at)
        told = f"{name} signed in for the first time, as the subject {subject} of {issuer}."
        audit.note(db, audit.Event("agent", told, name))


def hold(
    db: Connection, holder: str, digests: Mapping[str, str], locked_out: Collection[str]
) -> list[str]:
    """Note a gateway's agents, revoke what it had and has no more, and return whose that was.

    An agent with no token has an empty digest. One that is locked out may only lack a variable on
    this machine, so it loses nothing.
    """
    if (before := _held_by(db, holder)) == digests:
        return []
    with _changing(db, ""):
        dead = {it["digest"] for it in db.rows("SELECT * FROM tokens WHERE revoked_at IS NOT NULL")}
        # A rollback to a dead token must not cost the one that replaced it.
        as_before = {*locked_out, *(name for name, digest in digests.items() if digest in dead)}
        now = {**digests, **{name: before[name] for name in as_before & before.keys()}}
        _note_tokens(db, {digest: name for name, digest in now.items() if digest}, is_issued=0)
        _keep_held(db, holder, now)
        dropped = set(before.values()) - set(now.values())
        return _revoke_taken_out(
            db,
            lambda it: (
                it["digest"] in dropped
                or (it["is_issued"] and it["agent"] in before and it["agent"] not in now)
            ),
        )


def hold_version(db: Connection, version: int, agents: Collection[str]) -> list[str]:
    """Like `hold`, for a pushed version.

    It is kept for all replicas together, since none may have run both this version and the last.
    """
    if (before := _held_by(db, _PUSHED)).keys() == set(agents):
        return []
    with _changing(db, ""):
        if version != configs.newest(db):
            return []
        _keep_held(db, _PUSHED, dict.fromkeys(agents, ""))
        return _revoke_taken_out(db, lambda it: it["agent"] in before and it["agent"] not in agents)


def note_uses(db: Connection, tokens: Collection[str], people: Collection[str]) -> None:
    with db.transaction("agents"):
        for table, column, keys in ("tokens", "digest", tokens), ("agents", "name", people):
            is_among, among = db.among(column, keys)
            db.execute(f"UPDATE {table} SET used_at = ? WHERE {is_among}", time.time(), among)


@contextmanager
def _changing(db: Connection, agent: str, told: str = "") -> Iterator[None]:
    with db.transaction("agents"):
        yield
        row = {"id": 1, "revision": secrets.token_hex(8)}
        db.insert("roster", [row], "(id) DO UPDATE SET revision = excluded.revision")
        if told:
            audit.note(db, audit.Event("agent", told, agent))


def _member(row: Row) -> Member:
    return Member(
        name=row["name"],
        person=(row["issuer"], row["subject"]) if row["subject"] else None,
        groups=tuple(json.loads(row["member_of"])),
        is_suspended=bool(row["is_suspended"]),
        valid_from=row["valid_from"],
        logins_at=row["logins_at"],
    )


def _set(db: Connection, name: str, **values: object) -> None:
    blank: Row = {"name": name, "issuer": "", "subject": "", "member_of": "[]", "used_at": None}
    blank |= dict.fromkeys(("is_suspended", "valid_from", "logins_at", "signed_in_at"), 0)
    changes = ", ".join(f"{column} = excluded.{column}" for column in values)
    db.insert("agents", [blank | values], f"(name) DO UPDATE SET {changes}")


def _note_tokens(db: Connection, agents: Mapping[str, str], *, is_issued: int) -> None:
    """A token that comes under another name takes any suspension along."""
    is_among, among = db.among("digest", agents)
    query = "SELECT digest FROM tokens JOIN agents ON name = agent WHERE is_suspended = 1"
    for token in db.rows(f"{query} AND {is_among}", among):
        _set(db, agents[token["digest"]], is_suspended=1)
    common = {"is_issued": is_issued, "created_at": time.time()}
    rows = [{"digest": digest, "agent": agent, **common} for digest, agent in agents.items()]
    db.insert("tokens", rows, "(digest) DO UPDATE SET agent = excluded.agent")


def _revoke(db: Connection, digests: Collection[str]) -> None:
    is_among, among = db.among("digest", digests)
    db.execute(f"UPDATE tokens SET revoked_at = ? WHERE {is_among}", time.time(), among)


def _held_by(db: Connection, holder: str) -> dict[str, str]:
    rows = db.rows("SELECT agent, digest FROM holdings WHERE holder = ?", holder)
    return {row["agent"]: row["digest"] for row in rows}


def _keep_held(db: Connection, holder: str, digests: Mapping[str, str]) -> None:
    db.execute("DELETE FROM holdings WHERE holder = ?", holder)
    db.insert("holdings", [{"holder": holder, "agent": k, "digest": v} for k, v in digests.items()])


def _revoke_taken_out(db: Connection, is_out: Callable[[Row], object]) -> list[str]:
    ended = list(filter(is_out, db.rows(f"SELECT * FROM tokens WHERE {_IS_LIVE}", time.time())))
    _revoke(db, [token["digest"] for token in ended])
    for name in (agents := sorted({token["agent"] for token in ended})):
        told = f"A token of {name} was revoked, since the configuration no longer has it."
        audit.note(db, audit.Event("agent", told, name))
    return agents


def _end_grants(db: Connection, agent: str) -> None:
    for grant in db.rows("SELECT id FROM grants WHERE agent = ?", agent):
        approvals.revoke(db, grant["id"], "the gateway, since its agent's token has changed")
