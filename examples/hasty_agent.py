"""An agent that retries a write blindly, for `chaos` to catch. With .venv active, run:

hermes-actors chaos --config examples/plugins.yaml -- python examples/hasty_agent.py
"""

import os
import sys

import trio
from mcp import Client, StdioServerParameters

ORDER = {"order_id": "ORD-1042", "status": "sent"}


async def main(is_careful: bool) -> None:
    link = StdioServerParameters(command="hermes-actors", args=["connect"], env=dict(os.environ))
    async with Client(link) as client:
        for _ in range(3):
            result = await client.call_tool("set_order_status", ORDER)
            failure = (result.meta or {}).get("hermes-actors/error")
            if failure is None or (is_careful and failure["may_have_run"]):
                break


if __name__ == "__main__":
    trio.run(main, "--careful" in sys.argv)
