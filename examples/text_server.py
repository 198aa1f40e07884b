"""A small MCP server for the chores with text that models get wrong by eye."""

import difflib
import hashlib

from mcp.server import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("text")
READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True)


@server.tool(annotations=READ_ONLY)
def count(text: str) -> dict[str, int]:
    """Count the lines, words and characters of a text."""
    return {"lines": len(text.splitlines()), "words": len(text.split()), "characters": len(text)}


@server.tool(annotations=READ_ONLY)
def diff(before: str, after: str) -> str:
    """Show how two texts differ, as a unified diff."""
    old, new = before.splitlines(), after.splitlines()
    return "\n".join(difflib.unified_diff(old, new, "before", "after", lineterm=""))


@server.tool(annotations=READ_ONLY)
def sha256(text: str) -> str:
    """Give the SHA-256 digest of a text in UTF-8."""
    return hashlib.sha256(text.encode()).hexdigest()


if __name__ == "__main__":
    server.run()
