"""Chromium, and what a person does in it. Each press is a double click."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import peers

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
# It is to talk to nothing but loopback.
QUIET = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *localhost",
]
# The address bar's own pages cost a second in each window. This flag replaces Playwright's, so it
# also names those of its features that would hold back input or reach out.
LEAN = "--disable-features=" + ",".join(
    [
        *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI", "PaintHolding"),
        *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PreconnectToSearch", "MediaRouter"),
        *("OptimizationHints", "NetworkTimeServiceQuerying", "DestroyProfileOnBrowserClose"),
    ]
)
# Notes each request, and delays the answers by different times, so that they overtake each other.
# The answer to a request whose body has `held` in it waits for `release()`. The answers at
# the address `emptied` lose their content.
SLOW_NETWORK = """(() => {
  const send = window.fetch;
  Object.assign(window, { sent: [], held: null, late: [], emptied: null });
  window.release = () => late.splice(0).map((resume) => resume()).length;
  window.fetch = async (url, options) => {
    const delay = [120, 0, 40][sent.push(url) % 3];
    const response = await send(url, options);
    const body = url === emptied ? {} : await response.json().catch(() => null);
    const isHeld = held && options.body.includes(held);
    await new Promise((resume) => (isHeld ? late.push(resume) : setTimeout(resume, delay)));
    return Object.assign(response, { json: async () => body });
  };
})()"""


@contextmanager
def open_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=peers.chromium(), args=[*QUIET, LEAN])
        yield browser
        browser.close()


def view(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def press(place, name):
    """For a button that acts on the gateway."""
    button(place, name).dblclick()


def field(place, name):
    return place.get_by_label(re.compile(f"^{re.escape(name)}( |$)"))


def rows(page):
    return page.locator(".choice")


def sent(page, route):
    return page.evaluate("sent").count(f"api/{route}")


def wait_current(page):
    """Wait until what is shown is for the address."""
    page.wait_for_function("() => !document.querySelector('main').ariaBusy")


def wait_redrawn(page):
    """The second poll from now begins after the first has been drawn."""
    for _ in range(2):
        with page.expect_request("**/api/pulse"):
            pass


def open_source(page, name):
    page.evaluate("name => location.hash = `#tree?source=${name}`", name)
    expect((source := page.get_by_role("article", name=name)).locator(".opened")).to_be_visible()
    return source


def open_tool(page, name):
    view(page, "Tools")
    page.get_by_label("Search tools").fill(name)
    page.get_by_role("link", name=f"{name} ").click()
    expect(tool := page.get_by_role("region", name=name)).to_be_visible()
    return tool


def try_tool(page, name, **fields):
    tool = open_tool(page, name)
    for key, text in fields.items():
        field(tool, key).fill(text)
    press(tool, "Call")
    return page.locator(".result")
