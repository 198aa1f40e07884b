"""The console says when the gateway cannot keep its state."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import enter, view

pytestmark = pytest.mark.slow


def test_every_view_says_that_the_home_is_gone(page, gateways, tmp_path, home):
    enter(page, gateways, tmp_path)
    expect(page.locator("#trouble")).to_be_empty()
    shutil.rmtree(home)
    for name in ("Tree", "Approvals"):
        view(page, name)
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        expect(page.locator("#trouble")).to_contain_text(f"{home} was deleted")
