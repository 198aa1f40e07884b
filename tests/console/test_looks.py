"""Every view in both themes, on a desk and on a phone."""

import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console import large
from tests.console.browser import button, wait_current
from tests.console.test_forms import SCHEMA
from tests.relay.asking import ELICIT, FORM
from tests.support import peers

PLACES = {
    "overview?span=month": "figure",
    "tree?source=one": ".instance",
    "tree?show=actors": ".actors",
    "tools": ".choice",
    "tools?tool=one.ship": "fieldset",
    f"calls?call={large.id_of(large.OLD_FAILURE)}": ".timeline",
    "calls?session=the-long-one": ".choice",
    "approvals": ".question form",
    "approvals?show=grants": ".grants",
    "audit": ".events",
}
FAULTS = """async () => (await axe.run()).violations
  .filter((it) => ["serious", "critical"].includes(it.impact))
  .map((it) => [it.id, it.nodes[0].html, it.nodes[0].failureSummary])"""


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 360)])
def test_no_view_has_a_serious_fault_or_is_too_wide(page, gateways, enter, theme, width):
    def check(name):
        assert page.evaluate(FAULTS) == [], name
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 800})
    servers = {
        "one": FaultyServer(tools=[{"name": "ship", "inputSchema": SCHEMA}]).entry(),
        "refused_" * 8: {"command": "${NOT_SET_ANYWHERE}"},
    }
    enter(servers, agents={"bot": {}}, policies=[{"match": "many.*", "approval": "required"}])
    gateways.start_call("many.look_up_1")
    expect(page).to_have_title("(1) hermes-actors")
    gateways.ask("approve", gateways.ask("approvals")[0]["id"], "--always")
    gateways.start_call("many.look_up_2", query="unbroken" * 40 + "\u200b")
    gateways.start_call("one.ask", method=ELICIT, params=FORM)
    expect(page).to_have_title("(2) hermes-actors")

    page.evaluate(peers.axe_core())
    for place, sign in PLACES.items():
        page.evaluate("place => location.hash = place", place)
        expect(page.locator(sign).first).to_be_visible()
        wait_current(page)
        check(place)
    button(page, "Sign out").click()
    expect(page.locator(".entrance form")).to_be_visible()
    check("locked")
