"""The same gateway for asyncio. Its tree runs on Trio, in a thread of its own.

async with open_gateway(load_config("gateway.yaml")) as gateway:
    result = await gateway.call("files.read_file", {"path": "todo.md"})
"""

from ._gateway import Gateway, open_gateway

__all__ = ["Gateway", "open_gateway"]
