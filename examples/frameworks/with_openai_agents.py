"""An OpenAI Agents SDK agent. Run it with a configuration, a model's name and a task."""

import asyncio
import sys

from agents import Agent, Runner

from hermes_actors import load_config
from hermes_actors.aio import open_gateway
from hermes_actors.integrations.openai_agents import GatewayServer


async def run(config, model, task: str, agent: str | None = None) -> str:
    async with open_gateway(load_config(config)) as gateway:
        await gateway.wait_started()
        worker = Agent("worker", model=model, mcp_servers=[GatewayServer(gateway, agent=agent)])
        return (await Runner.run(worker, task)).final_output


if __name__ == "__main__":
    print(asyncio.run(run(*sys.argv[1:])))
