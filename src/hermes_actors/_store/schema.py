"""The tables. A database's `user_version` counts the migrations that it has had.

A migration that has been released is never edited. Times are seconds since the epoch.
"""

MIGRATIONS = (
    (
        """CREATE TABLE calls (
            number INTEGER PRIMARY KEY,
            request_id TEXT NOT NULL,
            ended_at REAL NOT NULL,
            size INTEGER NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX calls_by_request ON calls (request_id)",
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY,
            gateway TEXT NOT NULL,
            request_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            agent TEXT NOT NULL,
            tool TEXT NOT NULL,
            details TEXT NOT NULL,
            asked_at REAL NOT NULL,
            expires_at REAL NOT NULL,
            decision TEXT,
            decided_by TEXT,
            answer TEXT
        )""",
        """CREATE TABLE grants (
            id TEXT NOT NULL,
            agent TEXT NOT NULL,
            tool TEXT NOT NULL,
            granted_by TEXT NOT NULL,
            granted_at REAL NOT NULL,
            PRIMARY KEY (agent, tool)
        )""",
        """CREATE TABLE tasks (
            id TEXT PRIMARY KEY,
            gateway TEXT NOT NULL,
            agent TEXT NOT NULL,
            tool TEXT NOT NULL,
            status TEXT NOT NULL,
            result TEXT,
            updated_at REAL NOT NULL,
            cancel_wanted INTEGER NOT NULL DEFAULT 0
        )""",
        """CREATE TABLE pins (
            tool TEXT PRIMARY KEY,
            source TEXT NOT NULL,
            enforced INTEGER NOT NULL,
            hash TEXT NOT NULL,
            accepted TEXT NOT NULL,
            changed_hash TEXT,
            changed TEXT,
            noted_at REAL NOT NULL
        )""",
        "CREATE INDEX pins_by_source ON pins (source)",
        """CREATE TABLE listings (
            source TEXT PRIMARY KEY,
            fingerprint TEXT NOT NULL,
            listing TEXT NOT NULL
        )""",
    ),
)
