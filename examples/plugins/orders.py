"""A Python plugin: two tools, and the database that they share."""

import sqlite3
from contextlib import closing, contextmanager
from typing import Literal

from hermes_actors import HermesTool, ToolContext


@contextmanager
def open_db():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT)")
        db.execute("INSERT INTO orders VALUES ('ORD-1042', 'packed')")
        yield db


@HermesTool(
    name="order_status_query",
    description="Look up an order",
    params_schema={"order_id": {"type": "string", "description": "Like ORD-1042"}},
    idempotent=True,
)
def query_order(ctx: ToolContext, order_id: str) -> dict:
    query = "SELECT status FROM orders WHERE id = ?"
    if row := ctx.get_resource("db").execute(query, [order_id]).fetchone():
        return {"order_id": order_id, "status": row[0]}
    raise LookupError(f"there is no order {order_id}")


@HermesTool
def set_order_status(ctx: ToolContext, order_id: str, status: Literal["packed", "sent"]) -> str:
    """Record a new order, or move one on."""
    with ctx.get_resource("db") as db:
        db.execute("INSERT OR REPLACE INTO orders VALUES (?, ?)", [order_id, status])
    return f"{order_id} is {status}"
