"""Calls that run in the background, and their results."""

import json
import time
from typing import Any

from attrs import define

from .database import Connection, transaction
from .leases import Leases

WORKING = "working"

_KEPT_SECONDS = 7 * 24 * 3600
_KEPT_TASKS = 10_000
_KEPT_BYTES = 512 * 1024 * 1024


@define(eq=False)
class Task:
    id: str
    gateway: str
    agent: str
    tool: str
    status: str = WORKING
    result: dict[str, Any] | None = None


def save(db: Connection, task: Task) -> None:
    result = json.dumps(task.result)
    with transaction(db):
        db.execute(
            """INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE
            SET status = excluded.status, result = excluded.result, updated_at = excluded.updated_at
            WHERE status = 'working'""",
            (task.id, task.gateway, task.agent, task.tool, task.status, result, time.time()),
        )


def prune(db: Connection) -> None:
    db.execute(
        """DELETE FROM tasks WHERE id IN (
            SELECT id FROM (
                SELECT id, status, updated_at, row_number() OVER newest AS place,
                    sum(length(result)) OVER newest AS kept
                FROM tasks WINDOW newest AS (ORDER BY updated_at DESC)
            ) WHERE updated_at < ? OR (status != 'working' AND (place > ? OR kept > ?))
        )""",
        (time.time() - _KEPT_SECONDS, _KEPT_TASKS, _KEPT_BYTES),
    )


def find(db: Connection, leases: Leases, task_id: str, agent: str) -> Task | None:
    def read() -> Task | None:
        query = (
            "SELECT id, gateway, agent, tool, status, result FROM tasks WHERE id = ? AND agent = ?"
        )
        rows = db.execute(query, (task_id, agent)).fetchall()
        return next((Task(*row[:5], result=json.loads(row[5])) for row in rows), None)  # type: ignore[misc]

    task = read()
    if task is not None and task.status == WORKING and not leases.is_alive(task.gateway):
        task = read()  # Its gateway may have saved the result just before it ended.
        if task is not None and task.status == WORKING:
            task.status = "outcome_unknown"
    return task


def exist(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM tasks LIMIT 1").fetchall())


def want_cancelled(db: Connection, task_id: str, agent: str) -> None:
    db.execute("UPDATE tasks SET cancel_wanted = 1 WHERE id = ? AND agent = ?", (task_id, agent))


def to_cancel(db: Connection, ids: list[str]) -> list[str]:
    rows = db.execute(
        "SELECT id FROM tasks WHERE cancel_wanted AND id IN (SELECT value FROM json_each(?))",
        (json.dumps(ids),),
    )
    return [task_id for (task_id,) in rows]
