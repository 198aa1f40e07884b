"""Rules on arguments and rates, on the way of a call."""

import time
from contextlib import suppress

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import (
    ApprovalDenied,
    Denied,
    RateLimited,
    Unavailable,
    load_config,
    open_gateway,
)
from hermes_actors._config.models import Rate
from hermes_actors._store.engines.connection import StoreError
from hermes_actors._store.tables import rates
from tests.chaos.rig import until
from tests.replicas.cluster import eventually
from tests.support.client import RpcFailure
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

AGENTS = {"bot": {}, "other": {}}
INSIDE = {"match": "save", "arguments": {"path": {"under": "/data"}}}


def tools(ran):
    async def save(path: str, size: int = 0) -> str:
        ran.append(path)
        return path

    async def look() -> str:
        return "seen"

    return [save, look]


def config(*policies, agents=AGENTS):
    policies = [{"match": "look", "idempotent": True}, *policies]
    return load_config({"gateway": {"tools": [], "agents": agents, "policies": policies}})


async def test_a_rule_denies_only_its_own_agents_and_why_names_it():
    async with open_gateway(config(INSIDE | {"agents": "bot"}), tools=tools(ran := [])) as gateway:
        await gateway.call("save", {"path": "/data/a"}, agent="bot")
        await gateway.call("save", {"path": "/etc/b"}, agent="other")
        with pytest.raises(Denied, match="`path` must be a path under /data") as denied:
            await gateway.call("save", {"path": "/data/../c"}, agent="bot")
    assert (ran, denied.value.may_have_run) == (["/data/a", "/etc/b"], False)
    assert (
        "the rule policies[1] (save)" in (await run_command("why", denied.value.request_id)).stdout
    )


async def test_a_rule_sees_what_will_be_sent(rig):
    rules = [
        {"match": it, "arguments": {it_takes: {"max": 5}}}
        for it, it_takes in [("save", "size"), ("sleep", "seconds")]
    ]
    servers = {"one": rig.server().entry()}
    settings = load_config({"mcp_servers": servers, "gateway": {"policies": rules}})
    async with open_gateway(settings, tools=tools([])) as gateway:
        await gateway.call("save", {"path": "a", "size": "5"})  # Our own tool is given the number.
        with pytest.raises(Denied):
            await gateway.call("one.sleep", {"seconds": "0"})


async def test_an_agent_that_searches_is_ruled_on_too():
    settings = config(INSIDE, agents={"bot": {"discovery": "search"}})
    async with open_gateway(settings, tools=tools([])) as gateway:
        with pytest.raises(Denied):
            await gateway.call(
                "call_tool", {"name": "save", "arguments": {"path": "/"}}, agent="bot"
            )


async def test_no_grant_covers_a_call_that_a_rule_holds():
    async def approve(request):
        asked.append(request.arguments["path"])
        return "deny" if asked[-1] == "/no" else "always"

    asked, rules = (
        [],
        [INSIDE | {"otherwise": "approval"}, {"match": "save", "approval": "required"}],
    )
    async with open_gateway(config(*rules), tools=tools(ran := []), on_approval=approve) as gateway:
        for path in "/data/a", "/data/b", "/x", "/x", "/data/c":
            await gateway.call("save", {"path": path})
        with pytest.raises(ApprovalDenied):
            await gateway.call("save", {"path": "/no"})
    assert (asked, len(ran)) == (["/data/a", "/x", "/x", "/no"], 5)


async def test_a_rule_that_comes_while_a_call_waits_applies_to_it():
    async def approve(request):
        await gateway.reload(config(held, INSIDE))
        return True

    held = {"match": "save", "approval": "required"}
    async with open_gateway(config(held), tools=tools(ran := []), on_approval=approve) as gateway:
        with pytest.raises(Denied):
            await gateway.call("save", {"path": "/etc"})
    assert ran == []


async def test_a_rule_can_hold_one_agent_and_spare_another():
    rules = (
        {"match": "save", "approval": "required"},
        {"match": "save", "agents": "other", "approval": "none"},
    )

    async def deny(request):
        return False

    async with open_gateway(config(*rules), tools=tools([]), on_approval=deny) as gateway:
        await gateway.call("save", {"path": "a"}, agent="other")
        with pytest.raises(ApprovalDenied):
            await gateway.call("save", {"path": "a"}, agent="bot")


@pytest.mark.slow
async def test_a_read_of_a_resource_is_ruled_on_as_its_tool_is(rig):
    rule = {"match": "one.read_resource", "arguments": {"uri": {"matches": "none:.*"}}}
    path = write_config(rig.folder, {"one": rig.server(resources=True).entry()}, policies=[rule])
    async with open_stdio_gateway(path) as (_, client):
        (first, *_) = (await client.request("resources/list"))["resources"]
        with pytest.raises(RpcFailure, match="denied"):
            await client.request("resources/read", uri=first["uri"])


@pytest.mark.slow
async def test_can_approve_takes_patterns_and_check_finds_a_name_that_is_nobodys(rig):
    agents = {"lead": {"can_approve": ["one.echo"]}, "bot": {}}
    rule = {
        "match": "one",
        "agents": ["bot", "bto"],
        "arguments": {"no": {"max": 1}},
        "otherwise": "approval",
    }
    async with rig.open(
        {"agents": agents, "policies": [rule]}, one=rig.server().entry()
    ) as gateway:

        async def call(tool, arguments):
            with suppress(ApprovalDenied):
                ended.append((await gateway.call(tool, arguments, agent="bot")).text)

        ended, options = [], ("--agent", "lead", "--config", rig.folder / "gateway.json")
        rig._nursery.start_soon(call, "one.echo", {"text": "yes"})
        rig._nursery.start_soon(call, "one.whoami", {})
        waiting = await eventually(lambda: report("approvals"), lambda it: len(it) == 2)
        ids = {it["tool"]: it["id"] for it in waiting}
        assert (
            "does not cover" in (await run_command("approve", ids["one.whoami"], *options)).stderr
        )
        assert (
            "only be approved once"
            in (await run_command("approve", ids["one.echo"], "--always", *options)).stderr
        )
        await report("approve", ids["one.echo"], *options)
        assert await until(lambda: ended) == ["yes"]
    checked = await run_command("check", *options[2:])
    assert (checked.returncode, "'bto' covers no agent or role" in checked.stdout) == (1, True)


async def test_a_rate_holds_across_gateways_and_restarts(each_store, monkeypatch):
    async def attempt(gateway, agent="bot"):
        try:
            await gateway.call("save", {"path": "/data"}, agent=agent)
        except RateLimited as error:
            refusals.append(error)

    settings, ran, refusals = config(INSIDE | {"rate": "20/hour"}), [], []
    async with (
        open_gateway(settings, tools=tools(ran)) as one,
        open_gateway(settings, tools=tools(ran)) as two,
    ):
        with pytest.raises(Denied):
            await one.call("save", {"path": "/etc"}, agent="bot")
        async with trio.open_nursery() as nursery:
            for gateway in [one, two] * 25:
                nursery.start_soon(attempt, gateway)
        assert (len(ran), len(refusals)) == (20, 30)
        assert "allows 20/hour. Try again in 3" in str(refusals[0])
        await attempt(one, "other")
        await one.call("look", agent="bot")
    async with open_gateway(settings, tools=tools(ran)) as gateway:
        await attempt(gateway)
        assert len(ran) == 21
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + refusals[-1].retry_after)
        await attempt(gateway)
    assert len(ran) == 22


async def test_with_no_store_a_write_with_a_rate_is_refused_and_reads_are_still_counted(
    monkeypatch,
):
    def fail(*_):
        raise StoreError("it is away")

    async with open_gateway(config(agents={"bot": {"rate": "3/day"}}), tools=tools([])) as gateway:
        await gateway.call("look", agent="bot")
        monkeypatch.setattr(rates, "count", fail)
        with pytest.raises(Unavailable, match="its rate cannot be checked"):
            await gateway.call("save", {"path": "a"}, agent="bot")
        for _ in range(2):
            await gateway.call("look", agent="bot")
        with pytest.raises(RateLimited):
            await gateway.call("look", agent="bot")


@given(st.integers(1, 9), st.lists(st.sampled_from([0, 0.25, 0.75, 7, 31, 60]), max_size=80))
def test_no_span_has_more_calls_than_the_rate_and_none_is_refused_for_long(count, gaps):
    quotas, windows, now, made = [rates.Quota("key", Rate(count, 60, ""), "")], {}, 0, []
    for gap in gaps:
        now += gap
        if rates.fullest(windows, quotas, now) is None:
            rates.add_call(windows, quotas, now)
            made.append(now)
            assert sum(it > now - 60 for it in made) <= count
        else:
            assert sum(it > now - 61 for it in made) >= count
