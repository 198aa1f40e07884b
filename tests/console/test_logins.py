"""Logging in to a server from the page."""

import json
import re

import jwt
import trio
from playwright.sync_api import expect

from hermes_actors._home import replace_file
from tests.console.browser import press
from tests.oauth.world import consent, enter_code


def begin(page, enter, world, **keys):
    enter({"notes": {"url": world.url, "auth": "oauth", **keys}})
    press(page.get_by_role("article", name="notes: needs a login"), "Log in")
    source = page.get_by_role("article", name="notes", exact=True)
    return source, source.get_by_role("link", name="Continue at").get_attribute("href")


def test_a_second_login_that_is_cancelled_leaves_the_first_in_sight(page, enter, world):
    source, url = begin(page, enter, world)
    expect(login := source.get_by_role("region", name="Login")).to_contain_text("Nobody is")
    source.get_by_label("paste its address").fill(trio.run(consent, url))
    press(page, "Finish")
    expect(source.locator(".summary .badge")).to_have_text("Running")

    press(page, "Log in")
    press(page, "Cancel")
    expect(login).to_contain_text("The last try to log in was cancelled.")
    told = rf"^Logged in at {world.issuer}, for all agents\. Its token lasts until \d+ \w+ 20"
    expect(login).to_have_text(re.compile(told))

    # This provider's tokens are opaque. Only a JWT says whose it is.
    record = world.stored()
    record["tokens"]["access_token"] = jwt.encode({"email": "ada@example.com"}, "k" * 32)
    replace_file(world.file, json.dumps(record).encode())
    expect(login).to_contain_text("Logged in as ada@example.com at")


def test_the_code_of_a_device_login_is_shown(page, enter, world):
    source, url = begin(page, enter, world, oauth={"flow": "device"})
    trio.run(enter_code, url, source.locator("form code").inner_text())
    expect(source.locator(".summary .badge")).to_have_text("Running")
