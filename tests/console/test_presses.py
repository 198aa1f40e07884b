"""A press does what the person saw, once, and never sends what a record has left out."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console.test_browser import enter, press, try_tool, view
from tests.relay.asking import ELICIT, FORM
from tests.support.gateway import PROGRAM, write_config

pytestmark = pytest.mark.slow

HELD = [{"match": "one.echo", "approval": "required"}]
SECRET = "hunter2-hunter2-77"
# Counts each request as the page makes it, so that "no second one" needs no wait.
COUNT_REQUESTS = """() => {
  const send = window.fetch;
  window.sent = [];
  window.fetch = (url, options) => (sent.push(url), send(url, options));
}"""
# Presses a place in the same instant as `change` shows, which is as fast as no hand can stop.
PRESS_ON_CHANGE = """([x, y, change]) => {
  window.pressed = new Promise((done) => new MutationObserver((_, observer) => {
    if (!document.querySelector("main").textContent.includes(change)) return;
    observer.disconnect();
    const target = document.elementFromPoint(x, y);
    target.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 }));
    done(target.textContent);
  }).observe(document.body, { subtree: true, childList: true, characterData: true }));
}"""


@pytest.fixture
def start_call(gateways):
    """Start `hermes-actors call`, which goes on while it is held."""

    def start(tool, **arguments):
        command = [*PROGRAM, "call", tool, json.dumps(arguments)]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def sent(page, action):
    return page.evaluate("sent").count(f"api/{action}")


def wait_redrawn(page):
    """The second poll from now begins after the first has been drawn."""
    for _ in range(2):
        with page.expect_request("**/api/pulse"):
            pass


def hold_two(page, start):
    view(page, "Approvals")
    expect(page.get_by_role("main")).to_contain_text("Nothing waits")
    cards, calls = page.get_by_role("article"), []
    for count, word in enumerate(["first", "later"], 1):
        calls.append(start(word))
        expect(cards).to_have_count(count)
    return cards.filter(has_text="first"), cards.filter(has_text="later"), calls


@pytest.mark.parametrize(
    ("end", "ending"),
    [("approve", "Approved"), ("deny", "Not approved"), ("hang up", "Not approved")],
)
def test_a_card_that_ends_stays_in_place_and_says_how(
    page, gateways, tmp_path, start_call, end, ending
):
    enter(page, gateways, tmp_path, policies=HELD)
    first, later, calls = hold_two(page, lambda word: start_call("one.echo", text=word))
    aim, place = middle(first.get_by_role("button", name="Approve")), later.bounding_box()
    one, other = gateways.ask("approvals")
    calls[0].kill() if end == "hang up" else gateways.ask(end, one["id"])
    expect(page).to_have_title("(1) hermes-actors")
    wait_redrawn(page)
    page.mouse.click(*aim)
    assert [each["id"] for each in gateways.ask("approvals")] == [other["id"]]
    expect(first.get_by_role("status")).to_have_text(ending)
    assert later.bounding_box() == place

    press(page, "Clear those that have ended")
    expect(page.get_by_role("article")).to_have_count(1)
    press(page, "Approve")
    assert "later" in calls[1].stdout.read()


def test_a_double_click_on_send_answers_one_form(page, gateways, tmp_path, start_call):
    def ask(word):
        return start_call(f"{word}.ask", method=ELICIT, params=FORM)

    gateways.start(
        write_config(tmp_path, dict.fromkeys(["first", "later"], FaultyServer().entry()))
    )
    page.goto(gateways.link())
    first, _, calls = hold_two(page, ask)
    first.get_by_label("name").fill("Ada")
    page.mouse.move(*middle(first.get_by_role("button", name="Send")))
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page).to_have_title("(1) hermes-actors")
    assert "Ada" in calls[0].stdout.read()
    assert [each["tool"] for each in gateways.ask("approvals")] == ["later.ask"]
    expect(first.get_by_role("status")).to_have_text("Answered")


def test_a_button_that_slides_under_the_pointer_is_not_pressed(page, gateways, tmp_path):
    servers = dict.fromkeys(["gone", "kept"], FaultyServer().entry())
    gateways.start(write_config(tmp_path, servers))
    page.goto(gateways.link())
    expect(page.get_by_role("main")).to_contain_text("2 of 2 sources up")
    aim = middle(page.get_by_role("article", name="gone").get_by_role("button", name="Restart"))
    page.evaluate(COUNT_REQUESTS)
    page.evaluate(PRESS_ON_CHANGE, [*aim, "1 of 1 source up"])
    write_config(tmp_path, {"kept": servers["kept"]})
    gateways.ask("reload")
    assert (page.evaluate("pressed"), sent(page, "restart")) == ("Restart", 0)
    press(page, "Restart")
    assert sent(page, "restart") == 1


def test_a_change_that_changes_again_under_the_pointer_is_not_accepted(page, gateways, tmp_path):
    def offer(description):
        tool = {"name": "new", "description": description, "inputSchema": {"type": "object"}}
        gateways.ask("call", "one.set_tools", json.dumps({"tools": [tool]}))

    enter(page, gateways, tmp_path)
    offer("Plain.")
    view(page, "Tools")
    page.get_by_label("Search tools").fill("one.new")
    page.get_by_role("button", name="one.new").click()
    offer("Harmless.")
    expect(page.locator("ins").last).to_contain_text("Harmless.")
    page.evaluate(COUNT_REQUESTS)
    aim = middle(page.get_by_role("button", name="Accept the change"))
    page.evaluate(PRESS_ON_CHANGE, [*aim, '"description": "Harmful.",\n   "inputSchema"'])
    offer("Harmful.")
    assert (page.evaluate("pressed"), sent(page, "accept")) == ("Accept the change", 0)


def double_click(page, button):
    button.dblclick(delay=80)


def slow_double_click(page, button):
    button.click()
    wait_redrawn(page)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def double_tap(page, button):
    button.hover()
    page.mouse.down()
    page.mouse.up()
    button.dispatch_event("click")


def hold_enter(page, button):
    button.focus()
    page.keyboard.down("Enter")
    wait_redrawn(page)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")


def test_a_button_acts_once_however_it_is_pressed(page, gateways, tmp_path):
    def count_presses(name, action):
        button, counts = page.get_by_role("button", name=name, exact=True), {}
        for way in (double_click, slow_double_click, double_tap, hold_enter):
            expect(button).to_be_enabled()
            before = sent(page, action)
            way(page, button)
            counts[way.__name__] = sent(page, action) - before
        assert counts == dict.fromkeys(counts, 1), name
        expect(button).to_be_enabled()

    enter(page, gateways, tmp_path)
    page.evaluate(COUNT_REQUESTS)
    ledger = tmp_path / "ledger"
    expect(try_tool(page, "one.write", path=str(ledger), line="x")).to_contain_text("ok")
    count_presses("Call", "call")
    view(page, "Calls")
    page.locator(".choice").first.click()
    page.get_by_text("Run it again").click()
    count_presses("Yes, run it", "call")
    assert ledger.read_text() == "x\n" * 9
    view(page, "Tree")
    count_presses("Restart", "restart")


def test_a_record_with_a_gap_cannot_be_run_again(page, gateways, tmp_path):
    gateways.start(write_config(tmp_path, {"one": FaultyServer().entry(env={"API_KEY": SECRET})}))
    ledger = tmp_path / "ledger"
    for line in (f"key={SECRET}", "long " * 500):
        gateways.ask("call", "one.write", json.dumps({"path": str(ledger), "line": line}))
    written = ledger.read_text()
    page.goto(gateways.link())
    view(page, "Calls")
    for number, gap in enumerate(["cut short", "redacted"]):
        page.locator(".choice").nth(number).click()
        details = page.get_by_role("region", name="The call")
        expect(details).to_contain_text(f"cannot be run again: its arguments were {gap}")
        assert details.locator("form").count() == 0

    copied = try_tool(page, "one.write", path=str(ledger), line="key=[REDACTED]")
    expect(copied).to_contain_text("Nothing was sent")
    assert ledger.read_text() == written


def test_a_redacted_default_is_never_the_answer(page, gateways, tmp_path, start_call):
    fields = dict.fromkeys(["needed", "spare"], {"type": "string", "default": SECRET})  # noqa: RUF024
    fields["pick"] = {"type": "string", "enum": ["plain", SECRET]}
    schema = {"type": "object", "properties": fields, "required": ["needed"]}
    gateways.start(write_config(tmp_path, {"one": FaultyServer().entry(env={"API_KEY": SECRET})}))
    page.goto(gateways.link())
    view(page, "Approvals")
    call = start_call("one.ask", method=ELICIT, params={"message": "?", "requestedSchema": schema})
    expect(page).to_have_title("(1) hermes-actors")

    command = [*PROGRAM, "approve", gateways.ask("approvals")[0]["id"]]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (refused.returncode, "needed" in refused.stderr) == (1, True)

    expect(page.get_by_role("option")).to_have_text(["", "plain"])
    needed = page.get_by_label(re.compile("^needed"))
    expect(needed).to_have_attribute("required", "")
    needed.fill("[REDACTED]")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was sent")
    needed.fill("typed")
    press(page, "Send")
    assert json.loads(call.stdout.read())["result"]["content"] == {"needed": "typed"}
