"""All of history can be found and stepped through, and the address holds the view's state."""

import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console import large
from tests.console.browser import button, press, rows, try_tool, view, wait_current, wait_redrawn

SECRET = "hunter2-hunter2-77"


def details(page):
    return page.get_by_role("region", name="The call")


def search(page, text):
    page.get_by_label("Search").fill(text)


def shown_ids(page):
    links = rows(page).evaluate_all("rows => rows.map((it) => it.hash)")
    return [re.search(r"call=(\w+)", link)[1] for link in links]


def expect_page(page, numbers):
    ids = list(map(large.id_of, numbers))
    expect(rows(page).first).to_have_attribute("href", re.compile(f"call={ids[0]}"))
    assert shown_ids(page) == ids


def test_an_old_failure_is_found_in_every_way_and_reads_as_text(page, enter):
    def day(days_ago):
        moment = datetime.fromtimestamp(time.time() - days_ago * 86400, ZoneInfo("Asia/Tokyo"))
        return f"{moment:%Y-%m-%dT%H:%M}"

    def expect_it():
        expect(rows(page)).to_have_text([re.compile("many.look_up_7.*night")])
        page.get_by_role("link", name="Clear the filters").click()
        expect(rows(page)).to_have_count(50)

    enter()
    view(page, "Calls")
    expect(page.locator(".heading")).to_contain_text("100,000 calls")
    for label, value in [
        *[("Outcome", "rpc_error"), ("Agent", "night")],
        *[("Client", "zed"), ("Project", "attic-000009")],
    ]:
        page.get_by_label(label, exact=True).select_option(value)
        expect_it()
    search(page, large.id_of(large.OLD_FAILURE)[:10].upper())
    expect(details(page).locator(".problem")).to_have_text(
        'The disk "data" is full.\nFree some space.'
    )
    expect_it()

    page.get_by_label("Outcome", exact=True).select_option("failed")
    page.get_by_label("From").fill(day(19.95))
    page.get_by_label("Until").fill(day(19.85))
    expect(rows(page).filter(has_text="many.look_up_7")).to_have_count(1)
    wait_current(page)
    # A tenth of a day has 500 calls, and the history ends an hour ago.
    assert all(450 < int(it[1:8], 16) < 965 for it in shown_ids(page))
    expect(rows(page).locator(".badge.good")).to_have_count(0)


def test_history_is_paged_in_order_of_start(page, enter):
    enter()
    view(page, "Calls")
    for label, top in [("Older", 99_949), ("Older", 99_899), ("Newer", 99_949), ("Newer", 99_999)]:
        button(page, label).click()
        expect_page(page, range(top, top - 50, -1))
    expect(button(page, "Newer")).to_be_disabled()
    search(page, "the-long-one")
    expect_page(page, large.LONG_SESSION[:-51:-1])


def test_a_long_session_and_a_script_replay_whole_in_order_of_start(page, enter):
    def expect_step(number, numbers):
        expect(page.get_by_role("main")).to_contain_text(f"Step {number:,} of {len(numbers):,}")
        expect(details(page)).to_contain_text(f"number {numbers[number - 1]}")
        expect(page.locator(".choice[aria-current]")).to_be_in_viewport()

    enter()
    page.goto(f"{page.url.partition('#')[0]}#calls?call={large.id_of(large.LONG_SESSION[4949])}")
    page.get_by_role("link", name="Replay its session").click()
    expect_step(4950, large.LONG_SESSION)
    expect_page(page, large.LONG_SESSION[4900:4950])
    for label, number in [
        ("Next", 4951),
        ("Next", 4952),
        ("Earlier steps", 4950),
        ("Previous", 4949),
    ]:
        button(page, label).click()
        expect_step(number, large.LONG_SESSION)

    view(page, "Calls")
    search(page, "run_script")
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    page.get_by_role("link", name="Replay its calls").click()
    expect_step(1, large.OF_THE_SCRIPT)
    expect(button(page, "Previous")).to_be_disabled()
    button(page, "Later steps").click()
    expect_page(page, large.OF_THE_SCRIPT[50:])


def test_a_late_answer_never_shows_another_agents_calls(page, enter):
    enter()
    view(page, "Calls")
    page.evaluate("held = 'builder'")
    page.get_by_label("Agent").select_option("builder")
    page.wait_for_function("() => late.length > 0")
    page.get_by_label("Agent").select_option("night")
    expect(rows(page)).to_have_count(1)
    # The page has then had a turn in which to draw the late answer.
    count = "async () => { release(); await new Promise((it) => setTimeout(it)); return %s }"
    assert page.evaluate(count % "document.querySelectorAll('.choice').length") == 1


def test_a_tool_is_found_by_any_spelling(page, gateways, enter):
    name = "get-" + "very_long_" * 6 + "Thing"
    tool = {"name": name, "inputSchema": {"type": "object"}}
    agents = {"short": {"max_name_length": 32}}
    enter({"my.docs": FaultyServer(tools=[tool], builtin_tools=False).entry()}, agents=agents)
    gateways.call(f"my_docs.{name}")
    [listed], [cut] = (
        [it["name"] for it in gateways.ask("list-tools", *flags) if "many" not in it["name"]]
        for flags in ([], ["--agent", "short"])
    )
    assert name not in listed
    hosts = [f"mcp__gateway__{listed}", f"mcp__my_docs__{name}", f"my.docs/{name}".upper()]
    for place in ("Tools", "Calls"):
        for spelling in [listed, cut, *hosts, f"mcp_my_docs_{name}", "thing docs"]:
            view(page, place)
            expect(rows(page).nth(49)).to_be_visible()
            search(page, spelling)
            expect(rows(page)).to_have_text([re.compile(f"my_docs.{name}")])


def test_reload_back_and_the_keyboard(page, enter):
    enter()
    view(page, "Calls")
    page.get_by_label("Agent").select_option("analyst")
    search(page, "server3")
    wait_redrawn(page)
    rows(page).first.click()
    expect(details(page)).to_contain_text((ids := shown_ids(page))[0])
    for _ in range(2):
        page.keyboard.press("ArrowDown")
    expect(details(page)).to_contain_text(ids[2])
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(details(page).locator(":focus")).to_have_count(1)

    page.reload()
    expect(details(page)).to_contain_text(ids[2])
    expect(page.get_by_label("Agent")).to_have_value("analyst")
    expect(page.get_by_label("Search")).to_have_value("server3")
    page.go_back()
    expect(details(page)).to_have_count(0)
    assert shown_ids(page) == ids
    page.go_back()
    expect(page.get_by_label("Agent")).to_have_value("")


def test_running_and_held_calls_are_there(page, gateways, enter):
    enter(policies=[{"match": "one.echo", "approval": "required"}])
    gateways.start_call("one.echo", text="x")
    gateways.start_call("one.sleep", seconds=600)
    view(page, "Calls")
    page.get_by_label("Outcome", exact=True).select_option("running")
    expect(rows(page)).to_have_count(2)
    expect(rows(page).filter(has_text="one.sleep").locator(".badge")).to_have_text("running")
    page.get_by_label("Outcome", exact=True).select_option("held")
    expect(rows(page)).to_have_text([re.compile("one.echoheld")])
    rows(page).click()
    page.get_by_role("link", name="Decide on it").click()
    expect(page.get_by_role("article")).to_contain_text("wants to call one.echo")


def test_a_call_is_run_again_in_its_own_project(page, gateways, enter, tmp_path):
    enter()
    (shop := tmp_path / "shop").mkdir()
    gateways.ask("call", "one.write", '{"path": "ledger", "line": "1"}', cwd=shop)
    view(page, "Calls")
    rows(page).first.click()
    expect(page.locator(".timeline")).to_contain_text("Attempt 1 began")
    page.get_by_text("Run it again").click()
    press(page, "Yes, run it")
    expect(page.locator(".result .badge")).to_have_text("ok")
    assert (shop / "ledger").read_text() == "1\n1\n"


def test_a_record_with_a_gap_cannot_be_run_again(page, gateways, enter, tmp_path):
    enter({"one": FaultyServer().entry(env={"API_KEY": SECRET})})
    ledger = tmp_path / "ledger"
    for line in (f"key={SECRET}", "long " * 500):
        gateways.call("one.write", path=str(ledger), line=line)
    written = ledger.read_text()
    view(page, "Calls")
    for number, gap in enumerate(["cut short", "redacted"]):
        rows(page).nth(number).click()
        expect(details(page)).to_contain_text(f"from here: its arguments were {gap}")
        assert details(page).locator("form").count() == 0

    copied = try_tool(page, "one.write", path=str(ledger), line="key=[REDACTED]")
    expect(copied).to_contain_text("Nothing was sent")
    assert ledger.read_text() == written


@pytest.mark.parametrize("size", [200_000, 200_001])
def test_a_result_is_shown_up_to_200000_characters(page, enter, size):
    enter()
    expect(result := try_tool(page, "one.big", size=str(size)).locator("pre")).to_be_visible()
    shown, _, remark = result.text_content().partition("\n")
    assert (len(shown), "Cut off" in remark) == (200_000, size > 200_000)
