"""The tables, as a list of migrations for each kind of database.

A migration that has been released is never edited. Times are seconds since the epoch.
"""

# The upper half of the number of each advisory lock of ours.
LOCKS = 0x48455241

_COMMON = (
    """CREATE TABLE calls (
        request_id TEXT PRIMARY KEY,
        ended_at DOUBLE PRECISION NOT NULL,
        size INTEGER NOT NULL,
        gateway TEXT NOT NULL,
        session_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        outcome TEXT NOT NULL,
        record TEXT NOT NULL
    )""",
    "CREATE INDEX calls_by_time ON calls (ended_at, size)",
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        gateway TEXT NOT NULL,
        request_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        details TEXT NOT NULL,
        asked_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        decision TEXT,
        decided_by TEXT,
        answer TEXT
    )""",
    """CREATE TABLE grants (
        id TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        granted_by TEXT NOT NULL,
        granted_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (agent, tool)
    )""",
    """CREATE TABLE tasks (
        id TEXT PRIMARY KEY,
        gateway TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        status TEXT NOT NULL,
        result TEXT,
        size INTEGER NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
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
        noted_at DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX pins_by_source ON pins (source)",
    """CREATE TABLE listings (
        source TEXT PRIMARY KEY,
        fingerprint TEXT NOT NULL,
        listing TEXT NOT NULL
    )""",
)

_SHARED = (
    "CREATE TABLE migrations (version INTEGER PRIMARY KEY, made_at TIMESTAMPTZ DEFAULT now())",
    """CREATE TABLE configs (
        version INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        text TEXT NOT NULL,
        pushed_by TEXT NOT NULL,
        pushed_at DOUBLE PRECISION NOT NULL,
        restores INTEGER
    )""",
    """CREATE TABLE logins (
        key TEXT PRIMARY KEY,
        sealed BYTEA,
        claim TEXT,
        claimed_by TEXT,
        claimed_at TIMESTAMPTZ
    )""",
    """CREATE TABLE links (
        digest TEXT NOT NULL,
        source TEXT NOT NULL,
        noted_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (digest, source)
    )""",
    "CREATE INDEX links_by_time ON links (noted_at)",
    """CREATE TABLE replicas (
        id TEXT PRIMARY KEY,
        lock BIGINT NOT NULL,
        joined_at TIMESTAMPTZ NOT NULL,
        seen_at TIMESTAMPTZ NOT NULL,
        tree TEXT,
        described_at TIMESTAMPTZ,
        key_marks TEXT NOT NULL DEFAULT ''
    )""",
    # `replicas.py` gives the reasons.
    """CREATE VIEW living AS
    WITH standings AS (
        SELECT id, joined_at, seen_at, lock IN (
            SELECT (classid::BIGINT << 32) + objid::BIGINT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND granted
        ) AS is_present FROM replicas
    )
    SELECT id, is_present FROM standings
    WHERE is_present OR now() - INTERVAL '5 seconds' < greatest(seen_at, coalesce(
        (SELECT min(joined_at) FROM standings
            WHERE is_present AND seen_at > now() - INTERVAL '2 seconds'),
        now()
    ))""",
)

# `approvals.py` says what the new columns hold.
_TERMS_OF_GRANTS = (
    "ALTER TABLE approvals ADD COLUMN subject TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE approvals ADD COLUMN digest TEXT",
    "ALTER TABLE approvals ADD COLUMN basis TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE approvals ADD COLUMN origin TEXT NOT NULL DEFAULT ''",
    """CREATE TABLE grants_on_terms (
        id TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        granted_by TEXT NOT NULL,
        granted_at DOUBLE PRECISION NOT NULL,
        basis TEXT NOT NULL,
        origin TEXT NOT NULL,
        project TEXT NOT NULL,
        PRIMARY KEY (agent, tool, origin, project)
    )""",
    "INSERT INTO grants_on_terms SELECT *, '', '', '' FROM grants",
    "DROP TABLE grants",
    "ALTER TABLE grants_on_terms RENAME TO grants",
)

# A server has a list for each folder, so each needs an age by which the oldest are dropped.
_AGES_OF_LISTINGS = (
    "ALTER TABLE listings ADD COLUMN saved_at DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX listings_by_time ON listings (saved_at)",
)
# `tasks.py` says what these hold.
_DETAILS_OF_TASKS = (
    "ALTER TABLE tasks ADD COLUMN client TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE tasks ADD COLUMN created_at DOUBLE PRECISION NOT NULL DEFAULT 0",
    "ALTER TABLE tasks ADD COLUMN detail TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE tasks ADD COLUMN answers TEXT NOT NULL DEFAULT ''",
    "UPDATE tasks SET created_at = updated_at",
)
# A row of version 1 has the time of its end, and a duration in its record. PostgreSQL's JSON
# functions refuse a record with a NUL in it, so there the number is found by a pattern.
_STARTS_OF_CALLS = (
    "ALTER TABLE calls ADD COLUMN started_at DOUBLE PRECISION",
    "DROP INDEX calls_by_time",
)
_STARTS_IN_SQLITE = """UPDATE calls SET started_at = ended_at - coalesce(
    CASE WHEN json_valid(record) THEN json_extract(record, '$.duration_ms') END, 0
) / 1000.0"""
_STARTS_IN_POSTGRES = """UPDATE calls SET started_at = ended_at - coalesce(
    substring(record FROM '"duration_ms": *([0-9]+[.0-9]*)')::FLOAT, 0
) / 1000"""
# `calls.py` says what these hold. The index has all that a search looks at, so it reads no record.
_SEARCHES_OF_CALLS = (
    "ALTER TABLE calls ADD COLUMN client TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE calls ADD COLUMN project TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE calls ADD COLUMN revision BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE calls ADD COLUMN script TEXT",
    "ALTER TABLE calls ADD COLUMN count INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE calls ADD COLUMN tokens BIGINT NOT NULL DEFAULT 0",
    """UPDATE calls SET tool = substr(tool, 1, 200), agent = substr(agent, 1, 100),
    session_id = substr(session_id, 1, 100)
    WHERE length(tool) > 200 OR length(agent) > 100 OR length(session_id) > 100""",
    """CREATE INDEX calls_by_time ON calls (
        ended_at, size, agent, outcome, tool, project, client, gateway, session_id, started_at,
        count, tokens
    )""",
    "CREATE INDEX calls_by_script ON calls (script) WHERE script IS NOT NULL",
    "CREATE INDEX calls_running ON calls (gateway) WHERE outcome = 'running'",
)
# Each table's module says what it holds.
_ACCOUNTS = (
    """CREATE TABLE writes (
        request_id TEXT PRIMARY KEY,
        mark TEXT NOT NULL,
        digest TEXT NOT NULL,
        agent TEXT NOT NULL,
        gateway TEXT NOT NULL,
        started_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        stage TEXT NOT NULL,
        hope_until DOUBLE PRECISION NOT NULL,
        is_told INTEGER NOT NULL,
        is_written INTEGER NOT NULL,
        waiter TEXT NOT NULL,
        waiter_gateway TEXT NOT NULL,
        doubts INTEGER NOT NULL,
        vouched INTEGER NOT NULL,
        size INTEGER NOT NULL,
        answer TEXT
    )""",
    "CREATE INDEX writes_by_mark ON writes (mark)",
    """CREATE TABLE audit (
        id TEXT PRIMARY KEY,
        at DOUBLE PRECISION NOT NULL,
        size INTEGER NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        count INTEGER NOT NULL,
        detail TEXT NOT NULL
    )""",
    "CREATE INDEX audit_by_time ON audit (at, size, kind, agent)",
    "CREATE TABLE runs (gateway TEXT PRIMARY KEY, cut_off INTEGER)",
)
# `agents.py` and `rates.py` say what these hold.
_TEAMS = (
    """CREATE TABLE agents (
        name TEXT PRIMARY KEY,
        issuer TEXT NOT NULL,
        subject TEXT NOT NULL,
        member_of TEXT NOT NULL,
        is_suspended INTEGER NOT NULL,
        valid_from DOUBLE PRECISION NOT NULL,
        logins_at DOUBLE PRECISION NOT NULL,
        signed_in_at DOUBLE PRECISION NOT NULL,
        used_at DOUBLE PRECISION
    )""",
    """CREATE TABLE tokens (
        digest TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        is_issued INTEGER NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION,
        used_at DOUBLE PRECISION,
        revoked_at DOUBLE PRECISION
    )""",
    """CREATE TABLE holdings (
        holder TEXT NOT NULL,
        agent TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (holder, agent)
    )""",
    "CREATE TABLE roster (id INTEGER PRIMARY KEY, revision TEXT NOT NULL)",
    """CREATE TABLE rates (
        key TEXT PRIMARY KEY,
        slots TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL
    )""",
)
# `results.py`, `scripts.py` and `vectors.py` say what these hold.
_CONTEXT = (
    """CREATE TABLE results (
        handle TEXT PRIMARY KEY,
        holder TEXT NOT NULL,
        saved_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        size BIGINT NOT NULL,
        body TEXT NOT NULL
    )""",
    "CREATE INDEX results_by_holder ON results (holder, saved_at, size, expires_at, handle)",
    "CREATE INDEX results_by_expiry ON results (expires_at)",
    """CREATE TABLE scripts (
        request_id TEXT PRIMARY KEY,
        digest TEXT NOT NULL,
        gateway TEXT NOT NULL,
        started_at DOUBLE PRECISION NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        has_ended INTEGER NOT NULL
    )""",
    "CREATE INDEX scripts_by_digest ON scripts (digest)",
    """CREATE TABLE vectors (
        key TEXT PRIMARY KEY,
        saved_at DOUBLE PRECISION NOT NULL,
        vector TEXT NOT NULL
    )""",
    "CREATE INDEX vectors_by_time ON vectors (saved_at)",
)
# `passes.py` says what this holds.
_CONSOLE = (
    """CREATE TABLE passes (
        digest TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        proof TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        has_ended INTEGER NOT NULL
    )""",
)
_ORDERS_TO_REPLICAS = "ALTER TABLE replicas ADD COLUMN restarts TEXT NOT NULL DEFAULT ''"
_SECOND = (
    *(*_TERMS_OF_GRANTS, *_AGES_OF_LISTINGS, *_DETAILS_OF_TASKS),
    *(*_SEARCHES_OF_CALLS, *_ACCOUNTS, *_TEAMS, *_CONTEXT, *_CONSOLE),
)

SQLITE: tuple[tuple[str, ...], ...] = (_COMMON, (*_STARTS_OF_CALLS, _STARTS_IN_SQLITE, *_SECOND))
POSTGRES: tuple[tuple[str, ...], ...] = (
    (*_COMMON, *_SHARED),
    (*_STARTS_OF_CALLS, _STARTS_IN_POSTGRES, *_SECOND, _ORDERS_TO_REPLICAS),
)
