"""The console's one-time tickets and tabs' tokens for the `public_url`. Only hashes are kept.

A pass that has been used or ended keeps its row until it expires. So a gateway can tell it from one
that the store has lost, or was never given.
"""

import json
import time

from attrs import asdict, frozen

from ..._config.live import Proof
from ..engines.connection import Connection

MAX_PASSES = 100


@frozen
class Pass:
    agent: str
    # What an approver has signed in with. Its rights end when that does.
    proof: Proof
    expires_at: float
    has_ended: bool = False


def add(db: Connection, digest: str, new: Pass) -> None:
    """An agent that has too many loses those that would expire first."""
    proof = json.dumps(asdict(new.proof), default=sorted)
    with db.transaction("passes"):
        db.execute("DELETE FROM passes WHERE expires_at < ?", time.time())
        db.execute(
            """DELETE FROM passes WHERE agent = ? AND digest NOT IN (
                SELECT digest FROM passes WHERE agent = ?
                ORDER BY expires_at DESC, digest LIMIT ?
            )""",
            *(new.agent, new.agent, MAX_PASSES - 1),
        )
        db.insert("passes", [asdict(new) | {"digest": digest, "proof": proof, "has_ended": 0}])


def find(db: Connection, digest: str) -> Pass | None:
    for row in db.rows("SELECT * FROM passes WHERE digest = ?", digest):
        shown = json.loads(row["proof"])
        groups = None if shown["groups"] is None else frozenset(shown["groups"])
        proof = Proof(**shown | {"groups": groups})
        return Pass(row["agent"], proof, row["expires_at"], bool(row["has_ended"]))
    return None


def end(db: Connection, digest: str) -> Pass | None:
    """Return it as it was before."""
    if find(db, digest) is None:  # So a stranger's guess takes no lock.
        return None
    with db.transaction("passes"):
        found = find(db, digest)
        db.execute("UPDATE passes SET has_ended = 1 WHERE digest = ?", digest)
    return found
