"""The console in Chromium."""

import json
import re

import pytest
import trio
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer, kill
from tests.oauth.world import consent
from tests.relay.asking import ELICIT, FORM
from tests.support.gateway import write_config
from tests.support.peers import free_port

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SCHEMA = {
    "type": "object",
    "$defs": {"Size": {"type": "string", "enum": ["1", "2"]}},
    "properties": {
        "size": {"$ref": "#/$defs/Size"},
        "n": {"type": "integer", "default": 3},
        "big": {"type": "integer"},
    },
    "required": ["size", "n"],
}


def enter(page, gateways, tmp_path, *flags, **settings):
    process = gateways.start(
        write_config(tmp_path, {"one": FaultyServer().entry()}, **settings), *flags
    )
    page.goto(gateways.link())
    expect(page.get_by_role("article", name="one")).to_contain_text("running")
    return process


def view(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def try_tool(page, name, **fields):
    view(page, "Tools")
    page.get_by_label("Search tools").fill(name)
    page.get_by_role("button", name=f"{name} ").click()
    form = page.get_by_role("region", name=name)
    for field, text in fields.items():
        form.get_by_label(re.compile(f"^{field} ")).fill(text)
    form.get_by_role("button", name="Call", exact=True).click()
    return page.locator(".result")


def test_a_killed_server_is_seen_to_restart(page, gateways, tmp_path):
    enter(page, gateways, tmp_path)
    card = page.get_by_role("article", name="one")
    kill(pid := gateways.ask("tree")["sources"][0]["pid"])
    expect(card).to_contain_text(re.compile(rf"running.*pid (?!{pid}\b)\d+ · 1 restart"))
    expect(page.locator(".tree")).to_contain_text("SIGKILL")
    gateways.ask("call", "one.print", json.dumps({"text": MARKUP, "stream": "stderr"}))
    press(page, "Log")
    expect(card).to_contain_text(MARKUP)
    pid = gateways.ask("tree")["sources"][0]["pid"]
    press(page, "Restart")
    expect(card).to_contain_text(re.compile(rf"running.*pid (?!{pid}\b)\d+"))


def test_a_call_is_tried_then_found_replayed_and_run_again(page, gateways, tmp_path):
    enter(page, gateways, tmp_path)
    ledger = tmp_path / "ledger"
    expect(try_tool(page, "one.write", path=str(ledger), line="1")).to_contain_text("ok")
    expect(page.get_by_role("main")).to_contain_text("100% succeeded of 1 call")
    expect(page.get_by_label(re.compile("^line "))).to_have_value("1")
    expect(try_tool(page, "one.sleep", seconds="soon")).to_contain_text("validation_error")

    view(page, "Calls")
    expect(page.locator(".choice")).to_have_count(2)
    page.get_by_label("Outcome").select_option("ok")
    expect(page.locator(".choice")).to_have_count(1)
    page.locator(".choice").click()
    expect(page.locator(".timeline")).to_contain_text("attempt 1")
    press(page, "Replay its session")
    expect(page.get_by_role("main")).to_contain_text("Step 1 of 2")
    press(page, "Next")
    expect(page.get_by_role("region", name="The call")).to_contain_text("did not run")
    press(page, "Previous")
    expect(page.get_by_role("main")).to_contain_text("Step 1 of 2")
    page.get_by_text("Run it again").click()
    assert ledger.read_text() == "1\n"
    press(page, "Yes, run it")
    expect(page.locator(".result")).to_contain_text("ok")
    assert ledger.read_text() == "1\n1\n"


def test_an_approval_and_a_form_are_answered(page, gateways, tmp_path):
    enter(page, gateways, tmp_path, policies=[{"match": "one.echo", "approval": "required"}])
    for button, outcome in [("Deny", "denied"), ("Approve", MARKUP)]:
        result = try_tool(page, "one.echo", text=MARKUP)
        expect(page).to_have_title("(1) hermes-actors")
        view(page, "Approvals")
        expect(page.get_by_role("article")).to_contain_text(MARKUP)
        press(page, button)
        expect(page.get_by_role("main")).to_contain_text("Nothing waits")
        view(page, "Tools")
        expect(result).to_contain_text(outcome)

    result = try_tool(page, "one.ask", method=ELICIT, params=json.dumps(FORM))
    view(page, "Approvals")
    page.get_by_role("article").get_by_label("name").fill("Ada")
    press(page, "Send")
    view(page, "Tools")
    expect(result).to_contain_text("Ada")


def test_markup_from_a_server_stays_text_and_a_change_is_shown(page, gateways, tmp_path):
    def offer(description):
        schema = {
            "type": "object",
            "properties": {MARKUP: {"description": MARKUP, "enum": [MARKUP]}},
        }
        tool = {"name": "html", "description": description, "inputSchema": schema}
        gateways.ask("call", "one.set_tools", json.dumps({"tools": [tool]}))

    enter(page, gateways, tmp_path)
    expect(try_tool(page, "one.echo", text=MARKUP).locator("pre")).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0
    offer("Plain.")
    page.get_by_label("Search tools").fill("one.html")
    page.get_by_role("button", name="one.html").click()
    expect(page.locator(".prose")).to_have_text("Plain.")
    offer(MARKUP)
    expect(page.locator(".prose")).to_have_text(MARKUP)
    expect(page.locator("ins").last).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    press(page, "Accept the change")
    expect(page.locator("ins")).to_have_count(0)


def test_a_link_works_once_and_the_page_outlives_its_gateway(page, gateways, tmp_path):
    flags = "--listen", f"127.0.0.1:{free_port()}"
    process = enter(page, gateways, tmp_path, *flags)
    assert "enter" not in page.url
    link = gateways.link()
    for outcome in ("live", "locked"):
        (other := page.context.new_page()).goto(link)
        expect(other.locator("#link")).to_have_text(outcome)
    process.terminate()
    process.wait()
    expect(page.locator("#link")).to_have_text("reconnecting")
    again = gateways.start(write_config(tmp_path), *flags)
    expect(page.get_by_role("main")).to_contain_text(re.compile(f"pid {again.pid}No sources yet"))


def test_logging_in(page, gateways, world):
    gateways.start(world.config)
    page.goto(gateways.link())
    card = page.get_by_role("article", name="notes")
    expect(card).to_contain_text("needs login")
    press(page, "Log in")
    press(page, "Cancel")
    expect(card).to_contain_text("It was skipped")
    press(page, "Log in")
    url = card.get_by_role("link", name="Continue at").get_attribute("href")
    card.get_by_label("paste its address").fill(trio.run(consent, url))
    press(page, "Finish")
    expect(card.locator(".badge")).to_have_text("running")


def test_a_form_follows_references_and_keeps_what_was_typed(page, gateways, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        "from hermes_actors import HermesTool\n"
        f"@HermesTool(name='pick', description='x', params_schema={SCHEMA})\n"
        "def pick(size, n, big): return f'{size!r} {n} {big}'\n"
    )
    enter(page, gateways, tmp_path, tools={"p": {"type": "local", "entry": str(plugin)}})
    view(page, "Tools")
    page.get_by_role("button", name="p.pick").click()
    page.get_by_label(re.compile("^size")).select_option(label="2")
    page.get_by_label(re.compile("^big")).fill(str(2**60 + 1))
    view(page, "Approvals")
    expect(page.get_by_role("main")).to_contain_text("Nothing waits")
    view(page, "Tools")
    press(page, "Call")
    expect(page.locator(".result")).to_contain_text(f"'2' 3 {2**60 + 1}")
