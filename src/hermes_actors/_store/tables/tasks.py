"""Calls that run in the background, and their results."""

import time
from collections import ChainMap
from functools import cache

from attrs import evolve, field, frozen

from ..._protocol.codec import Json, decode_own, encode
from ..._protocol.payloads import decode_result
from ..engines.connection import Connection, Row
from .pruning import trusted_time

WORKING = "working"

KEPT_SECONDS = 7 * 24 * 3600
_KEPT_TASKS = 10_000
_KEPT_BYTES = 512 * 1024 * 1024
_MAX_ANSWERS_CHARACTERS = 16 * 1024 * 1024
_COLUMNS = "id, gateway, agent, tool, status, client, created_at, updated_at, detail"


@frozen
class Task:
    """One call in the background, which only the agent that made it can see."""

    id: str
    gateway: str
    agent: str
    tool: str
    status: str = WORKING
    result: Json | None = None
    # The client that made it, which alone finds it in a list.
    client: str = ""
    created_at: float = field(factory=time.time)
    updated_at: float = field(factory=time.time)
    # These three are stored together, as its `detail`.
    message: str | None = None
    # What it waits for its client to answer, by key. Each has a `method` and `params`.
    questions: Json = field(factory=dict)
    # The JSON-RPC error that it ended in, if any.
    error: Json | None = None


def save(db: Connection, task: Task) -> None:
    result = encode(task.result).decode()
    detail = encode({"message": task.message, "questions": task.questions, "error": task.error})
    db.execute(
        f"""INSERT INTO tasks ({_COLUMNS}, result, size) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET status = excluded.status, result = excluded.result,
        size = excluded.size, updated_at = excluded.updated_at, detail = excluded.detail,
        answers = CASE excluded.status WHEN 'working' THEN tasks.answers ELSE '' END
        WHERE tasks.status = 'working'""",
        *(task.id, task.gateway, task.agent, task.tool, task.status, task.client),
        *(task.created_at, task.updated_at, detail.decode(), result, len(result)),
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
        *(trusted_time(db) - KEPT_SECONDS, _KEPT_TASKS, _KEPT_BYTES),
    )


def find(db: Connection, task_id: str, agent: str) -> Task | None:
    def read() -> Task | None:
        query = f"SELECT {_COLUMNS}, result FROM tasks WHERE id = ? AND agent = ?"
        rows = db.rows(query, task_id, agent)
        return next(map(_task, rows), None)

    task = read()
    if task is not None and task.status == WORKING and db.standing(task.gateway) == "gone":
        task = read()  # Its gateway may have saved the result just before it ended.
        return task and _cut_off(task)
    return task


def made_by(db: Connection, agent: str, client: str) -> list[Task]:
    """Return one client's tasks, without their results."""
    rows = db.rows(f"SELECT {_COLUMNS} FROM tasks WHERE agent = ? AND client = ?", agent, client)
    standing = cache(db.standing)
    return [_cut_off(it) if standing(it.gateway) == "gone" else it for it in map(_task, rows)]


def exist(db: Connection) -> bool:
    return bool(db.rows("SELECT 1 FROM tasks LIMIT 1"))


def want_cancelled(db: Connection, task_id: str, agent: str) -> None:
    db.execute("UPDATE tasks SET cancel_wanted = 1 WHERE id = ? AND agent = ?", task_id, agent)


def add_answers(db: Connection, task_id: str, agent: str, answers: Json) -> bool:
    """Leave a client's answers for the gateway that runs the task, as one more line.

    Return false if they have no room.
    """
    line = encode(answers).decode() + "\n"
    is_working = "id = ? AND agent = ? AND status = 'working'"
    is_added = db.execute(
        f"UPDATE tasks SET answers = answers || ? WHERE {is_working} AND length(answers) <= ?",
        *(line, task_id, agent, _MAX_ANSWERS_CHARACTERS - len(line)),
    )
    return bool(is_added) or not db.rows(f"SELECT 1 FROM tasks WHERE {is_working}", task_id, agent)


def orders(db: Connection, ids: list[str]) -> list[tuple[str, bool, Json]]:
    """What other gateways have left for these tasks: whether to cancel each, and its answers."""
    is_own, own = db.among("id", ids)
    rows = db.rows(
        "SELECT id, cancel_wanted, answers FROM tasks "
        f"WHERE (cancel_wanted = 1 OR answers != '') AND {is_own}",
        own,
    )
    return [(row["id"], bool(row["cancel_wanted"]), _merged(row["answers"])) for row in rows]


def _merged(lines: str) -> Json:
    return dict(ChainMap(*map(decode_own, lines.split("\n")[:-1])))


def _cut_off(task: Task) -> Task:
    if task.status != WORKING:
        return task
    return evolve(task, status="outcome_unknown", message=None, questions={})


def _task(row: Row) -> Task:
    fields = {key: value for key, value in row.items() if key not in ("result", "detail")}
    result = None if row.get("result", "null") == "null" else decode_result(row["result"])
    return Task(**fields, **decode_own(row["detail"]), result=result)
