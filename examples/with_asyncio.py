"""The gateway in an asyncio program, with a rule of its own. Run it as examples/embed.py."""

import asyncio
from pathlib import Path

from hermes_actors import Denied, Proceed, ToolCall, ToolResult, load_config
from hermes_actors.aio import open_gateway

CONFIG = Path(__file__).with_name("gateway.yaml")


async def keep_passwords_in(call: ToolCall, proceed: Proceed) -> ToolResult:
    if "password" in str(call.arguments).lower():
        raise Denied("no password leaves this program.")
    return await proceed(call)


async def main() -> None:
    async with open_gateway(load_config(CONFIG), middleware=[keep_passwords_in]) as gateway:
        await gateway.wait_started()
        for text in ["one two three", "my password is swordfish"]:
            try:
                result = await gateway.call("text.count", {"text": text})
                print("words:", result.structured["words"])
            except Denied as error:
                print(error)


if __name__ == "__main__":
    asyncio.run(main())
