import trio
from playwright.sync_api import expect

from tests.oauth.world import enter_code


def test_the_console_shows_the_code_of_a_device_login(page, gateways, world):
    world.configure(oauth={"flow": "device"})
    gateways.start(world.config)
    page.goto(gateways.link())
    card = page.get_by_role("article", name="notes")
    card.get_by_role("button", name="Log in").click()
    url = card.get_by_role("link", name="Continue at").get_attribute("href")
    trio.run(enter_code, url, card.locator("form code").inner_text())
    expect(card.locator(".badge")).to_have_text("running")
