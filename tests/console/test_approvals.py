"""Decisions that cannot go wrong, and grants that can be taken back."""

import re

import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console.browser import MARKUP, button, field, press, sent, try_tool, view, wait_redrawn
from tests.relay.asking import ELICIT, FORM

HELD = [{"match": "one.echo", "approval": "required"}]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def hold_two(page, start):
    view(page, "Approvals")
    cards, calls = page.get_by_role("article"), []
    for count, word in enumerate(["first", "later"], 1):
        calls.append(start(word))
        expect(cards).to_have_count(count)
    return cards.filter(has_text="first"), cards.filter(has_text="later"), calls


@pytest.mark.parametrize(
    ("end", "ending"),
    [("approve", "Approved by the owner"), ("deny", "Denied by the owner"), ("go", "Withdrawn")],
)
def test_a_card_that_ends_stays_in_place_and_says_how(page, gateways, enter, end, ending):
    enter(policies=HELD)
    first, later, calls = hold_two(page, lambda word: gateways.start_call("one.echo", text=word))
    aim, place = middle(button(first, "Approve")), later.bounding_box()
    one, other = gateways.ask("approvals")
    calls[0].kill() if end == "go" else gateways.ask(end, one["id"])
    expect(first.get_by_role("status")).to_contain_text(ending)
    wait_redrawn(page)
    page.mouse.click(*aim)
    assert [each["id"] for each in gateways.ask("approvals")] == [other["id"]]
    assert later.bounding_box() == place

    button(page, "Clear those that have ended").click()
    expect(page.get_by_role("article")).to_have_count(1)
    press(page, "Approve")
    assert "later" in calls[1].stdout.read()
    assert sent(page, "decide") == 1


def test_a_card_says_that_its_time_ran_out(page, gateways, enter):
    enter(policies=HELD, limits={"approval_timeout_ms": 6000})
    view(page, "Approvals")
    gateways.start_call("one.echo", text="x")
    expect(page.get_by_role("article")).to_contain_text("Timed out after 6 s")


def test_a_double_click_on_send_answers_one_form(page, gateways, enter):
    enter(dict.fromkeys(["first", "later"], FaultyServer().entry()))
    first, _, calls = hold_two(
        page, lambda word: gateways.start_call(f"{word}.ask", method=ELICIT, params=FORM)
    )
    field(first, "name").fill("Ada")
    button(first, "Send").hover()
    expect(button(first, "Send")).to_be_enabled()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page).to_have_title("(1) hermes-actors")
    assert "Ada" in calls[0].stdout.read()
    assert [each["tool"] for each in gateways.ask("approvals")] == ["later.ask"]
    expect(first.get_by_role("status")).to_have_text("Answered by the owner")


def test_arguments_are_read_whole_with_what_is_invisible(page, gateways, enter):
    enter(policies=HELD)
    lines = "".join(f"line {number}\n" for number in range(2000))
    gateways.start_call("one.echo", text=f"{MARKUP}a\u202eb\U000e0041\ufe0f\xa0\n{lines}the end")
    page.get_by_role("article", name="1 decision waits").get_by_role("link").click()
    shown = f"{MARKUP}aU+202EbU+E0041 U+FE0F U+00A0\n{lines}the end"
    expect(value := page.locator(".arguments q")).to_be_visible()
    assert value.text_content() == shown
    # They stand above the buttons, in no box that could hide their end.
    box = value.bounding_box()
    assert box["y"] + box["height"] < button(page, "Approve").bounding_box()["y"]


def test_always_asks_once_more_and_its_grant_can_be_revoked(page, gateways, enter):
    enter(policies=HELD)
    result = try_tool(page, "one.echo", text="once")
    result.get_by_role("link", name="Approvals").click()
    press(page, "Always…")
    expect(page.get_by_role("article")).to_contain_text("with any arguments")
    assert sent(page, "decide") == 0
    press(page, "Yes, always")
    expect(page.get_by_role("article")).to_contain_text("Approved for always by the owner")
    page.go_back()
    expect(result).to_have_text("okonce")
    expect(try_tool(page, "one.echo", text="again")).to_have_text("okagain")

    view(page, "Approvals")
    page.get_by_role("link", name="Grants").click()
    press(page.get_by_role("article", name="owner may call one.echo"), "Revoke")
    expect(page.get_by_role("log")).to_have_text(re.compile("^Calls of owner .* are held again"))
    expect(page.get_by_role("main")).to_contain_text("No standing grants")
    try_tool(page, "one.echo", text="held")
    expect(page).to_have_title("(1) hermes-actors")
    view(page, "Audit")
    page.get_by_label("Kind").select_option("grant")
    expect(page.get_by_role("article")).to_contain_text(["was revoked by the", "was made by the"])


def test_more_held_calls_than_a_browser_has_connections(page, enter):
    enter(policies=[{"match": "many.*", "approval": "required"}])
    for number in range(390, 397):
        try_tool(page, f"many.look_up_{number}")
    expect(page).to_have_title("(7) hermes-actors")
