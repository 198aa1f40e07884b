"""A test of a client against a real server that dies. Run `pytest examples/test_with_faults.py`."""

import asyncio
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from hermes_actors.testing import Fault

SERVER = [sys.executable, Path(__file__).with_name("text_server.py")]


def test_the_client_is_told_when_its_server_dies(fault_injector):
    injector = fault_injector(Fault("kill_after", tool="count", count=2))
    program, *args = injector.command(SERVER)

    async def count_twice():
        async with Client(StdioServerParameters(command=program, args=args)) as client:
            await client.call_tool("count", {"text": "one"})
            with pytest.raises(MCPError):
                await client.call_tool("count", {"text": "one two"})

    asyncio.run(count_twice())
    assert len(injector.received(tool="count")) == 2
