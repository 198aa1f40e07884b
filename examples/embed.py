"""The gateway inside a Trio program. Activate .venv, and run `python examples/embed.py`."""

from pathlib import Path

import trio

from hermes_actors import UnknownTool, load_config, open_gateway

CONFIG = Path(__file__).with_name("gateway.yaml")


async def main() -> None:
    async with open_gateway(load_config(CONFIG)) as gateway:
        await gateway.wait_started()

        # These definitions can go to a model's API as they are.
        for tool in gateway.tools("anthropic"):
            print(f"{tool['name']}: {tool['description']}")

        result = await gateway.call("text.count", {"text": "one two three"})
        print("words:", result.structured["words"])

        try:
            await gateway.call("text.sha256", {"text": "secret"}, agent="counter")
        except UnknownTool as error:
            print("as the agent 'counter':", error)


if __name__ == "__main__":
    trio.run(main)
