"""Who the console's API answers, and for how long."""

import json
import math
import time
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from hermes_actors._admin.console.approvals import questions
from hermes_actors._admin.console.passes import Passes
from hermes_actors._admin.console.visit import Visit, follow
from hermes_actors._config.live import Proof
from hermes_actors._config.models import OWNER
from hermes_actors._errors import GatewayError
from hermes_actors._store.leases import Lease
from hermes_actors._store.store import open_store
from hermes_actors._store.tables import approvals
from hermes_actors._store.tables.approvals import Pending, Terms
from hermes_actors._store.tables.passes import MAX_PASSES, Pass
from hermes_actors.testing import FaultyServer
from tests.replicas.cluster import eventually
from tests.support.gateway import open_web_gateway, report, run_command
from tests.support.web import bearer, open_http

AGENTS = {
    "ann": {"token": "a" * 32, "can_approve": ["one.echo"]},
    "bob": {"token": "b" * 32},
    "anyone": {"anonymous": True},
}
FRIEND = "https://friend.example"


@asynccontextmanager
async def open_api(folder):
    """Yield a function that posts, and the headers of the owner's tab and of an approver's."""
    settings = {"agents": AGENTS, "allowed_origins": [FRIEND]}
    settings["policies"] = [{"match": "one.fail", "approval": "required"}]
    async with (
        open_web_gateway(folder, {"one": FaultyServer().entry()}, **settings) as gateway,
        open_http() as http,
    ):

        async def post(path, headers, body=""):
            content = body if isinstance(body, str) else json.dumps(body)
            url = gateway.url.replace("/mcp", f"/{path}")
            return await http.post(url, headers=headers, content=content)

        ticket = (await report("console"))["url"].partition("/#enter=")[2]
        proofs = {"ticket": ticket}, {"token": "a" * 32}
        yield post, *[bearer((await post("api/enter", {}, it)).json()["token"]) for it in proofs]


@pytest.mark.slow
async def test_only_a_tab_is_answered_and_only_from_the_page_itself(tmp_path, home):
    async with open_api(tmp_path) as (post, owner, ann):
        ticket = (await report("console"))["url"].partition("/#enter=")[2]
        for path, headers, body, status in [
            ("api/tree", owner, "", 200),
            ("api/tree", {}, "", 401),
            ("api/tree", bearer("a" * 32), "", 401),
            ("api/tree", bearer(ticket), "", 401),
            ("api/tree", bearer((home / "owner-token").read_text().strip()), "", 401),
            ("api/tree", owner | {"origin": FRIEND}, "", 403),
            ("api/tree", owner | {"origin": FRIEND, "sec-fetch-site": "same-site"}, "", 403),
            ("api/tree", owner | {"host": "other.example"}, "", 403),
            *((f"api/{it}", ann, "", 403) for it in ("tree", "calls", "call", "audit", "figures")),
            ("api/enter", {}, {"ticket": "guess"}, 401),
            ("api/enter", {}, {"ticket": "hal_x"}, 401),
            ("api/enter", {}, {"ticket": owner["authorization"].split()[1]}, 401),
            ("api/enter", {}, {"token": ""}, 401),
            ("api/enter", {}, {"token": "b" * 32}, 403),
            ("api/stop", owner, "", 404),
            ("api/restart", owner, "[", 400),
            ("api/restart", owner, {"name": 1}, 400),
            ("api/restart", owner, {"name": "nobody"}, 400),
            ("api/calls", owner, {"top": "nan_a"}, 400),
            ("api/calls", owner, {"search": "\ud800\0[", "client": "[\\", "source": "*"}, 200),
            ("api/figures", owner, {"span": "ever"}, 400),
            ("api/outcome", owner, {"press": "never"}, 400),
            ("api/decide", owner, {"id": "x", "decision": "once"}, 400),
            ("", {}, "", 405),
            ("%2e%2e/guard.py", {}, "", 404),
        ]:
            response = await post(path, headers, body)
            assert response.status_code == status, (path, headers, body, response.text)
            assert "access-control-allow-origin" not in response.headers
        assert "default-src 'none'" in (await post("", {})).headers["content-security-policy"]


@pytest.mark.slow
async def test_a_request_that_comes_again_makes_no_second_call(tmp_path):
    arguments = json.dumps({"path": str(ledger := tmp_path / "ledger"), "line": "x"})
    async with open_api(tmp_path) as (post, owner, _):

        async def outcome():
            return (await post("api/outcome", owner, {"press": "1"})).json()["outcome"]

        for _ in range(2):
            await post(
                "api/call", owner, {"press": "1", "name": "one.write", "arguments": arguments}
            )
            assert not (await eventually(outcome))["is_error"]
    assert ledger.read_text() == "x\n"


@pytest.mark.slow
async def test_an_approver_cannot_reach_what_it_is_not_shown(tmp_path):
    async with open_api(tmp_path) as (post, owner, ann), trio.open_nursery() as nursery:
        nursery.start_soon(run_command, "call", "one.fail")
        [held] = await eventually(lambda: report("approvals"))
        decision = {"id": held["id"], "decision": "always"}
        assert (await post("api/pulse", ann)).json()["waiting"] == 0
        assert (await post("api/decide", ann, decision)).status_code == 400
        assert (await post("api/decide", owner, decision)).status_code == 200
        told = (await post("api/approvals", ann, {"shown": [held["id"]]})).text
        assert "owner" not in told
        assert (await post("api/grants", ann)).json() == {"grants": []}
        assert (await post("api/revoke", ann, {"id": held["id"]})).status_code == 400
        assert len(await report("approvals", "--grants")) == 1

        await run_command("agents", "revoke", "ann")
        assert (await post("api/pulse", ann)).status_code == 401


async def test_a_ticket_lasts_5_minutes_and_a_token_until_its_end(home, monkeypatch):
    now = 1e9
    monkeypatch.setattr(time, "time", lambda: now)
    with open_store(home, Lease(), ()) as store:
        for seconds, is_good in [(299, True), (301, False)]:
            now = 1e9
            holder = Pass("owner", Proof(), now + 900)
            ticket = await Passes(store).issue_ticket(holder, is_public=True)
            now += seconds
            assert await Passes(store).redeem(ticket) == (holder if is_good else None)
            assert await Passes(store).redeem(ticket) is None
        token = await (passes := Passes(store)).issue_token(holder, is_public=True)
        for now, found in [(1e9 + 899, holder), (1e9 + 901, None)]:  # noqa: B007
            assert [await it.find(token) for it in (passes, Passes(store))] == [found] * 2


async def test_a_route_that_hangs_is_refused_before_the_page_gives_up(autojump_clock):
    async def route(visit):
        await trio.sleep_forever()

    with pytest.raises(GatewayError, match="store may be slow or away"):
        await follow(route, None, {})
    assert trio.current_time() == 10


async def test_a_question_is_told_as_it_ended_before_its_gateway_has_entered_that(home):
    with open_store(home, Lease(), ()) as store:
        visit = Visit(SimpleNamespace(store=store), OWNER, None, None, None)
        form = {"requestedSchema": {"properties": {"n": {"maximum": math.inf}}}}
        for name, age in [("late", 61), ("ran", 0), ("open", 0)]:
            asked = Pending(
                **dict.fromkeys(("id", "request_id", "agent", "tool"), name),
                gateway=store.lease.id,
                kind="elicitation",
                details=form,
                asked_at=(asked_at := time.time() - age),
                expires_at=asked_at + 60,
                subject={},
            )
            await store.writer.run(approvals.ask, asked, Terms(), None)
        await store.writer.run(approvals.close, {"ran": "once"})
        told = await questions(visit, shown=("late", "ran", "pruned"))
    assert told["endings"] == {
        "late": {"decision": "deny", "by": "default, after 60 s"},
        "ran": {"decision": "once", "by": None},
        "pruned": {"decision": "unknown"},
    }
    [waiting] = told["questions"]
    assert '{"maximum":null}' in waiting["details"]


async def test_an_agent_has_100_passes(home):
    with open_store(home, Lease(), ()) as store:
        ends = [time.time() + 900 + number for number in range(MAX_PASSES + 1)]
        issue = partial(Passes(store).issue_token, is_public=True)
        tokens = [await issue(Pass("ann", Proof(), it)) for it in ends]
        assert [bool(await Passes(store).find(it)) for it in tokens[:2]] == [False, True]
