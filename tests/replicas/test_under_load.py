"""Three replicas behind HAProxy, through the death of one and a restart of the database."""

import itertools
from collections import Counter

import httpx2
import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.oauth.world import refreshes
from tests.replicas.cluster import TOKEN, eventually, open_balancer, open_replicas, push
from tests.support.client import MODERN, PREFIX, text_of
from tests.support.gateway import report
from tests.support.web import JSON, bearer, open_http

pytestmark = pytest.mark.slow

ENVELOPE = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}
WRITERS, READERS = 6, 3


async def call(http, url, tool, **arguments):
    """Return its text, or `None` if it was cut off."""
    headers = JSON | {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": tool}
    headers["accept"] = "application/json"  # A slow answer would otherwise come as events.
    params = {"name": tool, "arguments": arguments, "_meta": ENVELOPE}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    try:
        response = await http.post(url, headers=headers, json=message)
    except httpx2.TransportError:
        return None
    if not response.is_success:
        return None
    assert "result" in response.json(), response.text
    return text_of(response.json()["result"])


async def test_a_killed_replica_and_a_restarted_database_cost_only_calls_in_flight(
    world, own_postgres, store_key, monkeypatch, tmp_path
):
    async def keep_calling(tool):
        async with open_http(headers=bearer(TOKEN)) as http:
            while not is_over:
                line = str(next(numbers))
                arguments = {"path": str(ledger), "line": line, "seconds": 0.05}
                if tool == "one.write":
                    answers[line] = await call(http, balancer.url, tool, **arguments), line
                else:
                    answers[line] = await call(http, balancer.url, tool), "ada"

    async def more_calls(count=150):
        goal = len(answers) + count
        await until(lambda: len(answers) >= goal)

    async def another_refresh():
        before = refreshes(await world.control())
        await world.until(lambda seen: refreshes(seen) > before)

    ledger, numbers, answers = tmp_path / "ledger", itertools.count(), {}
    monkeypatch.setenv("HERMES_ACTORS_STORE", url := own_postgres.new_database())
    await world.control(lifetime=20)
    await world.log_in()
    notes = {"url": world.url, "auth": "oauth", "idempotent": True}
    await push(url, tmp_path, {"one": FaultyServer().entry(), "notes": notes})
    async with (
        open_replicas(url, tmp_path, 3) as (victim, *survivors),
        open_balancer(tmp_path, [victim, *survivors]) as balancer,
    ):
        is_over = False
        async with trio.open_nursery() as nursery:
            for tool in ["one.write"] * WRITERS + ["notes.read"] * READERS:
                nursery.start_soon(keep_calling, tool)
            await another_refresh()
            await more_calls(50)  # A replica that dies between a refresh and its saving loses it.
            answered = set(answers)
            victim.process.kill()
            await victim.process.wait()
            begun = {str(number) for number in range(next(numbers))}
            await more_calls()
            own_postgres.stop()
            await more_calls()
            await trio.to_thread.run_sync(own_postgres.start)
            await another_refresh()
            await more_calls()
            is_over = True

        failed = {line for line, (got, wanted) in answers.items() if got != wanted}
        runs = Counter(ledger.read_text().splitlines())
        writes = {line for line, (got, _) in answers.items() if got == line}
        print(f"{len(answers)} calls, {len(failed)} failed, {len(runs)} writes")
        assert failed <= begun - answered, [answers[line] for line in failed]
        assert len(failed) <= WRITERS + READERS
        assert set(runs.values()) == {1}
        assert writes <= runs.keys()
        assert (await world.control())["refusals"] == []

        later = sum(line not in begun for line in answers)
        await eventually(
            lambda: report("calls", "-n", 10**6),
            lambda records: sum(it["gateway"] != victim.id for it in records) >= later,
        )
        tree = await report("tree")
        assert {it["gateway"] for it in tree["replicas"]} == {it.id for it in survivors}
