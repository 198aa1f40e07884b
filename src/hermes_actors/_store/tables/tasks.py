"""Calls that run in the background, and their results."""

import time
from typing import Any

from attrs import define

from ..._protocol.codec import encode
from ..._protocol.payloads import decode_result
from ..engines.connection import Connection, Row

WORKING = "working"

_KEPT_SECONDS = 7 * 24 * 3600
_KEPT_TASKS = 10_000
_KEPT_BYTES = 512 * 1024 * 1024


@define(eq=False)
class Task:
    """One call in the background, which only the agent that made it can see."""

    id: str
    gateway: str
    agent: str
    tool: str
    status: str = WORKING
    result: dict[str, Any] | None = None


def save(db: Connection, task: Task) -> None:
    result = encode(task.result).decode()
    db.execute(
        """INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, result = excluded.result, size = excluded.size,
        updated_at = excluded.updated_at WHERE tasks.status = 'working'""",
        *(task.id, task.gateway, task.agent, task.tool, task.status),
        *(result, len(result), time.time()),
    )


def prune(db: Connection) -> None:
    db.execute(
        """DELETE FROM tasks WHERE id IN (
            SELECT id FROM (
                SELECT id, status, updated_at, row_number() OVER newest AS place,
                    sum(size) OVER newest AS kept
                FROM tasks WINDOW newest AS (ORDER BY updated_at DESC)
            ) AS aged WHERE updated_at < ? OR (status != 'working' AND (place > ? OR kept > ?))
        )""",
        *(time.time() - _KEPT_SECONDS, _KEPT_TASKS, _KEPT_BYTES),
    )


def find(db: Connection, task_id: str, agent: str) -> Task | None:
    def read() -> Task | None:
        columns = "id, gateway, agent, tool, status, result"
        rows = db.rows(f"SELECT {columns} FROM tasks WHERE id = ? AND agent = ?", task_id, agent)
        return next(map(_task, rows), None)

    task = read()
    if task is not None and task.status == WORKING and db.standing(task.gateway) == "gone":
        task = read()  # Its gateway may have saved the result just before it ended.
        if task is not None and task.status == WORKING:
            task.status = "outcome_unknown"
    return task


def exist(db: Connection) -> bool:
    return bool(db.rows("SELECT 1 FROM tasks LIMIT 1"))


def want_cancelled(db: Connection, task_id: str, agent: str) -> None:
    db.execute("UPDATE tasks SET cancel_wanted = 1 WHERE id = ? AND agent = ?", task_id, agent)


def to_cancel(db: Connection, ids: list[str]) -> list[str]:
    is_own, own = db.among("id", ids)
    rows = db.rows(f"SELECT id FROM tasks WHERE cancel_wanted = 1 AND {is_own}", own)
    return [row["id"] for row in rows]


def _task(row: Row) -> Task:
    fields = {key: value for key, value in row.items() if key != "result"}
    return Task(**fields, result=None if row["result"] == "null" else decode_result(row["result"]))
