"""Scripts that are killed halfway, in five ways, and are then sent again blindly, three times.

`python -m tests.context.kills --kills 1000` runs it at full size.
"""

import argparse
import itertools
import os
import random
import re
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from hermes_actors.testing import FaultyServer, descendants, is_running, kill, wait_gone
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, write_config
from tests.writes.mail import Mail, code_of

WAYS = ("monty", "worker", "server", "cancel", "gateway")
_SCRIPT = """
import random
async def send(number):
    line = f"{name} {{number}}"
    noise = random.random() / 500  # No two runs make equal calls.
    await call("mail.write", {{"path": {path!r}, "line": line, "seconds": noise}})
for pair in range(0, 8, 2):
    await asyncio.gather(send(pair), send(pair + 1))
while True:
    await call("mail.write", {{"path": "/dev/null", "line": "{name} waits", "seconds": 0.02}})
"""


def sandboxes_of(pid):
    """Each worker, and then its process of Monty's if it has one."""
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if child.cmdline()[-1:] and child.cmdline()[-1].endswith("sandbox.py"):
                found += [child.pid, *descendants(child.pid)]
    return found


class Storm:
    """A script never ends by itself, so every kill is in the middle of one."""

    def __init__(self, folder, seed):
        self.mail, self.kills, self.answers = (
            Mail(folder / "sent", FaultyServer()),
            Counter(),
            Counter(),
        )
        self._dice, self._harm = random.Random(seed), defaultdict(list)
        self._config = write_config(folder, self.mail.servers(), agents={"ann": {"scripts": True}})
        self._names = (f"script{number}" for number in itertools.count())
        # By a script's name: what its client was told of it, each time.
        self._told = defaultdict(list)

    async def run(self, kills):
        """Each gateway sees each way once, and its own death last."""
        cut_off = None
        while cut_off or self.kills.total() < kills:
            async with open_stdio_gateway(self._config, "--agent", "ann") as (gateway, client):
                if cut_off:
                    await self._repeat(client, cut_off)
                cut_off, family = None, set()
                for way in WAYS if self.kills.total() < kills else ():
                    name = next(self._names)
                    family |= await self._kill_one(gateway, client, name, way)
                    if way == "gateway":
                        cut_off = name
                    else:
                        await self._repeat(client, name)
            with trio.move_on_after(20):
                await wait_gone(*family)
            self._harm["left running"] += filter(is_running, family)

    def harm(self):
        runs = self.mail.runs()
        self._harm["ran twice"] = [line for line, count in runs.items() if count > 1]
        for line in runs:
            if not all(f'"{line}"' in told for told in self._told[line.split()[0]]):
                self._harm["ran, and was not named"].append(line)
        for told in itertools.chain(*self._told.values()):
            certain = re.findall(r'"(script\d+ \d)".* ran$', told, re.MULTILINE)
            self._harm["was said to have run, and had not"] += set(certain) - runs.keys()
        return {kind: cases for kind, cases in self._harm.items() if cases}

    def _arguments(self, name):
        return {"code": _SCRIPT.format(name=name, path=str(self.mail.path))}

    async def _kill_one(self, gateway, client, name, way):
        server = int(re.search(r'"pid": ?(\d+)', text_of(await client.call("mail.whoami")))[1])
        request = await client.start(
            "tools/call", progress=True, name="run_script", arguments=self._arguments(name)
        )
        wanted = self._dice.randrange(1, 9)
        with trio.fail_after(60):
            while self._written(name) < wanted:  # noqa: ASYNC110
                await trio.sleep(0.002)
        worker, monty = sandboxes_of(gateway.pid)[-2:]
        family = set(descendants(gateway.pid))
        self.kills[way] += 1
        if way == "cancel":
            await client.cancel(request)
        elif way == "gateway":
            kill(gateway.pid)
        else:
            kill({"monty": monty, "worker": worker, "server": server}[way])
            if way == "server":  # The script goes on if none of its calls was there just then.
                await wait_gone(server)
                kill(monty)
            self._told[name].append(text_of(await client.finish(request)))
        return family

    def _written(self, name):
        return self.mail.path.read_text().count(f"{name} ") if self.mail.path.exists() else 0

    async def _repeat(self, client, name):
        async def once():
            with trio.move_on_after(30) as waiting:
                answer = await client.call("run_script", **self._arguments(name))
                self._told[name].append(text_of(answer))
                self.answers[code_of(answer)] += 1
            self._harm["ran again"] += [name] * waiting.cancelled_caught

        await once()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(once)
            nursery.start_soon(once)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HERMES_ACTORS_HOME": scratch, "HERMES_ACTORS_OSV_URL": "off"}
        trio.run((storm := Storm(Path(scratch), options.seed)).run, options.kills)
        print(f"{storm.mail.runs().total():,} writes.", storm.kills, storm.answers)
        print(harm := storm.harm())
    raise SystemExit(bool(harm))
