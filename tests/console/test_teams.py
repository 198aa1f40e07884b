"""Through nginx and a balancer, for the owner and for those who may only approve."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console.browser import button, open_source, press, rows, try_tool, view
from tests.docs.manual import text_of
from tests.support import peers
from tests.support.gateway import PROGRAM
from tests.support.outside import require

LEAD = "the-token-of-the-lead"
TWO = {name: FaultyServer().entry() for name in ("one", "two")}
TEAM = {
    "agents": {"bot": {}, "lead": {"token": LEAD, "can_approve": ["one.*"]}},
    "policies": [{"match": "*.echo", "approval": "required"}],
    "limits": {"shutdown_notice_ms": 0},
}


def wait_for_port(process, port):
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.02)
    raise AssertionError(f"{process.args} has ended")


@pytest.fixture
def cluster(gateways, url, tmp_path, monkeypatch):
    """Start two replicas, the first in the test's home, behind a balancer that keeps to neither."""

    def start(**settings):
        monkeypatch.setenv("HERMES_ACTORS_STORE", url)
        ports = [peers.free_port() for _ in range(3)]
        base = f"http://127.0.0.1:{ports[0]}"
        gateways.ask("config", "push", gateways.configure(TWO, public_url=base, **TEAM | settings))
        homes = [{}, {"HERMES_ACTORS_HOME": str(tmp_path / "other")}]
        for port, home in zip(ports[1:], homes, strict=True):
            command = [*PROGRAM, "run", "--listen", f"127.0.0.1:{port}"]
            wait_for_port(gateways.spawn(*command, env=os.environ | home), port)
            assert httpx2.get(f"http://127.0.0.1:{port}/healthz").is_success
        text = re.sub(r".*(stick match|server three).*\n", "", text_of("docs/haproxy.cfg"))
        text = re.sub(r":890(\d)", lambda it: f":{ports[int(it[1])]}", text)
        (config := tmp_path / "haproxy.cfg").write_text(text.replace(" check inter 1s", ""))
        require(program := shutil.which("haproxy", path="/usr/sbin:/usr/bin"), "HAProxy is missing")
        wait_for_port(gateways.spawn(program, "-db", "-n", "500", "-f", config), ports[0])
        return base, os.environ | homes[1]

    return start


@pytest.mark.parametrize("path", ["", "/tools"])
def test_behind_nginx(page, gateways, tmp_path, path):
    """With no path, nginx is left at its defaults and the gateway knows nothing of it."""
    outer, inner = peers.free_port(), peers.free_port()
    base = f"http://localhost:{outer}{path}"
    plain = "server { listen 127.0.0.1:8900; location / { proxy_pass http://127.0.0.1:8901; } }"
    text = text_of("docs/nginx.conf") if path else plain
    text = re.sub(r":890(\d)", lambda it: f":{inner if int(it[1]) else outer}", text)
    config = gateways.configure(**{"public_url": base} if path else {})
    gateways.start(config, "--listen", f"127.0.0.1:{inner}")
    wait_for_port(gateways.spawn(*peers.nginx(tmp_path, text)), outer)
    page.goto(f"{base}#{gateways.link().partition('#')[2]}")
    expect(try_tool(page, "one.echo", text="through")).to_have_text("okthrough")


def test_the_owner_runs_all_replicas_through_a_balancer(page, gateways, cluster):
    _, other = cluster()
    page.goto(gateways.ask("console")["public_url"])
    for word in ("first", "second"):
        result = try_tool(page, "one.fail", text=word)
        expect(result).to_have_text(f"failed{word}")

    # A read that is under way at either replica is there.
    for env in (os.environ, other):
        gateways.spawn(*PROGRAM, "call", "two.sleep", '{"seconds": 600}', env=env)
    view(page, "Calls")
    page.get_by_label("Outcome", exact=True).select_option("running")
    expect(rows(page)).to_have_count(2)
    view(page, "Overview")
    expect(page.locator("figcaption").first).to_have_text("Calls22 failed")

    source = open_source(page, "one")
    press(source, "Restart")
    expect(page.get_by_role("log")).to_contain_text("one is being restarted at 2 replicas.")
    expect(source.locator(".instance", has_text="Replica")).to_contain_text("Restarts")
    expect(source.locator(".instance", has_text="For ").first).to_contain_text("Restarts")


def decide_as_an_approver(page, gateways, name):
    """Of three held calls, it may decide on one."""
    expect(page.get_by_role("navigation", name="Views").get_by_role("link")).to_have_count(1)
    expect(page.get_by_role("banner")).to_contain_text(name)
    gateways.start_call("two.echo", "--agent", "bot", text="another tool")
    gateways.start_call("one.echo", "--agent", name, text="its own")
    waiting = gateways.start_call("one.echo", "--agent", "bot", text="to decide")
    while len(gateways.ask("approvals")) < 3:
        assert waiting.poll() is None
    expect(page.get_by_role("article")).to_have_text([re.compile("to decide")])
    button(page, "Always…").click()
    press(page, "Yes, always")
    expect(page.get_by_role("article")).to_have_text([re.compile(f"Approved for always by {name}")])
    assert "to decide" in waiting.stdout.read()
    page.get_by_role("link", name="Grants").click()
    expect(page.get_by_role("article")).to_contain_text(f"Granted by {name}")

    gateways.run("agents", "suspend", name)
    expect(page.locator("#link")).to_have_text("locked")


def test_a_person_signs_in_through_a_balancer_and_sees_only_what_they_may_decide(
    page, gateways, cluster, provider
):
    roles = {"leads": {"groups": ["leads"], "can_approve": ["one.*"]}, "eng": {"groups": ["eng"]}}
    base, _ = cluster(auth={"issuer": provider, "scopes": ["mcp"]}, roles=roles)
    # The provider's own pages ask for a font from outside.
    page.context.route(lambda url: "127.0.0.1" not in url, lambda route: route.abort())
    for login in ("bob+eng", "ada+leads"):
        page.context.clear_cookies()
        page.goto(base)
        page.get_by_role("link", name="Sign in").click()
        page.locator("[name=login]").fill(login)
        page.locator("[name=password]").fill("any")
        for label in ("Sign-in", "Continue"):
            button(page, label).click()
        if login == "bob+eng":
            expect(page.locator("body")).to_contain_text("bob@example.com has no `can_approve`")
    decide_as_an_approver(page, gateways, "ada@example.com")


def test_an_agent_enters_with_its_token(page, gateways, home):
    address = f"127.0.0.1:{peers.free_port()}"
    gateways.start(gateways.configure(TWO, **TEAM), "--listen", address)
    page.goto(f"http://{address}")
    for token, problem in [
        ("wrong", "This needs"),
        ((home / "owner-token").read_text().strip(), "stays out of browsers"),
    ]:
        page.get_by_label("token").fill(token)
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text(problem)
    page.get_by_label("token").fill(LEAD)
    press(page, "Enter")
    expect(page.locator("#link")).to_have_text("live")
    assert LEAD not in page.evaluate("JSON.stringify(sessionStorage)")
    decide_as_an_approver(page, gateways, "lead")
