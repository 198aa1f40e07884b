"""Three agents that share data through each other's tools. Run it with no arguments.

The collector offers readings. The analyst offers a summary, which it makes by calling the
collector's tool. The reporter mails that summary, which the analyst is not allowed to do.
"""

import json
import os
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from hermes_actors import UnknownTool, load_config, open_gateway, provide_tools

MAIL_PLUGIN = Path(__file__).absolute().parent / "plugins" / "mail.py"
RIGHTS = {
    "collector": {"can_provide": True, "allow": []},
    "analyst": {"can_provide": True, "allow": ["collector.*"]},
    "reporter": {"allow": ["analyst.*", "send_mail"]},
}
TOKENS = {agent: secrets.token_hex(16) for agent in RIGHTS}


def client(url, agent):
    """Any MCP client would do. This one is a small gateway with the big one as its server."""
    hub = {"url": url, "headers": {"Authorization": f"Bearer {TOKENS[agent]}"}}
    return open_gateway(load_config({"mcp_servers": {"hub": hub}, "gateway": {"naming": "bare"}}))


async def collector(url, task_status):
    def readings() -> dict:
        """Today's temperatures."""
        return {"celsius": [18.5, 21.0, 24.5, 20.0]}

    async with provide_tools(url, token=TOKENS["collector"], tools=[readings]):
        task_status.started()
        await trio.sleep_forever()


async def analyst(url, task_status):
    async def summary() -> dict:
        """The mean and the peak of today's temperatures."""
        values = (await hub.call("collector.readings")).structured["celsius"]
        return {"mean": statistics.mean(values), "peak": max(values)}

    async with (
        client(url, "analyst") as hub,
        provide_tools(url, token=TOKENS["analyst"], tools=[summary]),
    ):
        try:
            await hub.call("send_mail", {"to": "all@example.com", "text": "My own view"})
        except UnknownTool as refusal:
            print("The analyst is refused:", refusal)
        task_status.started()
        await trio.sleep_forever()


async def reporter(url):
    async with client(url, "reporter") as hub:
        figures = (await hub.call("analyst.summary")).structured
        text = "Mean {mean} °C, peak {peak} °C".format(**figures)
        mailed = await hub.call("send_mail", {"to": "team@example.com", "text": text})
        print("The reporter:", mailed.text)


@asynccontextmanager
async def open_hub(folder):
    """Run `hermes-actors run`, and yield its address."""
    mail = {"name": "mail", "type": "local", "entry": str(MAIL_PLUGIN)}
    agents = {agent: {"token": TOKENS[agent], **rights} for agent, rights in RIGHTS.items()}
    settings = {"port": 0, "naming": "dotted", "tools": [mail], "agents": agents}
    (config := Path(folder, "hub.json")).write_text(json.dumps({"gateway": settings}))
    command = [sys.executable, "-m", "hermes_actors", "run", "--config", config]
    async with trio.open_nursery() as nursery:
        hub = await nursery.start(partial(trio.run_process, command, stdout=subprocess.PIPE))
        said = b""
        while b"/ws" not in said:
            said += await hub.stdout.receive_some()
        yield said.split()[2].decode()
        hub.send_signal(signal.SIGTERM)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HERMES_ACTORS_HOME"] = folder
        async with open_hub(folder) as url, trio.open_nursery() as agents:
            await agents.start(collector, url)
            await agents.start(analyst, url)
            await reporter(url)
            agents.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
