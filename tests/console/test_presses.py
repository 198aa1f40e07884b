"""A press does what the person saw, once."""

from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console.browser import (
    button,
    open_source,
    open_tool,
    press,
    rows,
    sent,
    try_tool,
    view,
    wait_redrawn,
)
from tests.console.test_approvals import middle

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
TAP_TWICE = """async (button) => {
  button.click();
  await new Promise((resume) => setTimeout(() => resume(button.click()), 300));
}"""


def test_a_button_that_slides_under_the_pointer_is_not_pressed(page, gateways, enter):
    enter(policies=[{"match": "many.*", "approval": "required"}])
    view(page, "Approvals")
    for count in (1, 2):
        gateways.start_call(f"many.look_up_{count}")
        expect(page.get_by_role("article")).to_have_count(count)
        gateways.ask("approve", gateways.ask("approvals")[0]["id"], "--always")
    page.get_by_role("link", name="Grants").click()
    expect(page.get_by_role("article")).to_have_count(2)
    first, _ = gateways.ask("approvals", "--grants")
    aim = middle(button(page, "Revoke").first)
    page.evaluate(PRESS_ON_CHANGE, [*aim, "Grantsowner may call many.look_up_2"])
    gateways.ask("approvals", "--revoke", first["id"])
    assert (page.evaluate("pressed"), sent(page, "revoke")) == ("Revoke", 0)
    press(page, "Revoke")
    expect(page.get_by_role("main")).to_contain_text("No standing grants")


def test_a_change_that_changes_again_under_the_pointer_is_not_accepted(page, gateways, enter):
    def offer(description):
        tool = {"name": "new", "description": description, "inputSchema": {"type": "object"}}
        gateways.call("one.set_tools", tools=[tool])

    enter({"one": FaultyServer().entry(connection="shared")})
    offer("Plain.")
    open_tool(page, "one.new")
    offer("Harmless.")
    expect(page.locator("ins").last).to_contain_text("Harmless.")
    aim = middle(button(page, "Accept the change"))
    page.evaluate(PRESS_ON_CHANGE, [*aim, '"description": "Harmful.",\n   "inputSchema"'])
    offer("Harmful.")
    assert (page.evaluate("pressed"), sent(page, "accept")) == ("Accept the change", 0)


def double_click(page, control):
    control.dblclick(delay=80)


def slow_double_click(page, control):
    control.click()
    wait_redrawn(page)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def double_tap(page, control):
    """The page times the second tap itself, so a slow test cannot make it late."""
    control.evaluate(TAP_TWICE)


def hold_enter(page, control):
    control.focus()
    page.keyboard.down("Enter")
    wait_redrawn(page)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")


def test_a_button_acts_once_however_it_is_pressed(page, enter, tmp_path):
    def count_presses(name, route):
        control, counts = button(page, name), {}
        for way in (double_click, slow_double_click, double_tap, hold_enter):
            expect(control).to_be_enabled()
            before = sent(page, route)
            way(page, control)
            counts[way.__name__] = sent(page, route) - before
        assert counts == dict.fromkeys(counts, 1), name
        expect(control).to_be_enabled()

    enter({"first": FaultyServer().entry()})  # At the top, its row stays put through a restart.
    ledger = tmp_path / "ledger"
    expect(try_tool(page, "first.write", path=str(ledger), line="x")).to_contain_text("ok")
    count_presses("Call", "call")
    view(page, "Calls")
    rows(page).first.click()
    page.get_by_text("Run it again").click()
    count_presses("Yes, run it", "call")
    assert ledger.read_text() == "x\n" * 9
    open_source(page, "first")
    count_presses("Restart", "restart")
