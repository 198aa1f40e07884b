"""The tools of the Python plugins and of the attached agent, after the faulty server's."""

from contextlib import asynccontextmanager

import trio

from hermes_actors import HermesTool, ToolContext

# A pattern that looks ahead is checked in the validator's process.
COSTLY = {
    "path": {"type": "string"},
    "line": {"type": "string", "pattern": "^(?=line)"},
    "seconds": {"type": "number"},
}


@asynccontextmanager
async def open_pen():
    yield _append


def _append(path, line):
    with open(path, "a") as ledger:
        ledger.write(f"{line}\n")


@HermesTool()
async def write(ctx: ToolContext, path: str, line: str, seconds: float) -> str:
    ctx.get_resource("pen")(path, line)
    await trio.sleep(seconds)
    return line


@HermesTool(idempotent=True, params_schema=COSTLY)
async def read(path, line, seconds):
    await trio.sleep(seconds)
    return line


@HermesTool(idempotent=True)
def echo(text: str) -> str:
    return text
