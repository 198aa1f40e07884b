"""What bounds a running gateway's alerts, history, tasks and scripts, and a command's wait."""

import json
import socket
import threading
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import ConfigError, GatewayError, UnknownTool, ValidationError, open_gateway
from hermes_actors._cli import config as config_commands
from hermes_actors._cli import gateway as gateway_commands
from hermes_actors._gateway import notifying
from hermes_actors._gateway.alerts import Alert
from hermes_actors._results.document import Unreadable, matches
from hermes_actors._sources.mcp import connection
from hermes_actors._store.tables import calls, pruning, results, runs, tasks
from tests.chaos.rig import AGES, pid_of, until
from tests.clients.local import open_idle_gateway, open_local
from tests.context.conftest import as_ann
from tests.context.conftest import config_of as with_ann
from tests.context.test_handles import KEY, give, open_handles, text
from tests.context.test_scripts import open_scripts
from tests.limits.test_calls import size_of
from tests.limits.test_store import column, fill, run, run_shared  # noqa: F401
from tests.limits.test_teams import config_of
from tests.limits.test_times import jump, standing_still
from tests.limits.test_waits import still_until
from tests.oauth.conftest import world  # noqa: F401
from tests.observe.test_spans import spans  # noqa: F401
from tests.relay.asking import answering
from tests.relay.test_era_rules import COMPLETE, URL, WITH_URLS, line
from tests.relay.test_tasks import begin, open_client, poll, result_of, task_server
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import report
from tests.support.web import bearer, open_http
from tests.teams.test_alerts import hook  # noqa: F401

pytestmark = pytest.mark.slow

DAY = 24 * 3600


class Stopwatch:
    """It stands in for the module `time`. Only a sleep moves it on."""

    now = 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("section", "key", "least"),
    [
        ("agent", "max_name_length", 32),
        ("agent", "max_result_tokens", 100),
        ("limits", "script_memory_mb", 16),
    ],
)
def test_the_least_value_of_a_key(section, key, least):
    with_ann(**{section: {key: least}})
    with pytest.raises(ConfigError, match=rf"(?s){key}.*{least}"):
        with_ann(**{section: {key: least - 1}})


@pytest.mark.parametrize(("more", "ending"), [(0, ""), (1, "\nAnd 1 more.")])
def test_an_alert_has_1800_characters(more, ending):
    def text_for(size):
        return notifying._message([Alert("limit", "x" * size, {})], more, services)["text"]

    services = SimpleNamespace(store=SimpleNamespace(lease=SimpleNamespace(id="x")))
    opening = f"hermes-actors on {socket.gethostname()}: "
    assert len(text_for(room := 1800 - len(opening + ending))) == 1800
    assert text_for(room + 1) == f"{opening}And {more + 1} more."


async def test_a_name_in_an_alert_has_120_characters(hook):  # noqa: F811
    hook.may_answer.set()
    async with open_gateway(config_of(notify=[hook.url])) as gateway:
        await wait_all_tasks_blocked()
        for name in "a" * 120, "b" * 121:
            gateway._core.calls.shares.note_refusal("max_tasks", name)
        await until(lambda: hook.posts)
    assert [it["agent"] for it in hook.messages[0]["alerts"]] == ["a" * 120, "b" * 120]


@pytest.mark.parametrize("count", [10, 11])
async def test_a_message_holds_10_alerts_of_an_event(hook, count):  # noqa: F811
    hook.may_answer.set()
    async with open_gateway(config_of(notify=[hook.url])) as gateway:
        await wait_all_tasks_blocked()
        for number in range(count):
            gateway._core.calls.shares.note_refusal("max_tasks", str(number))
        await until(lambda: hook.posts)
    assert (len(hook.events), hook.messages[0]["more"]) == (10, count - 10)


async def test_a_target_gets_three_messages_at_once_and_then_one_every_10_s(rig, hook, monkeypatch):  # noqa: F811
    async def deliver(*_):
        sent.append(trio.current_time())

    async def is_sent_within(seconds):
        count = len(sent)
        await jump(rig, seconds)
        await wait_all_tasks_blocked(0.02)
        return len(sent) > count

    sent = []
    monkeypatch.setattr(notifying, "deliver", deliver)
    async with open_gateway(config_of(notify=[hook.url])) as gateway:
        with standing_still(rig):
            await wait_all_tasks_blocked()
            began = trio.current_time()
            for number, due in enumerate([0.2, 0.41, 0.62, 10, 20]):
                gateway._core.calls.shares.note_refusal("max_tasks", str(number))
                assert not await is_sent_within(began + due - 0.01 - trio.current_time())
                await jump(rig, 0.02)
                await still_until(lambda number=number: len(sent) > number)


@pytest.mark.parametrize("asked", [299, 300, 301])
async def test_a_retry_after_counts_up_to_300_s(rig, api, home, monkeypatch, asked):
    async def noted(*arguments):
        steps.append("began")
        try:
            await post(*arguments)
        finally:
            steps.append("ended")

    steps, post = [], notifying._post
    monkeypatch.setattr(notifying, "_post", noted)
    api.answers["/"] = 429, {"retry-after": asked}, b""
    async with open_gateway(config_of(notify=[api.url])) as gateway, trio.open_nursery() as nursery:
        [target], store = gateway._core.config.notify, gateway._core.store
        services, alerts = SimpleNamespace(store=store, home=home), [Alert("limit", "", {})]
        with standing_still(rig):
            nursery.start_soon(notifying.deliver, target, alerts, 0, services)
            await still_until(lambda: "ended" in steps)
            await jump(rig, min(asked, 300) - 0.1)
            assert steps == ["began", "ended"]
            await jump(rig, 0.2)
            await still_until(lambda: len(steps) == 4)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(("seconds", "last"), [(9.9, [2]), (10.1, [1, 1])])
async def test_100_refusals_in_10_s_are_listed(rig, seconds, last):
    async with open_gateway(config_of()) as gateway:
        with standing_still(rig):
            for number in range(102):
                if number == 100:
                    await jump(rig, seconds)
                with pytest.raises(UnknownTool):
                    await gateway.call("nothing")
    assert sorted(it["count"] for it in await report("calls", "--all")) == [1] * 100 + last


@pytest.mark.parametrize(("seconds", "last"), [(9.9, [2]), (10.1, [1, 1])])
async def test_10_wrong_tokens_in_10_s_are_listed(rig, seconds, last):
    async with open_gateway(config_of(), listen="127.0.0.1:0") as gateway, open_http() as http:
        with standing_still(rig):
            for number in range(12):
                if number == 10:
                    await jump(rig, seconds)
                assert (await http.post(gateway.url, headers=bearer("wrong"))).status_code == 401
    assert sorted(it["count"] for it in await report("audit", "--all")) == [1] * 10 + last


async def test_an_event_has_4000_characters_of_detail():
    async with open_gateway(config_of()) as gateway:
        for size in (4000, 4001):
            gateway._core.calls.journal.audit("login", "é" * size)
    assert [it["detail"] for it in await report("audit", "--kind", "login")] == ["é" * 4000] * 2


def record_of(name, ended_at, **fields):
    record = dict.fromkeys(["gateway", "session_id", "agent", "client", "project", "tool"], "x")
    record |= {"request_id": name, "script": None, "count": 1, "tokens": 0, "is_write": True}
    record |= {"version": 2, "outcome": "outcome_unknown", **fields}
    return calls.as_row(record, json.dumps(record).encode(), (ended_at, ended_at), 1)


@pytest.mark.parametrize(("seconds", "kept"), [(DAY - 1, ["old", "new"]), (DAY + 1, ["new"])])
def test_a_jump_of_the_clock_is_believed_after_a_day(run, monkeypatch, seconds, kept):  # noqa: F811
    run(fill, "calls", [record_of("old", DAY), record_of("new", 41 * DAY)])
    monkeypatch.setattr(pruning, "time", SimpleNamespace(time=lambda: 41 * DAY + seconds))
    for cut in run(pruning.plan, pruning.CALLS, 30 * DAY, 2**20):
        run(pruning.step, cut)
    assert set(run(column, "calls", "request_id")) == set(kept)


@pytest.mark.parametrize(
    ("ages", "counted"), [(range(1000), 1000), (range(1001), 1000), ([DAY - 1, DAY + 1], 1)]
)
def test_1000_writes_of_the_last_day_are_in_doubt(run, monkeypatch, ages, counted):  # noqa: F811
    monkeypatch.setattr(runs, "time", SimpleNamespace(time=lambda: 2 * DAY))
    run(fill, "calls", [record_of(str(age), 2 * DAY - age) for age in ages])
    assert len(run(runs.writes_in_doubt)) == counted


@pytest.mark.parametrize("store", ["run", "run_shared"])
def test_no_number_of_reads_hides_a_write_in_doubt(request, store):
    in_store, now = request.getfixturevalue(store), time.time()
    reads = [record_of(f"read {it}", now - 1, is_write=False) for it in range(2000)]
    writes = [record_of("tied", now - 1), record_of("of 0.1.0", now - 2, is_write=None)]
    in_store(fill, "calls", [*reads, *writes, record_of("also tied", now - 1)])
    found = [it["request_id"] for it in in_store(runs.writes_in_doubt)]
    assert found == ["tied", "also tied", "of 0.1.0"]


async def test_a_value_in_a_span_has_2000_characters(spans):  # noqa: F811
    async with open_gateway(config_of()) as gateway:
        for size in (2000, 2001):
            with suppress(GatewayError):
                await gateway.read_resource(uri := "a:".ljust(size, "x"))
            assert spans()[-1].attributes["mcp.resource.uri"] == uri[:2000]


@pytest.mark.parametrize(("seconds", "is_up"), [(2.9, 1), (3.1, 0)])
async def test_a_scrape_waits_3_s_for_the_store(rig, home, monkeypatch, seconds, is_up):
    async def scrape():
        owner = bearer((home / "owner-token").read_text().strip())
        pages.append(await http.get(gateway.url.replace("mcp", "metrics"), headers=owner))

    pages, began, may_end = [], threading.Event(), threading.Event()
    async with open_gateway(config_of(), listen="127.0.0.1:0") as gateway, open_http() as http:
        engine = await gateway._core.store.reader.run(type)
        monkeypatch.setattr(engine, "probe", lambda _: began.set() or may_end.wait(60))
        with standing_still(rig):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(scrape)
                await still_until(began.is_set)
                await jump(rig, seconds)
                may_end.set()
    assert f"\nhermes_actors_store_up {is_up}" in pages[0].text


@pytest.mark.parametrize("size", [16_000, 16_001])
async def test_an_error_of_call_tool_has_a_schema_of_16000_bytes(rig, size):
    schema = {"type": "object", "required": ["a"], "description": ""}
    schema["description"] = "x" * (size - size_of(schema))
    server = rig.server(tools=[{"name": "t", "inputSchema": schema}])
    async with rig.open({"agents": {"ann": {"discovery": "search"}}}, one=server.entry()) as it:
        with pytest.raises(ValidationError) as caught:
            await as_ann(it)("call_tool", name="one.t")
    assert (schema["description"] in str(caught.value)) == (size == 16_000)
    assert ("has its whole schema" in str(caught.value)) == (size > 16_000)


async def test_a_preview_has_4000_bytes():
    async with open_gateway(with_ann(agent={"max_result_tokens": 5000}), tools=[give]) as gateway:
        result = await as_ann(gateway)("give", result=text("x" * 30_000))
    assert (KEY in result["_meta"], len(result["content"][1]["text"].encode())) == (True, 4000)


def test_a_pattern_has_1_mib_once_it_is_compiled():
    """Each letter takes 32 bytes, and a few more go to the whole."""
    assert matches(b"b", "a{32700}|b", 0, 2000) == (["0: b"], None)
    with pytest.raises(Unreadable, match="too large"):
        matches(b"b", "a{32769}|b", 0, 2000)


async def test_a_handle_works_for_kept_result_ms(monkeypatch):
    monkeypatch.setattr(results, "time", clock := SimpleNamespace(time=lambda: 0))
    async with open_handles(limits={"kept_result_ms": 5000}) as (_, keep, read):
        handle = await keep(text("x" * 9000))
        clock.time = lambda: 4.999
        assert (await read(handle, offset=8999))[0] == "x"
        clock.time = lambda: 5.001
        with pytest.raises(ValidationError, match="may have expired"):
            await read(handle)


@pytest.mark.parametrize(("over", "kept"), [(0, {"a", "b"}), (1, {"b"})])
def test_results_are_kept_up_to_max_kept_result_bytes(run, over, kept):  # noqa: F811
    for handle, size in [("a", 50_000), ("b", 50_000 + over)]:
        run(results.save, handle, "ann", b"x" * size, 60, 100_000)
    assert set(run(column, "results", "handle")) == kept


@pytest.mark.parametrize(("seconds", "told"), [(4.9, "done"), (5.1, "over 5 s")])
async def test_a_script_has_script_timeout_ms(rig, seconds, told):
    async def wait():
        await jump(rig, seconds)
        return "done"

    rule, limits = {"match": "wait", "idempotent": True}, {"script_timeout_ms": 5000}
    async with open_scripts(tools=[wait], policies=[rule], limits=limits) as (_, run_script):
        with standing_still(rig):
            assert told in (await run_script("await call('wait')")).text


async def test_a_server_may_grow_to_max_memory_mb(rig, monkeypatch):
    monkeypatch.setattr(connection, "memory_of", lambda _: size)
    size = 100 * 2**20
    async with rig.open(one=rig.server().entry(max_memory_mb=100)) as gateway:
        first = await pid_of(gateway, "one")
        await rig.let_pass(3)
        assert await pid_of(gateway, "one") == first
        size += 1
        await rig.let_pass(2)
        assert await pid_of(gateway, "one") != first


async def test_a_tasks_status_message_has_2000_characters(rig):
    async with rig.open(one=task_server("legacy")) as gateway, open_client(rig, "legacy") as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        job = gateway._core.calls.tasks.job_of(task_id, "owner")
        with standing_still(rig):  # So the server is not polled for a message of its own.
            await wait_all_tasks_blocked(0.05)
            for message in "a" * 2000, "b" * 2001:
                job.tell(message)
                assert job.task.message == message[:2000]


async def test_answers_that_come_through_another_gateway_have_16_mib(rig):
    async def answer(size):
        given = {key: {"action": "accept", "content": {"a": ""}}}
        size -= len(json.dumps(given, separators=(",", ":")) + "\n")
        given[key]["content"]["a"] = "x" * size
        await second.request("tasks/update", taskId=task_id, inputResponses=given)

    async with rig.open(one=task_server("modern")), open_client(rig, "modern") as first:
        task_id = await begin(first, "one.confirm_delete")
        async with rig.open(), open_client(rig, "modern") as second:
            [key] = (await poll(second, task_id, "input_required"))["inputRequests"]
            with pytest.raises(RpcFailure, match="16 MiB"):
                await answer(16 * 2**20 + 1)
            await answer(16 * 2**20)
            await poll(second, task_id, "completed", "failed")


async def test_a_legacy_clients_answer_with_no_room_leaves_no_task_waiting(
    rig, monkeypatch, caplog
):
    async def accept(params):
        return {"action": "accept", "content": {"a": "x" * 1000}}

    monkeypatch.setattr(tasks, "_MAX_ANSWERS_CHARACTERS", 1000)
    monkeypatch.setattr("tests.relay.test_tasks.accept", accept)
    async with rig.open(one=task_server("modern")), open_client(rig, "legacy") as first:
        task_id = await begin(first, "one.confirm_delete")
        async with rig.open(), open_client(rig, "legacy") as second:
            told = json.loads(text_of(await result_of(second, task_id)))
    assert told == {"confirm": {"action": "cancel"}}
    assert "the client failed: A task's answers may come to 16 MiB" in caplog.text


async def test_a_servers_task_runs_for_7_days(rig):
    entry = task_server("legacy", keepalive_interval=100 * DAY)
    async with rig.open(one=entry) as gateway, open_client(rig, "legacy") as client:
        await gateway.wait_started()
        before = trio.current_time()
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        with standing_still(rig):
            after = trio.current_time()  # The task began between the two.
            await jump(rig, before + 7 * DAY - 0.1 - after)
            assert (await client.request("tasks/get", taskId=task_id))["status"] == "working"
            await jump(rig, after - before + 0.2)
        with trio.fail_after(30):
            result = await client.request("tasks/result", taskId=task_id)
        assert failure_of(result)["code"] == "timeout"
        assert "604800 s" in str(result)


@pytest.mark.parametrize("seconds", [1.9, 2.1])
async def test_a_task_has_2_s_to_stop(rig, monkeypatch, seconds):
    async def not_yet(task_id, agent):
        """As when the replica that runs it has stalled."""

    async with rig.open(one=task_server("legacy")) as gateway, open_client(rig, "legacy") as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        cancel = gateway._core.calls.tasks.cancel
        monkeypatch.setattr(gateway._core.calls.tasks, "cancel", not_yet)
        with standing_still(rig):
            request_id = await client.start("tasks/cancel", taskId=task_id)
            await jump(rig, seconds)
            await cancel(task_id, "owner")
            with pytest.raises(RpcFailure, match="told to stop") if seconds > 2 else nullcontext():
                assert (await client.finish(request_id))["status"] == "cancelled"


async def test_an_instance_remembers_who_opened_its_latest_1024_urls(rig):
    entry = rig.server(era="legacy").entry(connection="shared", elicitation={"allow_url": True})
    async with rig.open(one=entry) as gateway, open_local(gateway, rig.folder, **WITH_URLS) as it:
        urls = [URL | {"elicitationId": str(number)} for number in range(1025)]
        with pytest.raises(RpcFailure, match="failed as asked"):
            await it.call("one.rpc_error", code=-32042, data={"elicitations": urls})
        for name in "0", "1", "2":
            await it.call("one.print", text=line(COMPLETE, elicitationId=name))
        assert await it.wait_notified(COMPLETE) == {"elicitationId": "1"}


@pytest.mark.parametrize(("seconds", "waits"), [(0.19, True), (0.21, False)])
async def test_a_call_within_200_ms_of_new_roots_waits_up_to_2_2_s(rig, seconds, waits):
    async def never_answer(method):
        await trio.sleep_forever()

    async def settle():
        await questions.wait_settled(never_answer)
        settled.append(True)

    settled, answers = [], {"roots/list": answering({"roots": []})}
    entry = rig.server(era="legacy").entry(idempotent=True)
    async with (
        open_idle_gateway(rig, one=entry) as gateway,
        open_local(gateway, rig.folder, answers=answers) as client,
        trio.open_nursery() as nursery,
    ):
        await client.call("one.whoami")
        [instance] = gateway._core.clients.instances()
        questions = instance.state.ready_session().questions
        with standing_still(rig):
            await client.call("one.ask", method="roots/list", params={})
            await jump(rig, seconds)
            nursery.start_soon(settle)
            for step in 1.99, 0.02, 0.19:
                await jump(rig, step)
                assert bool(settled) != waits
            await jump(rig, 0.02)
            assert settled


async def test_a_refresh_holds_up_the_end_for_120_s(rig, world):  # noqa: F811
    async def run_gateway(task_status):
        async with world.open():
            task_status.started()
            await may_stop.wait()
        ended.append(True)

    await world.log_in()
    await world.control(hold=True)
    ended, may_stop = [], trio.Event()
    async with trio.open_nursery() as nursery:
        await nursery.start(run_gateway)
        before = trio.current_time()
        world.age_tokens(3400)
        rig.clock.jump(1)  # The login is looked at once a second.
        await world.until(lambda seen: seen["held"])
        with standing_still(rig):
            after = trio.current_time()  # The refresh began between the two.
            may_stop.set()
            await jump(rig, before + 119.9 - after)
            await wait_all_tasks_blocked(0.2)
            assert not ended
            await jump(rig, after - before + 0.2)
            await still_until(lambda: ended)


@pytest.mark.parametrize("seconds", [179.9, 180.2])
def test_stop_waits_180_s(monkeypatch, capsys, seconds):
    leases = SimpleNamespace(is_alive=lambda _: clock.now < seconds)
    lease = SimpleNamespace(id="one", pid=1)
    monkeypatch.setattr(gateway_commands, "time", clock := Stopwatch())
    monkeypatch.setattr(gateway_commands, "choose_gateway", lambda *_, **__: lease)
    monkeypatch.setattr(gateway_commands, "request", lambda *_, **__: {})
    monkeypatch.setattr(gateway_commands, "Leases", lambda _: leases)
    with (
        pytest.raises(GatewayError, match="not ended in 180 s") if seconds > 180 else nullcontext()
    ):
        gateway_commands.stop()
    assert ("Stopped" in capsys.readouterr().out) == (seconds < 180)


@pytest.mark.parametrize(("seconds", "status"), [(14.9, 0), (15.2, 1)])
def test_a_push_waits_15_s(monkeypatch, capsys, seconds, status):
    def followers(_):
        replica = {"gateway": "one", "host": "here", "refused_version": None, "config_error": None}
        return [replica | {"config_version": 1 + (clock.now >= seconds)}]

    monkeypatch.setattr(config_commands, "time", clock := Stopwatch())
    monkeypatch.setattr(config_commands, "_followers", followers)
    assert config_commands._announce(None, SimpleNamespace(version=2), "", as_json=False) == status
    assert ("has not applied it in 15 s" in capsys.readouterr().err) == status
