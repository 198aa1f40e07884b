"""A pydantic-ai agent. Run it with a configuration, a model's name and a task."""

import asyncio
import sys

from pydantic_ai import Agent

from hermes_actors import load_config
from hermes_actors.aio import open_gateway
from hermes_actors.integrations.pydantic_ai import GatewayToolset


async def run(config, model, task: str, agent: str | None = None) -> str:
    async with open_gateway(load_config(config)) as gateway:
        await gateway.wait_started()
        worker = Agent(model, toolsets=[GatewayToolset(gateway, agent=agent)])
        return (await worker.run(task)).output


if __name__ == "__main__":
    print(asyncio.run(run(*sys.argv[1:])))
