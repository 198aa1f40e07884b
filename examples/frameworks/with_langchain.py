"""A LangChain agent. Run it with a configuration, a model's name and a task."""

import asyncio
import sys

from langchain.agents import create_agent

from hermes_actors import load_config
from hermes_actors.aio import open_gateway
from hermes_actors.integrations.langchain import gateway_tools


async def run(config, model, task: str, agent: str | None = None) -> str:
    async with open_gateway(load_config(config)) as gateway:
        await gateway.wait_started()
        worker = create_agent(model, gateway_tools(gateway, agent=agent))
        return (await worker.ainvoke({"messages": [("user", task)]}))["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(run(*sys.argv[1:])))
