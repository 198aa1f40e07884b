"""No agent can shut out the rest."""

import json
import re
import resource
from contextlib import AsyncExitStack

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._protocol import payloads
from hermes_actors._shares import has_room
from hermes_actors.testing import FaultyServer, kill
from tests.chaos.rig import AGES, pid_of, until
from tests.replicas.cluster import eventually
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_run, open_web_gateway, report, run_command, write_config
from tests.support.web import bearer, http_client, open_http, ws_client
from tests.teams.flood import Flood, servers_for
from tests.teams.people import call, post

slow = pytest.mark.slow
FLOODER, OTHER = "the-token-of-the-flooder", "the-token-of-the-other-one"
AGENTS = {"flooder": {"token": FLOODER}, "other": {"token": OTHER}}
LIMITS = {"max_calls_in_flight": 16, "max_tasks": 8, "max_sessions": 16, "max_instances": 8}
LIMITS |= {"max_connections": 64, "max_bytes_in_flight": 64_000_000}


def greedy(limit, agents):
    """What each gets, if they take all that they can one after another."""
    held = []
    for _ in range(agents):
        held.append(0)
        while has_room(limit, sum(held), held[-1], is_owner=False):
            held[-1] += 1
    return held


def test_the_manuals_shares():
    assert greedy(1024, 3) == [768, 51, 41]
    assert all(greedy(1024, 25))


@given(st.integers(2, 300))
def test_one_agent_gets_most_and_never_all_and_the_owner_always_gets_in(limit):
    first, second = greedy(limit, 2)
    assert limit / 2 <= first < limit
    assert second
    assert has_room(limit, limit, 0, is_owner=True)
    assert not has_room(limit, limit, limit, is_owner=True)


@given(st.lists(st.text('a,[{"\\', max_size=6), max_size=20), st.integers(2, 9))
def test_only_what_is_outside_texts_counts_as_a_value(texts, chunk):
    data, values = json.dumps(texts).encode(), max(1, len(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(payloads, "_CHUNK_BYTES", chunk)
        assert [payloads.has_more_values(data, it) for it in (values - 1, values)] == [True, False]


@slow
async def test_while_one_agent_floods_every_limit_the_others_all_get_in(tmp_path, home):
    async with FaultyServer().listening("http") as remote:
        servers = servers_for(remote, LIMITS) | {"slow": FaultyServer().entry()}
        servers = {name: entry | {"lazy": True} for name, entry in servers.items()}
        # A first run leaves the lists in the store, so that no server starts before it is called.
        await report("list-tools", "-c", write_config(tmp_path, servers))
        async with open_web_gateway(tmp_path, servers, agents=AGENTS, limits=LIMITS) as gateway:
            flood, owner = (
                Flood(gateway.port, FLOODER, LIMITS, result_bytes=8_000_000),
                (home / "owner-token").read_text().strip(),
            )
            async with trio.open_nursery() as nursery:
                nursery.start_soon(flood.run)
                # The gateway slows the flooder down, so this takes about 30 s on any machine.
                with trio.fail_after(80):
                    while flood.refused.keys() != LIMITS.keys():  # noqa: ASYNC110
                        await trio.sleep(0.05)
                for token in OTHER, owner:
                    async with http_client(gateway, token=token) as client:
                        assert (
                            text_of(await client.call("slow.echo", text=(long := "x" * 1_000_000)))
                            == long
                        )
                        assert "task_id" in text_of(await client.call("tasks.sleep", seconds=AGES))
                nursery.cancel_scope.cancel()

            async def metrics(token):
                return (
                    await http.get(gateway.url.replace("mcp", "metrics"), headers=bearer(token))
                ).text

            async with open_http() as http:
                counted = await eventually(
                    lambda: metrics(owner),
                    lambda it: "bytes_in_flight 0.0" in it and "calls_in_flight 0.0" in it,
                )
                assert (
                    set(re.findall(r'refusals_total{agent="flooder",limit="(\w+)"', counted))
                    == LIMITS.keys()
                )
                assert "flooder" not in await metrics(OTHER)
    assert sorted(re.findall(r"flooder is refused at (\w+)", gateway.stderr)) == sorted(LIMITS)


@slow
async def test_an_answer_that_has_no_room_is_dropped_and_says_so(tmp_path):
    limits = {"max_bytes_in_flight": 1_000_000}
    async with open_web_gateway(
        tmp_path, {"one": FaultyServer().entry()}, agents=AGENTS, limits=limits
    ) as gateway:
        for open_client in http_client, ws_client:
            async with open_client(gateway, token=FLOODER) as client:
                with pytest.raises(Exception, match=r"was dropped.*may have run"):
                    await client.call("one.big", size=2_000_000)
                for _ in range(3):
                    assert len(text_of(await client.call("one.big", size=700_000))) == 700_000
                if open_client is ws_client:
                    wide = await client.call("one.raw", result=[0] * 200_001)
                    assert failure_of(wide)["code"] == "too_large"
        async with open_http() as http:
            wide = await post(http, gateway.url, FLOODER, "ping", rows=[0] * 200_001)
            assert (wide.status_code, "200,000 JSON values" in wide.text) == (413, True)


@slow
async def test_strangers_cannot_use_up_the_descriptors(tmp_path):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    path = write_config(tmp_path, {"one": FaultyServer().entry()}, agents=AGENTS)
    async with (
        open_run(path, "--listen", "127.0.0.1:0", preexec_fn=few_descriptors) as gateway,
        AsyncExitStack() as stack,
        open_http() as http,
    ):
        await gateway.wait_listening()
        for _ in range(300):
            await stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", gateway.port))
        kill(
            first := (await call(http, gateway.url, OTHER, "one.whoami"))["structuredContent"][
                "pid"
            ]
        )
        assert (await call(http, gateway.url, OTHER, "one.whoami"))["structuredContent"][
            "pid"
        ] != first


@slow
async def test_a_server_that_has_grown_is_shown_and_is_restarted_between_calls(rig, home):
    entry = (server := rig.server()).entry(max_memory_mb=1)
    async with rig.open(one=entry) as gateway:
        first = gateway.sources()["one"].pid
        await rig.let_pass(3)
        async with rig.hold(server, "one.read") as running:
            assert await pid_of(gateway, "one") == first
            await until(lambda: "over its max_memory_mb" in rig.log("one"))
        assert (running.outcome.text, server.received(tool="read")[-1].pid) == ("held", first)
        await until(lambda: gateway.sources()["one"].pid not in (None, first))

    async with (
        open_web_gateway(rig.folder, {"one": rig.server().entry()}) as gateway,
        open_http() as http,
    ):
        await call(http, gateway.url, None, "one.echo", text="")
        assert re.search(r"pid \d+, \d+ MB", (await run_command("tree")).stdout)
        metrics = (await http.get(gateway.url.replace("mcp", "metrics"))).text
        assert float(re.search(r'source_memory_bytes{source="one"} (.*)', metrics)[1]) > 1e6
