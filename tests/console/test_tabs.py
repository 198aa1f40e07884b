"""A tab and its gateway: who gets in, what the tab holds, and what it does when that is gone."""

import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2
import pytest
from playwright.sync_api import expect

from hermes_actors.testing import freeze
from tests.console.browser import button, open_source, press, try_tool, view
from tests.support.peers import free_port


def token_of(page):
    return page.evaluate("sessionStorage.getItem('token')")


def status_of(url, token):
    return httpx2.post(url, headers={"authorization": f"Bearer {token}"}).status_code


def test_a_tab_says_what_to_run_when_the_gateway_that_connect_started_is_restarted(page, gateways):
    link = gateways.serving("connect", "--config", config := gateways.configure())
    page.goto(gateways.link())
    source, first = open_source(page, "one"), gateways.ask("tree")["pid"]
    expect(page.get_by_role("main")).to_contain_text(f"pid {first}")
    link.stdin.close()
    link.wait()
    gateways.run("stop")

    expect(page.locator("#link")).to_have_text("away")
    expect(page.locator("#trouble")).to_contain_text(
        re.compile(r"is from \d.*hermes-actors console")
    )
    expect(source.locator(".badge").first).to_have_css("filter", "grayscale(1)")
    gateways.serving("connect", "--config", config)
    fresh = gateways.link()
    assert urlsplit(fresh).port == urlsplit(page.url).port
    expect(page.get_by_role("main")).to_contain_text(re.compile("is locked.*hermes-actors console"))
    page.goto(fresh)
    open_source(page, "one")
    expect(page.get_by_role("main")).to_contain_text(f"pid {gateways.ask('tree')['pid']}")


@pytest.mark.parametrize("is_shared", [False, True])
def test_what_a_tab_or_a_link_holds_ends_with_its_gateway(page, gateways, enter, home, is_shared):
    """A program that takes the port in between could have been sent either."""
    options = ["--listen", f"127.0.0.1:{free_port()}"] * is_shared
    process = enter(None, *options)
    token, ticket = token_of(page), gateways.link().partition("/#enter=")[2]
    base = f"http://127.0.0.1:{(port := urlsplit(page.url).port)}"
    assert (home / "owner-token").read_text().strip() not in token
    assert status_of(f"{base}/api/pulse", token) == 200
    process.kill()
    process.wait()
    gateways.start(gateways.configure(), *options)
    assert urlsplit(gateways.link()).port == port
    assert status_of(f"{base}/api/pulse", token) == 401
    assert httpx2.post(f"{base}/api/enter", json={"ticket": ticket}).status_code == 401


def test_a_tab_at_the_public_url_carries_on_after_a_restart(page, gateways):
    address = f"127.0.0.1:{free_port()}"
    start = gateways.configure(public_url=f"http://{address}"), "--listen", address
    process = gateways.start(*start)
    page.goto(gateways.ask("console")["public_url"])
    expect(page.locator("#link")).to_have_text("live")
    process.kill()
    expect(page.locator("#link")).to_have_text("away")
    gateways.start(*start)
    expect(page.locator("#link")).to_have_text("live")


def test_a_link_works_once_and_a_tabs_token_opens_only_the_console(page, gateways, enter):
    enter(None, "--listen", f"127.0.0.1:{(port := free_port())}")
    assert "enter" not in page.url
    link = gateways.link()
    for outcome in ("live", "locked"):
        (other := page.context.new_page()).goto(link)
        expect(other.locator("#link")).to_have_text(outcome)
    expect(other.get_by_role("main")).to_contain_text(re.compile("has been used.*actors console"))

    base, token = f"http://127.0.0.1:{port}", token_of(page)
    assert [status_of(f"{base}/{it}", token) for it in ("api/pulse", "mcp")] == [200, 401]
    button(page, "Sign out").click()
    expect(page.locator("#link")).to_have_text("locked")
    assert (status_of(f"{base}/api/pulse", token), token_of(page)) == (401, None)

    # A tab whose token has ended does not go on filling the audit trail with refusals.
    with page.expect_request(lambda request: token in request.headers.get("authorization", "")):
        page.evaluate("token => sessionStorage.setItem('token', token)", token)
    page.wait_for_function("() => !sessionStorage.getItem('token')")


def test_a_call_fails_while_the_gateway_is_down(page, gateways, enter):
    process = enter()
    expect(result := try_tool(page, "one.echo", text="first")).to_have_text("okfirst")
    process.kill()
    expect(page.locator("#link")).to_have_text("away")
    press(page, "Call")
    expect(result).to_have_text("failedNothing was sent: the gateway is away.")

    process = enter()
    with page.expect_response("**/api/outcome"):
        try_tool(page, "one.sleep", seconds="600")
    process.kill()
    expect(result).to_contain_text(re.compile("^failed.*may have run"))


def test_what_needs_no_store_works_while_that_is_away(page, enter, own_postgres, store_key):
    enter(store=own_postgres.new_database())
    own_postgres.stop()
    expect(page.get_by_role("article", name="More may need attention")).to_be_visible()
    expect(try_tool(page, "one.echo", text="still")).to_have_text("okstill")
    press(open_source(page, "one"), "Restart")
    expect(page.get_by_role("log")).to_contain_text("is being restarted. The store is away")

    # Only the store could tell whether this token is good, so the tab keeps it.
    page.evaluate("sessionStorage.setItem('token', 'hac_from_another_replica')")
    expect(page.get_by_role("main")).to_contain_text("this tab cannot be recognized")
    assert token_of(page) == "hac_from_another_replica"
    own_postgres.start()
    expect(page.locator("#link")).to_have_text("locked")


def test_every_view_says_that_the_home_is_gone(page, enter, home):
    process = enter()
    expect(page.locator("#trouble")).to_be_empty()
    with freeze(process.pid):  # Or it would make files anew while they are being deleted.
        shutil.rmtree(home)
    expect(page.get_by_role("article", name="cannot keep its state")).to_contain_text("check")
    for name in ("Tree", "Approvals"):
        view(page, name)
        expect(page.locator("#trouble")).to_contain_text(f"{home} was deleted")


class Squatter(BaseHTTPRequestHandler):
    """Another program's site, whose service worker answers for every later page of its origin."""

    def do_GET(self):
        is_worker = self.path == "/worker.js"
        self.send_response(200)
        self.send_header("content-type", "text/javascript" if is_worker else "text/html")
        self.end_headers()
        self.wfile.write(b"onfetch = (it) => it.respondWith(new Response('taken'))" * is_worker)


@pytest.mark.skipif(sys.platform == "darwin", reason="There the console has no name of its own")
@pytest.mark.parametrize("has_listener", [False, True])
def test_what_another_program_left_at_the_port_gets_no_link(page, gateways, enter, has_listener):
    options = ["--listen", f"127.0.0.1:{free_port()}"] * has_listener
    (process := enter(None, *options)).terminate()
    process.wait()
    old = urlsplit(page.url)
    with ThreadingHTTPServer(("127.0.0.1", old.port), Squatter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for host in (old.hostname, "localhost", "127.0.0.1"):
            page.goto(f"http://{host}:{old.port}/other")
            page.evaluate("navigator.serviceWorker.register('/worker.js').then(() => null)")
            page.evaluate("navigator.serviceWorker.ready.then(() => null)")
        server.shutdown()
    gateways.start(gateways.configure(), *options)
    page.goto(gateways.link())
    expect(page.locator("#link")).to_have_text("live")
