"""A FastMCP server with state: a value in its session, and a transaction in its process."""

import sqlite3
import sys

from fastmcp import Context, FastMCP

server = FastMCP("stateful")
database = sqlite3.connect(sys.argv[1], isolation_level=None)


@server.tool
async def remember(text: str, ctx: Context) -> None:
    await ctx.set_state("text", text)


@server.tool
async def recall(ctx: Context) -> str:
    return await ctx.get_state("text") or "nothing"


@server.tool
async def execute(sql: str) -> str:
    return " ".join(value for (value,) in database.execute(sql))


server.run(show_banner=False)
