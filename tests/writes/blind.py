"""Callers that break their connections and send the call again, while replicas are killed.

`python -m tests.writes.blind --repeats 10000` runs it on a PostgreSQL server of its own.
"""

import argparse
import itertools
import json
import os
import random
import select
import socket
import struct
import tempfile
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import h11
import trio

from hermes_actors.testing import FaultyServer, kill
from tests.replicas.cluster import push, wait_ready
from tests.support.client import MODERN, PREFIX, text_of
from tests.support.gateway import open_program
from tests.support.peers import free_port
from tests.support.postgres import open_postgres, sql
from tests.support.web import JSON
from tests.writes.mail import REPLAY, Mail, code_of

_CALLERS = 48
_RESET = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
_ENVELOPE = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}
_HEADERS = JSON | {
    "host": "localhost",
    "mcp-protocol-version": MODERN,
    "mcp-method": "tools/call",
}


class Storm:
    """Each wish is one line, which its caller sends until an answer comes."""

    def __init__(self, url, folder, seed):
        self.mail, self.tally = Mail(folder / "sent", FaultyServer()), Counter()
        # By line: the answer that ended its wish.
        self.answers = {}
        self._url, self._folder, self._dice = url, folder, random.Random(seed)
        self._replicas, self._numbers = {}, itertools.count()
        # By replica: when each line's caller closed on an answer from it without reading.
        self._unread = defaultdict(list)
        # No gateway can know of an unread answer if it is killed before it has stored the reset.
        self.unknowable = set()
        self._changes = trio.lowlevel.ParkingLot()

    async def run(self, repeats, kills):
        servers = self.mail.servers(connection="shared")
        await push(self._url, self._folder, servers)
        killed = []
        async with trio.open_nursery() as nursery:
            for place in range(2):
                nursery.start_soon(self._keep_replica, place)
            await self._until(lambda: len(self._replicas) == 2)
            async with trio.open_nursery() as callers:
                for _ in range(_CALLERS):
                    callers.start_soon(self._call, repeats, kills)
                for done in range(1, kills + 1):
                    due = repeats * done / (kills + 1)
                    await self._until(
                        lambda due=due: self.tally["repeats"] >= due and len(self._replicas) == 2
                    )
                    kill((victim := self._replicas.pop(done % 2)).pid)
                    killed.append((victim.port, trio.current_time()))
                    self.tally["kills"] += 1
            nursery.cancel_scope.cancel()
        for port, died_at in killed:
            self.unknowable |= {line for line, at in self._unread[port] if at > died_at - 1}

    def harm(self):
        """Return the lines that ran twice, were said to have run and did not, or have no record."""
        runs = self.mail.runs()
        query = "SELECT record FROM calls"
        records = (json.loads(row[0]) for row in sql(self._url, query))
        recorded = {json.loads(it["arguments"])["line"] for it in records if it["may_have_run"]}
        has_result = (line for line, it in self.answers.items() if text_of(it).endswith(line))
        return {
            "ran twice": [line for line, count in runs.items() if count > 1],
            "has a result but never ran": [line for line in has_result if line not in runs],
            "has no record": sorted(runs.keys() - recorded),
        }

    async def _until(self, is_so):
        while not is_so():
            await self._changes.park()

    async def _keep_replica(self, place):
        env = os.environ | {"HERMES_ACTORS_HOME": str(self._folder / f"home-{place}")}
        command = "run", "--store", self._url, "--listen", "127.0.0.1:0"
        while True:
            async with open_program(*command, env=env) as replica:
                await replica.wait_listening()
                await wait_ready(replica)
                self._replicas[place] = replica
                self._changes.unpark_all()
                await replica.process.wait()

    async def _call(self, repeats, kills):
        dice = self._dice
        # On a busy machine most callers hang up too soon, so each kind of answer is waited for.
        least = Counter(repeats=repeats, kills=kills, ok=1, repeated=1, replayed=1)
        while not self.tally >= least:
            line = f"mail {next(self._numbers)}"
            params = self.mail.params(line, dice.choice([0, 0.02]), dice.choice([None, None, line]))
            params["arguments"]["block"] = dice.random() < 0.9  # Most servers answer all the same.
            breaks = dice.choice([1, 2, 3, 4])
            while (result := await self._post(params, hangs_up=breaks > 0)) is None:
                breaks -= 1
                self.tally["repeats"] += 1
                self._changes.unpark_all()
            self.answers[line] = result
            self.tally["replayed" if REPLAY in result.get("_meta", {}) else code_of(result)] += 1

    async def _post(self, params, *, hangs_up):
        """Return the result, if one came. A caller that hangs up does so without having read."""
        port = self._dice.choice(list(self._replicas.values())).port
        with suppress(OSError, trio.BrokenResourceError, h11.RemoteProtocolError):
            async with open_call(port, params) as (http, stream):
                if not hangs_up:
                    return (await read_response(http, stream))["result"]
                await dally(stream, self._dice)
                if select.select([stream.socket], [], [], 0)[0]:
                    self._unread[port].append((params["arguments"]["line"], trio.current_time()))
        return None


@asynccontextmanager
async def open_call(port, params, headers=(), connect=trio.open_tcp_stream):
    """Send a call on a connection of its own. Unlike an HTTP client, this reads nothing unasked."""
    params = params | {"_meta": params.get("_meta", {}) | _ENVELOPE}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    body, http = json.dumps(call).encode(), h11.Connection(h11.CLIENT)
    own = {"mcp-name": params["name"], "content-length": str(len(body)), **dict(headers)}
    head = http.send(h11.Request(method="POST", target="/mcp", headers=[*(_HEADERS | own).items()]))
    async with await connect("127.0.0.1", port) as stream:
        await stream.send_all(head + body)
        yield http, stream


def patience(dice):
    """How long a caller waits before it gives up, in seconds."""
    return dice.choice([0.002, 0.02, 0.2]) * dice.random()


async def dally(stream, dice):
    """Wait a little, at most until the answer is there. Half the time, closing will then reset."""
    with trio.move_on_after(patience(dice)):
        await trio.lowlevel.wait_readable(stream.socket)
    if dice.random() < 0.5:
        stream.setsockopt(*_RESET)


async def read_response(http, stream):
    body = b""
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Data):
            body += event.data
    return json.loads(body.rpartition(b"data:")[2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with open_postgres(free_port()) as postgres, tempfile.TemporaryDirectory() as scratch:
        os.environ["HERMES_ACTORS_HOME"] = scratch
        storm = Storm(postgres.new_database(), Path(scratch), options.seed)
        trio.run(storm.run, options.repeats, options.kills)
        print(f"{len(storm.answers):,} wishes, {storm.mail.runs().total():,} runs:", storm.tally)
        print(harm := storm.harm())
    raise SystemExit(any(harm.values()))
