"""`calls --summary`."""

from contextlib import suppress

from hermes_actors import UnknownTool, open_gateway
from hermes_actors._protocol.tokens import tokens_in
from hermes_actors.testing import FaultyServer
from tests.context.conftest import as_ann, config_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config


def by_name(rows, key):
    return {row[key]: (row["calls"], row["failures"], row["tokens"]) for row in rows}


async def test_the_sums_count_what_a_model_was_given(each_store):
    config = config_of({"s": FaultyServer().entry()}, {"max_result_tokens": 500, "scripts": True})
    async with open_gateway(config) as gateway:
        await gateway.call("s.big", {"size": 40_000}, agent="plain")
        await gateway.call("s.raw", {"result": {"content": []}}, agent="bob")
        await as_ann(gateway)("s.big", size=40_000)
        await as_ann(gateway)("s.fail", text="no")
        await as_ann(gateway)("run_script", code='len(await call("s.big", {"size": 40_000}))')
        for name in "typo", "s.typo":
            with suppress(UnknownTool):
                await as_ann(gateway)(name)
    summary = await report("calls", "--summary", *["--store", each_store] * bool(each_store))
    clients, tools = by_name(summary["clients"], "client"), by_name(summary["tools"], "tool")
    assert list(clients) == ["plain", "ann", "bob"]
    assert (clients["plain"][:2], clients["ann"][:2]) == ((1, 0), (6, 3))
    assert 10_000 < clients["plain"][2] < 10_050
    assert 400 < clients["ann"][2] < 600
    assert tools["s.big"][:2] == (3, 0)
    servers = {name: it[:2] for name, it in by_name(summary["servers"], "server").items()}
    assert servers == {"s": (5, 1), "(gateway)": (1, 0), "(unknown)": (2, 2)}
    unused = {it["tool"] for it in summary["unused"]}
    assert ("s.echo" in unused, "s.big" in unused) == (True, False)


def test_an_image_costs_about_the_same_whatever_its_size():
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 400_000}
    assert 1500 <= tokens_in({"content": [image]}) < 1520


async def test_an_agents_unused_tools_are_those_that_it_is_shown(tmp_path):
    agents = {"ann": {"allow": ["s.echo", "s.fail", "s.sleep"]}}
    config = write_config(tmp_path, {"s": FaultyServer().entry()}, agents=agents)
    async with open_stdio_gateway(config, "--agent", "ann") as (_, client):
        await client.call("s.echo", text="hi")
        await client.call("s.fail", text="no")
        shown = (await run_command("calls", "--summary", "--agent", "ann", "--failed")).stdout
    assert "test (ann)" in shown
    assert "s.echo" not in shown
    assert shown.endswith("tokens of definitions.\n  s: sleep\n")
