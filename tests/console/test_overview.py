"""What needs attention comes first, and each signal is true."""

import json
import re
import statistics

from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer, kill
from tests.console import large
from tests.console.browser import MARKUP, open_source, open_tool, press, rows, sent, view


def test_broken_sources_come_first_each_with_its_cause_and_one_action(page, enter, tmp_path):
    (broken := tmp_path / "broken").touch()
    servers = {f"fine{number}": FaultyServer().entry() for number in range(3)}
    servers["zeta"] = FaultyServer(fail_while=broken, stderr="no index here").entry()
    servers["zulu"] = {"command": "${NOT_SET_ANYWHERE}"}
    enter(servers)
    parked = page.get_by_role("article", name="zeta: keeps failing")
    expect(parked).to_contain_text("no index here")
    expect(parked).to_be_in_viewport()
    refused = page.get_by_role("article", name="zulu: cannot start")
    expect(refused).to_contain_text(re.compile("NOT_SET_ANYWHERE.*hermes-actors check zulu"))
    expect(page.get_by_role("article")).to_have_count(2)

    view(page, "Tree")
    expect(page.locator(".summary b")).to_have_text(["zeta", "zulu", *list(servers)[:3], "many"])
    page.get_by_role("link", name="Actors").click()
    expect(page.locator(".actors > li > .row")).to_contain_text("zeta: keeps failing")
    zeta = page.locator("li", has=page.locator("> .row > b", has_text="zeta"))
    expect(zeta.locator("> .row > .dot")).to_have_class("dot bad")

    view(page, "Overview")
    broken.unlink()
    press(parked, "Restart")
    expect(page.get_by_role("log")).to_contain_text("zeta is being restarted.")
    expect(page.get_by_role("article")).to_have_count(1)
    assert sent(page, "restart") == 1


def test_a_source_opens_to_its_instances_and_an_old_error_looks_old(
    page, gateways, enter, tmp_path
):
    enter()
    (shop := tmp_path / "shop").mkdir()
    arguments = json.dumps({"text": MARKUP, "stream": "stderr"})
    gateways.ask("call", "one.print", arguments, cwd=shop)
    pid = gateways.ask("call", "one.whoami", cwd=shop)["structuredContent"]["pid"]
    source = open_source(page, "one")
    instance = source.locator(".instance", has_text=str(shop))
    expect(instance).to_contain_text(re.compile(rf"Clientcommands.*pid {pid} · \d+ MB"))
    expect(instance.locator("pre")).to_have_text(MARKUP)
    expect(source.locator("pre").last).to_contain_text(MARKUP)

    kill(pid)
    expect(instance).to_contain_text(re.compile("Running.*Earlier, and over.*SIGKILL"))
    expect(source.locator(".problem, .bad")).to_have_count(0)
    view(page, "Overview")
    expect(page.get_by_role("main")).to_contain_text("Nothing needs attention")


def test_a_changed_pinned_tool_is_marked_and_comes_first(page, gateways, enter):
    def offer(description):
        schema = {"type": "object", "properties": {MARKUP: {"enum": [MARKUP]}}}
        tool = {"name": "html", "description": description, "inputSchema": schema}
        gateways.call("one.set_tools", tools=[tool])

    enter({"one": FaultyServer().entry(pin=True, connection="shared")})
    offer(MARKUP)
    page.get_by_role("article", name="one has changed one.html").get_by_role("link").click()
    expect(rows(page).first).to_contain_text("one.htmlchanged, and held back")
    expect(page.locator(".description")).to_have_text(MARKUP)
    expect(page.locator("ins", has_text="description")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    press(page, "Accept the change")
    expect(page.get_by_role("log")).to_contain_text("The change in one.html is accepted.")
    expect(page.locator("ins")).to_have_count(0)
    assert gateways.ask("pins") == []


def test_a_write_in_doubt_and_an_open_breaker_need_attention(page, gateways, enter):
    enter(policies=[{"match": "one.crash", "breaker": {"failures": 1}}])
    gateways.call("one.crash")
    expect(page.get_by_role("article", name="Calls to one.crash are refused")).to_be_visible()
    page.get_by_role("article", name="1 write of the last day").get_by_role("link").click()
    expect(page.get_by_role("region", name="The call")).to_contain_text("The tool may have run.")


def test_a_changed_file_that_is_refused_needs_attention_until_it_loads(page, gateways, enter):
    enter(None, "--watch")
    gateways.configure(policies=[{"match": "*", "timeuot": 1}])
    refusal = page.get_by_role("article", name="The gateway refuses its changed file")
    expect(refusal).to_contain_text("timeuot")
    gateways.configure()
    expect(refusal).to_have_count(0)


def test_the_figures_are_the_stores_for_all_servers_and_for_each(page, gateways, enter):
    def expect_figures(total):
        calls, failures = total["calls"], total["failures"]
        expect(page.locator("figcaption").nth(0)).to_have_text(f"Calls{calls:,}{failures:,} failed")
        rate = 1000 * (calls - failures) // calls / 10
        expect(page.locator("figcaption").nth(1)).to_have_text(f"Success rate{rate:g}%")

    enter()
    servers = gateways.ask("calls", "--summary")["servers"]
    page.get_by_role("link", name="Month").click()
    expect_figures({"calls": large.CALLS, "failures": sum(it["failures"] for it in servers)})
    page.get_by_role("link", name="server3", exact=True).click()
    expect_figures(own := next(it for it in servers if it["server"] == "server3"))
    records = gateways.ask("calls", "--all", "--tool", "server3.*")
    assert 20 < statistics.median(it["duration_ms"] for it in records) <= 30
    expect(page.locator("figcaption").nth(2)).to_contain_text("≤ 30 ms")
    expect(page.locator("figcaption").nth(3)).to_contain_text(f"{own['tokens'] / 1e6:.3g}M")

    column = page.locator("rect.column").nth(40)
    calls = re.search(r"(\d+) calls", column.text_content())[0]
    column.click()
    expect(page.locator(".heading")).to_contain_text(f"Calls{calls}")

    gateways.run("call", "one.no_such_tool")
    for source, tool in [("(gateway)", "run_script"), ("(unknown)", "one.no_such_tool")]:
        page.evaluate("source => location.hash = `#overview?span=month&source=${source}`", source)
        page.locator("rect.column", has_text=": 1 call,").click()
        expect(rows(page).locator("b")).to_have_text([tool])


def test_a_view_that_cannot_be_drawn_says_so_and_recovers(page, enter):
    enter({})
    page.evaluate("addEventListener('error', (event) => event.preventDefault())")
    # The first fails as it is drawn, and the second as it is loaded.
    for name in ("tree", "approvals"):
        page.evaluate("name => { emptied = `api/${name}`; location.hash = name }", name)
        expect(page.get_by_role("main")).to_contain_text("This cannot be shown")
        page.evaluate("emptied = null")
        expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()


def test_each_of_400_tools_can_be_reached(page, enter):
    enter({})
    view(page, "Tools")
    for number in range(4):
        expect(rows(page).last).to_contain_text(f"many.look_up_{100 * number + 99}")
        page.get_by_role("button", name="Next").click(force=True)
    expect(open_tool(page, "many.look_up_399")).to_contain_text("It has not been called")
