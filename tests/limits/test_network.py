"""What bounds an agent on the network, a console's tab, and a question to OSV or a provider."""

import json
import resource
import shutil
import subprocess
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from importlib.resources import files
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import Overloaded, load_config, open_gateway
from hermes_actors._admin.console import endpoint, passes
from hermes_actors._calls import shares
from hermes_actors._config.live import Proof
from hermes_actors._observe.redaction import Redactor
from hermes_actors._program.serving import serve
from hermes_actors._shares import has_room
from hermes_actors._sources.mcp import malware, packages
from hermes_actors._store.engines.database import Database
from hermes_actors._store.leases import Lease
from hermes_actors._store.store import open_store
from hermes_actors._store.tables import agents
from hermes_actors._store.tables.passes import Pass
from tests.chaos.rig import AGES, until
from tests.limits.test_teams import config_of
from tests.limits.test_times import jump, standing_still
from tests.limits.test_waits import still_until
from tests.sources.test_malware import osv  # noqa: F401
from tests.support import peers
from tests.support.gateway import open_run, report, write_config
from tests.support.web import bearer, open_http
from tests.teams.conftest import issuer  # noqa: F401
from tests.teams.people import post

pytestmark = pytest.mark.slow

TOKEN = "t" * 32
BOT = {"bot": {"token": TOKEN}}
LOOPBACK = "127.0.0.1:0"


@asynccontextmanager
async def open_served(rig, servers=None, **settings):
    """Yield the address of all that `run` serves, on the test's clock."""

    async def on_listening(core, port):
        addresses.append(f"http://127.0.0.1:{port}")

    addresses, path = [], write_config(rig.folder, servers, port=0, **settings)
    options = {"load": lambda: load_config(path), "on_listening": on_listening}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: serve(load_config(path), rig.home, Redactor(), **options))
        yield (await until(lambda: addresses))[0]
        nursery.cancel_scope.cancel()


async def status_on(stream, path, token=None):
    proof = f"authorization: Bearer {token}\r\n" if token else ""
    await stream.send_all(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n{proof}\r\n".encode())
    return int((await stream.receive_some()).split()[1])


async def connect(stack, url):
    stream = await trio.open_tcp_stream("127.0.0.1", urlsplit(url).port)
    return await stack.enter_async_context(stream)


def shares_of(**settings):
    return shares.Shares(SimpleNamespace(config=config_of(**settings)))


def test_the_owner_has_the_whole_limit_and_a_sixteenth_when_that_is_taken():
    assert [has_room(1024, it, it, is_owner=True) for it in (1023, 1024)] == [True, False]
    assert [has_room(1024, 1024 + it, it, is_owner=True) for it in (63, 64)] == [True, False]


@pytest.mark.parametrize(("message", "room"), [(2**27 - 1, 2**29), (2**27 + 1, 2**29 + 4)])
def test_512_mib_or_four_messages_are_in_flight(message, room):
    share = shares_of(max_message_bytes=message).bytes
    share.hold("owner")
    assert [share.has_room("owner", it - 1) for it in (room, room + 1)] == [True, False]


async def test_an_instance_gives_way_after_session_idle_ms(rig):
    limits = {"max_instances": 2, "session_idle_ms": 5000}
    entries = {name: rig.server().entry() for name in ("one", "two")}
    async with rig.open({"agents": BOT, "limits": limits}, **entries) as gateway:
        await gateway.wait_started()
        with standing_still(rig):
            await gateway.call("one.whoami", agent="bot")
            await jump(rig, 4.9)
            with pytest.raises(Overloaded, match="max_instances"):
                await gateway.call("two.whoami", agent="bot")
            await jump(rig, 0.2)
        assert not (await gateway.call("two.whoami", agent="bot")).is_error


async def test_an_answer_of_16_kib_needs_no_share():
    def pad(size: int):
        return "x" * size

    async def answer(size):
        return await post(
            http, gateway.url, TOKEN, "tools/call", name="pad", arguments={"size": size}
        )

    config = config_of(agents=BOT, limits={"max_bytes_in_flight": 1000})
    async with open_gateway(config, tools=[pad], listen=LOOPBACK) as gateway, open_http() as http:
        room = 16 * 1024 - len((await answer(1)).content) + 1
        assert len((await answer(room)).content) == 16 * 1024
        assert "16,385 bytes was dropped" in (await answer(room + 1)).json()["error"]["message"]


@pytest.mark.parametrize(("descriptors", "kept"), [(10_000, 2 * 2 + 256), (40, 20)])
async def test_the_oldest_stranger_makes_room(monkeypatch, descriptors, kept):
    monkeypatch.setattr(shares, "file_limit", lambda: descriptors)
    config = config_of(limits={"max_connections": 2})
    async with open_gateway(config, listen=LOOPBACK) as gateway, AsyncExitStack() as stack:
        oldest, second, *_, newest = [await connect(stack, gateway.url) for _ in range(kept)]
        assert [await status_on(it, "/healthz") for it in (newest, oldest)] == [200, 200]
        await connect(stack, gateway.url)
        with trio.fail_after(30):
            assert b"HTTP" not in b"".join([it async for it in oldest])
        assert await status_on(second, "/healthz") == 200


async def test_agents_connections_take_a_third_of_the_descriptors(home, monkeypatch):
    monkeypatch.setattr(shares, "file_limit", lambda: 36)
    async with open_gateway(config_of(), listen=LOOPBACK) as gateway, AsyncExitStack() as stack:
        owner = (home / "owner-token").read_text().strip()
        streams = [await connect(stack, gateway.url) for _ in range(13)]
        assert [await status_on(it, "/metrics", owner) for it in streams] == [200] * 12 + [503]


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux shows another process's limits")
@pytest.mark.parametrize(("allowed", "raised"), [(1063, 1063), (1065, 1024 + 4 * 10)])
async def test_run_raises_its_limit_on_descriptors(tmp_path, allowed, raised):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, allowed))

    path = write_config(tmp_path, limits={"max_connections": 10})
    async with open_run(path, "--listen", LOOPBACK, preexec_fn=lower) as gateway:
        await gateway.wait_listening()
        assert resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE) == (raised, allowed)


@pytest.mark.parametrize(
    ("refusals", "size", "seconds"),
    [
        (["max_tasks"], 0, 0.005),
        (["max_bytes_in_flight"], 0, 1),
        ([], 1_000_000, 0.02),
        (["max_tasks"] * 399, 0, 1.995),
        (["max_tasks"] * 400, 0, 2),
        (["max_tasks"] * 401, 0, 2),
    ],
)
async def test_a_request_is_put_off_by_up_to_2_s(autojump_clock, refusals, size, seconds):
    await (turns := shares_of()).take_turn("bot", size)
    for limit in refusals:
        turns.note_refusal(limit, "bot")
    await turns.take_turn("bot", 0)
    assert trio.current_time() == pytest.approx(seconds)


async def test_the_others_have_a_head_start_of_3_ms(autojump_clock):
    await (turns := shares_of()).take_turn("calm", 0)
    await turns.give_way("hasty")
    assert trio.current_time() == 0.003


async def test_a_refusal_is_logged_again_after_a_minute_with_none(mock_clock, caplog):
    turns = shares_of()
    for seconds, count in [(0, 1), (59.9, 1), (59.9, 1), (60.1, 2)]:
        mock_clock.jump(seconds)
        turns.note_refusal("max_tasks", "bot")
        assert caplog.text.count("bot is refused") == count


async def test_the_issuers_clock_may_be_10_s_ahead(issuer):  # noqa: F811
    async def status(ahead):
        while True:  # A token tells whole seconds, so a try counts only within one second.
            now = int(time.time())
            response = await post(http, gateway.url, issuer.token(iat=now + ahead))
            if int(time.time()) == now:
                return response.status_code

    config = config_of(**issuer.settings())
    async with open_gateway(config, listen=LOOPBACK) as gateway, open_http() as http:
        assert [await status(10), await status(11)] == [200, 401]


async def test_a_revocation_ends_a_persons_tokens_of_the_next_10_s(issuer, monkeypatch):  # noqa: F811
    async def status(seconds):
        return (await post(http, gateway.url, issuer.token(iat=then + seconds))).status_code

    config, then = config_of(**issuer.settings()), int(time.time()) - 100
    async with open_gateway(config, listen=LOOPBACK) as gateway, open_http() as http:
        assert await status(0) == 200
        monkeypatch.setattr(agents, "time", SimpleNamespace(time=lambda: then))
        await gateway._core.store.writer.run(agents.revoke, "ada@example.com", None)
        await until(lambda: gateway._core.live.roster.members["ada@example.com"].valid_from)
        assert [await status(10), await status(11)] == [401, 200]


def test_a_token_is_listed_for_30_days_after_its_end(home, monkeypatch):
    monkeypatch.setattr(agents, "time", clock := SimpleNamespace(time=lambda: 1000))
    with closing(Database(home)) as database:
        database.run_blocking(agents.issue, "old")
        database.run_blocking(agents.revoke, "old", None)
        for over in (0, 1):
            clock.time = lambda over=over: 1000 + 30 * 86400 + over
            database.run_blocking(agents.issue, "new")
            tokens = database.run_blocking(lambda db: db.rows("SELECT agent FROM tokens"))
            assert any(it["agent"] == "old" for it in tokens) == (not over)


async def test_the_form_on_a_login_page_has_16_kib(rig, api):
    servers = {"notes": {"url": f"{api.url}/mcp", "oauth": {"per_agent": True}, "lazy": True}}
    async with open_served(rig, servers, agents=BOT) as address, open_http() as browser:
        for size, status in [(16 * 1024, 401), (16 * 1024 + 1, 413)]:
            form = "token=wrong".rjust(size, "&")
            page = await browser.post(f"{address}/login/notes?for=bot", content=form)
            assert page.status_code == status


@pytest.mark.parametrize("seconds", [4.9, 5.1])
async def test_oauth_metadata_is_looked_for_through_5_s(rig, api, seconds):
    """The first address answers late, and the second has the metadata."""
    place, late = "/.well-known/oauth-protected-resource", trio.Event()
    api.answers = {"/mcp": (401, {}, b""), f"{place}/mcp": late}
    api.answers[place] = 200, {}, b'{"authorization_servers": []}'
    async with rig.open() as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            entry = {"url": f"{api.url}/mcp", "protocol": "legacy"}
            config = load_config({"mcp_servers": {"one": entry}})
            nursery.start_soon(gateway.reload, config)
            await still_until(lambda: any(place in it[0] for it in api.requests))
            await jump(rig, seconds)
            late.set()
            await still_until(lambda: gateway.sources()["one"].last_error)
            assert (gateway.sources()["one"].state == "needs login") == (seconds < 5)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("accept", "padding"), [("text/event-stream", b": \n\n"), ("application/json", b"\n")]
)
async def test_a_quiet_request_gets_a_few_bytes_every_10_s(rig, accept, padding):
    async def wait():
        begun.set()
        await trio.sleep(AGES)

    async def read():
        await post(http, gateway.url, TOKEN, "tools/call", {"accept": accept}, name="wait")

    async def note(response):
        async for chunk in response.aiter_raw():
            chunks.append(chunk)

    chunks, begun, config = [], trio.Event(), config_of(agents=BOT)
    async with (
        open_gateway(config, tools=[wait], listen=LOOPBACK) as gateway,
        open_http(event_hooks={"response": [note]}) as http,
        trio.open_nursery() as nursery,
    ):
        with standing_still(rig):
            nursery.start_soon(read)
            while not begun.is_set():  # A write's claim lingers a moment for others to join it.
                await jump(rig, 0.0001)
                await wait_all_tasks_blocked(0.005)
            for count in (0, 1):
                await jump(rig, 9.5)
                await wait_all_tasks_blocked(0.02)
                assert chunks == [padding] * count
                await jump(rig, 0.6)
                await still_until(lambda count=count: len(chunks) > count)
        nursery.cancel_scope.cancel()


async def test_a_tabs_token_ends_after_12_hours(rig, monkeypatch):
    clock, began = SimpleNamespace(time=lambda: began), time.time()
    for module in (endpoint, passes):
        monkeypatch.setattr(module, "time", clock)
    approver = {"bot": {"token": TOKEN, "can_approve": True}}
    async with open_served(rig, agents=approver) as address, open_http(base_url=address) as http:
        ticket = (await report("console"))["url"].partition("/#enter=")[2]
        proofs = {"ticket": ticket}, {"token": TOKEN}
        tabs = [(await http.post("/api/enter", json=it)).json()["token"] for it in proofs]
        for seconds, status in [(12 * 3600 - 0.1, 200), (12 * 3600 + 0.1, 401)]:
            clock.time = lambda seconds=seconds: began + seconds
            for tab in tabs:
                assert (await http.post("/api/pulse", headers=bearer(tab))).status_code == status


async def test_another_replica_heeds_a_sign_out_within_2_s(home, mock_clock):
    holder = Pass("owner", Proof(), time.time() + AGES)
    with open_store(home, Lease(), ()) as store:
        here, there = passes.Passes(store), passes.Passes(store)
        token = await here.issue_token(holder, is_public=True)
        assert await there.find(token)
        await here.end(token)
        for seconds, found in [(2, holder), (0.001, None)]:
            mock_clock.jump(seconds)
            assert await there.find(token) == found


async def test_a_gateway_remembers_10000_tokens(home, mock_clock):
    holder = Pass("owner", Proof(), time.time() + AGES)
    with open_store(home, Lease(), ()) as store:
        known = passes.Passes(store)
        tokens = [await known.issue_token(holder, is_public=False) for _ in range(10_001)]
        assert [await known.find(it) for it in tokens[:2]] == [None, holder]


# What the page's modules need of a browser, with a clock that only `pass` moves on.
BROWSER = """
let now = 0;
const alarms = new Map();
const pass = async (milliseconds) => {
  now += milliseconds;
  for (const [ring, at] of alarms) if (at <= now && alarms.delete(ring)) ring();
  await new Promise(setImmediate);
};
globalThis.setTimeout = (ring, milliseconds) => alarms.set(ring, now + milliseconds) && ring;
globalThis.clearTimeout = (ring) => alarms.delete(ring);
globalThis.addEventListener = () => {};
globalThis.location = { hash: "" };
globalThis.document = { querySelectorAll: () => [] };
Object.defineProperty(globalThis, "sessionStorage", { value: { getItem: () => null } });
performance.now = () => now;
AbortSignal.timeout = (milliseconds, ender = new AbortController()) =>
  setTimeout(() => ender.abort(), milliseconds) && ender.signal;
const seen = [];
"""
PRESSES = """
const { action } = await import("./presses.js");
const button = action("Go", "it", { work: () => seen.push(now) });
for (const milliseconds of [0, 999, 1]) await pass(milliseconds).then(button.attributes.onclick);
"""
SILENCE = """
globalThis.fetch = (_, { signal }) => new Promise((_, fail) => (signal.onabort = fail));
(await import("./api.js")).ask("pulse").catch((error) => seen.push(now, error.message));
for (const milliseconds of [14_999, 1, 1]) await pass(milliseconds);
"""
CARDS = """
const view = await import("./approvals.js");
const ids = Array.from({ length: %d }, (_, number) => `call-${number}`);
const same = { kind: "call", agent: "bot", tool: "one.echo", details: "{}", asked_at: 0 };
const endings = Object.fromEntries(ids.map((id) => [id, { decision: "deny" }]));
const headers = new Map([["hermes-actors-replica", "one"]]);
let shown;
for (const questions of [ids.map((id) => ({ ...same, id })), []]) {
  const json = async () => ({ questions, endings });
  globalThis.fetch = async () => ({ ok: true, headers, json });
  shown = JSON.stringify(view.render(await view.load({})));
}
seen.push(...new Set(shown.match(/call-\\d+/g)));
"""


def seen_by(script, folder):
    page = shutil.copytree(files("hermes_actors._admin.console") / "page", folder / "page")
    (page / "package.json").write_text('{"type": "module"}')
    (page / "limit.js").write_text(f"{BROWSER}{script}console.log(JSON.stringify(seen));")
    return json.loads(subprocess.check_output([peers.node(), page / "limit.js"], timeout=60))


@pytest.mark.parametrize("count", [1000, 1001])
def test_a_form_holds_the_defaults_of_1000_fields(tmp_path, count):
    properties = {f"p{it}": {"type": "string", "default": "x"} for it in range(count)}
    script = f"""
    const {{ fieldOf }} = await import("./schema.js");
    const {{ newDraft, jsonOf }} = await import("./draft.js");
    const properties = {json.dumps(properties)};
    const draft = newDraft(fieldOf({{ type: "object", properties }}));
    seen.push(Object.keys(JSON.parse(jsonOf(draft))).length);
    """
    assert seen_by(script, tmp_path) == [1000]


def test_a_button_is_out_of_service_for_1_s(tmp_path):
    assert seen_by(PRESSES, tmp_path) == [0, 1000]


def test_the_page_waits_15_s_for_its_gateway(tmp_path):
    assert seen_by(SILENCE, tmp_path) == [15_000, "Nothing was sent: the gateway is away."]


@pytest.mark.parametrize("count", [50, 51])
def test_50_cards_that_have_ended_stay(tmp_path, count):
    assert seen_by(CARDS % count, tmp_path) == [f"call-{it}" for it in range(count - 50, count)]


@pytest.fixture
def lookups(osv, tmp_path, monkeypatch):  # noqa: F811
    """This machine's own registries have no say."""
    monkeypatch.setattr(packages, "SYSTEM_FOLDERS", ())
    monkeypatch.setenv("HOME", str(tmp_path))
    return osv


@pytest.mark.parametrize(
    ("seconds", "runs", "is_found"),
    [(0.9, False, True), (1.1, True, True), (14.9, True, True), (15.1, True, False)],
)
async def test_a_start_waits_1_s_for_osv_and_a_lookup_15_s(
    rig, lookups, caplog, seconds, runs, is_found
):
    lookups.may_answer = trio.Event()
    config = write_config(rig.folder, {"one": lookups.entry}, osv_url=lookups.url)
    async with open_gateway(config_of()) as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            nursery.start_soon(gateway.reload, load_config(config))
            await still_until(lambda: lookups.asked)
            await jump(rig, seconds)
            await still_until(lambda: not runs or gateway.sources()["one"].state == "running")
            lookups.may_answer.set()
            await still_until(lambda: "OSV" in caplog.text)
        nursery.cancel_scope.cancel()
    expected = "killed after it had started" if runs else "has not been run"
    assert (expected if is_found else "none came within 15 s") in caplog.text


@pytest.mark.parametrize(("status", "seconds"), [(200, 3600), (503, 60)])
async def test_osv_is_asked_again_after_an_hour_or_a_minute(lookups, monkeypatch, status, seconds):
    monkeypatch.setattr(malware, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(malware, "time", clock := SimpleNamespace())
    lookups.status = status
    for now, count in [(0, 1), (seconds - 0.1, 1), (seconds + 0.1, 2)]:
        clock.time = lambda now=now: now
        await lookups.error()
        assert len(lookups.asked) == count


@pytest.mark.parametrize("count", [10, 11])
async def test_osv_is_asked_for_10_pages(lookups, monkeypatch, caplog, count):
    monkeypatch.setattr(malware, "_PATIENCE_SECONDS", 60)
    lookups.pages[:0] = [{"next_page_token": str(it)} for it in range(1, count)]
    assert ("MAL-2026-1" in str(await lookups.error())) == (count == 10)
    assert len(lookups.asked) == 10
    assert ("its answer has over 10 pages" in caplog.text) == (count == 11)


@pytest.mark.parametrize("over", [0, 1])
async def test_a_page_from_osv_has_16_mb(lookups, monkeypatch, caplog, over):
    monkeypatch.setattr(malware, "_PATIENCE_SECONDS", 60)
    [page] = lookups.pages
    page["more"] = "x" * (16 * 2**20 + over - len(json.dumps(page | {"more": ""})))
    assert ("MAL-2026-1" in str(await lookups.error())) == (not over)
    assert ("over the limit of 16,777,216 bytes" in caplog.text) == over
