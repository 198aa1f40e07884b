"""Many people call through a balancer while replicas are killed and configurations pushed.

Each has a login of their own at `notes`, a header of their own there, and a process of their own
at `desk`. No call may go out with another's. Run: `python -m tests.teams.crowd`.
"""

import argparse
import json
import os
import random
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx2
import trio

from hermes_actors.testing import kill
from tests.oauth.world import start_world
from tests.replicas.cluster import open_balancer, push, wait_ready
from tests.support import peers
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_program
from tests.support.postgres import open_postgres
from tests.support.web import open_http
from tests.teams.people import browse, call, link_in, post, running_provider, sign_in

# A server for each person at each replica must be small. This one tells what it was started with.
DESK = r"""
while read -r line; do
  case $line in *'"id":'*) id=${line##*'"id":'}; id=${id%%[,\}]*} ;; *) continue ;; esac
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"read","inputSchema":{"type":"object"}}]}' ;;
    *'"exit"'*) exit 1 ;;
    *) result='{"content":[{"type":"text","text":"'$DESK'"}]}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done
"""
_AT_ONCE = 16


class Crowd:
    """`tally` has what became of the calls, and the faults."""

    def __init__(self, folder, url, provider, world, people):
        self.tally, self.dice = Counter(), random.Random(0)
        self._folder, self._url, self._provider, self._world = folder, url, provider, world
        self._names = [f"user{number}" for number in range(people)]
        self._ports = [peers.free_port() for _ in range(3)]
        self._base, self._tokens, self._replicas = f"http://127.0.0.1:{self._ports[0]}", {}, {}
        self._left = 0

    async def run(self, calls, faults):
        (self._folder / "desk").write_text(DESK)
        await self._push()
        async with trio.open_nursery() as self._nursery, open_http() as self._http:
            replicas = [await self._nursery.start(self._serve, port) for port in self._ports[1:]]
            async with open_balancer(self._folder, replicas, self._ports[0]):
                for name in self._names:
                    await self._join(name)
                await self._call_under_faults(calls, faults)
            for replica in self._replicas.values():
                replica.process.terminate()
        self.tally["sent as another"] = len((await self._world.control())["impostors"])

    async def _call_under_faults(self, calls, faults):
        self._left = calls
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(self._work)
            for number in range(faults):
                while self._left > calls * (1 - (number + 1) / (faults + 1)):  # noqa: ASYNC110
                    await trio.sleep(0.05)
                await (self._kill if number % 2 else self._push)()

    async def _push(self):
        """Each version restarts every instance, since their entries have changed."""
        self.tally["versions"] += 1
        own = {"X-Desk": "${agent:DESK}", "X-Version": self.tally["versions"]}
        common = {"protocol": "legacy", "idempotent": True}
        servers = {
            "notes": {
                "url": self._world.url,
                "oauth": {"per_agent": True},
                "headers": own,
                **common,
            },
            "desk": {
                "command": "sh",
                "args": [self._folder / "desk", own["X-Version"]],
                "env": {"DESK": "${agent:DESK}"},
                **common,
            },
        }
        await push(
            self._url,
            self._folder,
            servers,
            agents={},
            auth={"issuer": self._provider, "audience": f"{self._base}/mcp"},
            roles={it: {"groups": it, "env": {"DESK": it}} for it in self._names},
        )

    async def _serve(self, port, *, task_status):
        env = os.environ | {"HERMES_ACTORS_HOME": str(self._folder / f"home-{port}")}
        command = "run", "--store", self._url, "--listen", f"127.0.0.1:{port}"
        async with open_program(*command, env=env) as replica:
            self._replicas[port] = replica
            await replica.wait_listening()
            await wait_ready(replica)
            task_status.started(replica)
            await replica.process.wait()

    async def _kill(self):
        self.tally["replicas killed"] += 1
        kill((replica := self.dice.choice(list(self._replicas.values()))).pid)
        await replica.process.wait()
        await self._nursery.start(self._serve, replica.port)

    async def _join(self, name):
        url, login = f"{self._base}/mcp", f"{name}+{name}"
        self._tokens[name] = token = await sign_in(self._http, self._provider, url, login)
        link = link_in(await call(self._http, url, token, "notes.read"))
        page = await browse(link, {self._provider: login, self._world.issuer: name})
        assert page.status_code == 200, page.text

    async def _work(self):
        while self._left > 0:
            self._left -= 1
            name, tool = (
                self.dice.choice(self._names),
                self.dice.choice(["notes.read", "desk.read"]),
            )
            arguments = {"as": name}
            if tool == "desk.read" and self.dice.random() < 0.01:
                arguments, self.tally["servers killed"] = (
                    {"exit": 1},
                    self.tally["servers killed"] + 1,
                )
            outcome = "cut off"
            with suppress(httpx2.TransportError, KeyError, json.JSONDecodeError):
                response = await post(
                    self._http,
                    f"{self._base}/mcp",
                    self._tokens[name],
                    "tools/call",
                    name=tool,
                    arguments=arguments,
                )
                if (result := response.json()["result"]).get("isError"):
                    outcome = failure_of(result)["code"]
                else:
                    outcome = "own answer" if text_of(result) == name else "another's answer"
            self.tally[outcome] += 1


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=20, help="kills and reloads, in turn")
    options = parser.parse_args()
    os.environ |= {"HERMES_ACTORS_STORE_KEY": "0" * 64, "HERMES_ACTORS_OSV_URL": "off"}
    with (
        tempfile.TemporaryDirectory() as folder,
        open_postgres(peers.free_port(), fsync="off") as postgres,
        running_provider() as provider,
    ):
        os.environ["HERMES_ACTORS_HOME"] = folder
        rules = json.dumps({"is_crowded": True, "lifetime": 120})
        process, world = start_world([*peers.oauth_servers(), rules], Path(folder), Path(folder))
        with process:
            crowd = Crowd(Path(folder), postgres.new_database(), provider, world, options.people)
            trio.run(crowd.run, options.calls, options.faults)
    print(*(f"{count:>10,}  {what}" for what, count in sorted(crowd.tally.items())), sep="\n")
    return bool(crowd.tally["sent as another"] or crowd.tally["another's answer"])


if __name__ == "__main__":
    raise SystemExit(main())
