"""What an embedding model has made of each tool, in base64, by a hash of the model and the text."""

import time
from collections.abc import Collection, Mapping

from ..engines.connection import Connection
from .pruning import keep_newest

_MAX_VECTORS = 50_000


def load(db: Connection, keys: Collection[str]) -> dict[str, str]:
    is_among, among = db.among("key", keys)
    rows = db.rows(f"SELECT key, vector FROM vectors WHERE {is_among}", among)
    return {row["key"]: row["vector"] for row in rows}


def save(db: Connection, vectors: Mapping[str, str]) -> None:
    now = time.time()
    with db.transaction("vectors"):
        db.insert("vectors", [{"key": k, "saved_at": now, "vector": v} for k, v in vectors.items()])
        keep_newest(db, "vectors", "saved_at", _MAX_VECTORS)
