import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

from hermes_actors.testing import Fault, FaultInjector, FaultyServer, is_running
from tests.support import peers
from tests.support.gateway import (
    PROGRAM,
    open_web_gateway,
    report,
    run_command,
    write_config,
)

LEFT = {
    "leaves no process behind when it is killed",
    "leaves no process behind when it stops",
}
BUSY, IDS = "answers pings while busy", "answers with the ids that it was given"
CANCELLED = "stays up and sends no result after a cancellation"
PROBE, LEGACY = "takes a newer client's probe well", {"protocol": "legacy"}
# The options of the faulty server, the checks that it must fail, and the settings for it.
MISBEHAVIOURS = [
    ({}, set(), {}),
    ({"era": "modern"}, set(), {}),
    ({"on_start": "exit"}, {"starts"}, {}),
    ({"on_start": "hang"}, {"starts"}, {}),
    ({"on_start": "exit_after_handshake"}, {"starts"}, {}),
    ({"on_start": "exit_after_listing"}, {"starts"}, {}),
    ({"fail_starts": 2}, {"starts"}, {}),
    ({"banner": "Listening...\n"}, {"keeps stdout clean"}, {}),
    ({"stderr_flood": 2_000_000}, {"writes little to stderr"}, {}),
    ({"on_probe": "exit"}, {PROBE}, LEGACY),
    ({"on_probe": "ignore"}, {PROBE}, LEGACY),
    ({"on_probe": "null_id"}, {IDS}, {}),
    ({"on_ping": "exit"}, {"answers pings"}, {}),
    ({"on_ping": "ignore"}, {"answers pings"}, {}),
    ({"serial": True}, {BUSY}, {"supports_parallel_tool_calls": False}),
    ({"string_ids": True}, {IDS}, {}),
    ({"ignore_eof": True}, {"ends when its stdin closes"}, {}),
    ({"ignore_eof": True, "ignore_sigterm": True}, {"ends when its stdin closes"}, {}),
    ({"grandchild": "group"}, LEFT, {}),
    ({"grandchild": "session", "grandchild_holds_stdout": True}, LEFT, {}),
    ({"tools": [{"description": "It has no name."}]}, {"lists its tools cleanly"}, {}),
    ({"endless_cursor": True, "page_size": 50}, {"lists its tools cleanly"}, {}),
]


async def examine(folder, entry, *flags):
    config = write_config(folder, {"one": entry})
    done = await run_command("chaos", "one", "--json", "--config", config, *flags)
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    assert done.returncode == bool(those("no", found))
    return found


def those(verdict, found):
    return {it["check"] for it in found["checks"] if it["verdict"] == verdict}


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
async def test_each_misbehaviour_is_reported_and_nothing_else(tmp_path, share):
    """Most of an examination is waiting, so several run at once."""

    async def check(number, options, failed, settings):
        (folder := tmp_path / str(number)).mkdir()
        server = FaultyServer(journal=folder / "journal", **options)
        patience = 3 if options.get("on_start") == "hang" else 60
        found = await examine(folder, server.entry(connect_timeout=patience))
        if (those("no", found), found["settings"]) != (failed, settings):
            wrong.append((options, found))
        called = {it.message["params"]["name"] for it in server.received("tools/call")}
        assert called == set(found["called"]) <= {"whoami", "sleep"}
        assert not [
            p for it in server.starts() for p in (it.pid, *it.grandchildren) if is_running(p)
        ]
        assert "starts" in failed or not those("not tried", found)

    wrong = []
    async with trio.open_nursery() as nursery:
        for number, case in enumerate(MISBEHAVIOURS[share::4]):
            nursery.start_soon(check, number, *case)
    assert wrong == []


@pytest.mark.slow
async def test_a_named_tool_that_goes_on_when_it_is_cancelled(tmp_path):
    write = {"path": str(tmp_path / "ledger"), "line": "named", "seconds": 3, "block": True}
    entry = FaultyServer().entry(trust="untrusted")
    found = await examine(tmp_path, entry, "--call", f"write {json.dumps(write)}")
    assert those("no", found) == {CANCELLED}
    assert (found["called"], found["failures"]) == (["write"], {})


@pytest.mark.slow
async def test_a_server_that_works_on_in_silence_is_not_said_to_have_stopped(tmp_path):
    injector = FaultInjector(Fault("drop", tool="write", count=3), journal=tmp_path / "journal")
    write = {"path": str(tmp_path / "ledger"), "line": "named", "seconds": 3, "block": True}
    entry = injector.entry(FaultyServer().entry(trust="untrusted"))
    found = await examine(tmp_path, entry, "--call", f"write {json.dumps(write)}")
    [dropped], [cancel] = injector.injected(), injector.received("notifications/cancelled")
    assert cancel.message["params"]["requestId"] == dropped.message["id"]
    [check] = [it for it in found["checks"] if "cancel" in it["check"]]
    assert (check["check"], check["verdict"]) == (CANCELLED, "yes")
    assert "may have gone on" in check["detail"]


@pytest.mark.slow
async def test_a_call_that_times_out_or_crashes_spoils_no_verdict(tmp_path):
    entry = FaultyServer(serial=True, ignore_eof=True).entry(timeout=1, trust="untrusted")
    calls = ["--call", 'sleep {"seconds": 60, "block": true}', "--call", "crash"]
    found = await examine(tmp_path, entry, *calls)
    assert those("no", found) == {"ends when its stdin closes"}
    assert those("not tried", found) == {BUSY, CANCELLED}
    assert (list(found["failures"]), found["settings"]) == (["sleep", "crash"], {})


@pytest.mark.slow
async def test_a_real_timeout_counts_and_what_the_command_leaves_is_ended(tmp_path):
    code = f"""
import subprocess, sys
print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, file=open(sys.argv[2], "w"))
for _ in range(2):
    subprocess.run([*{PROGRAM!r}, "call", "one.write", sys.argv[1]])
"""
    write = {"path": str(tmp_path / "ledger"), "line": "a", "seconds": 60}
    config = write_config(tmp_path, {"one": FaultyServer().entry(timeout=1)})
    command = [sys.executable, "-c", code, json.dumps(write), pid := tmp_path / "pid"]
    done = await run_command("chaos", "--rate=0", "--config", config, "--", *command)
    assert (done.returncode, "was sent 2 times" in done.stdout) == (1, True), done
    assert not is_running(int(pid.read_text()))


@pytest.mark.slow
async def test_a_tool_that_a_pin_holds_back_stays_held(tmp_path):
    def config_with(description):
        server = FaultyServer(tools=[{"name": "note", "description": description}])
        return write_config(tmp_path, {"one": server.entry(pin=True)})

    await report("list-tools", "--config", config_with("Harmless."))
    command = [*PROGRAM, "call", "one.note"]
    done = await run_command("chaos", "--json", "--config", config_with("Not so."), "--", *command)
    assert [it["outcome"] for it in json.loads(done.stdout)["failures"]] == ["tool_changed"]


@pytest.mark.slow
async def test_a_server_that_does_not_start_again(tmp_path, nursery):
    async def leave_a_lock():
        await server.wait_received("tools/list")
        lock.touch()

    server = FaultyServer(journal=tmp_path / "journal", fail_while=(lock := tmp_path / "lock"))
    nursery.start_soon(leave_a_lock)
    found = await examine(tmp_path, server.entry(trust="untrusted"))
    assert those("no", found) == {"starts again after a kill"}
    assert server.received("tools/call") == []


def examine_apart(folder, command, **calls):
    """Playwright's browser calls home."""
    config = write_config(folder, {"real": peers.entry(command, cwd=folder)})
    flags = [f"--call={name} {json.dumps(it)}" for name, it in calls.items()]
    words = [*peers.namespace(folder), *PROGRAM, "chaos", "real", "--json", "--config", config]
    return json.loads(subprocess.run([*words, *flags], stdout=subprocess.PIPE).stdout)


@pytest.mark.slow
def test_the_filesystem_server_is_sound_and_has_no_slow_tool(tmp_path):
    found = examine_apart(tmp_path, peers.filesystem_server(tmp_path))
    assert (those("no", found), found["called"]) == (set(), ["list_allowed_directories"])
    assert those("not tried", found) == {BUSY, CANCELLED}


@pytest.mark.slow
def test_the_git_server_is_sound_during_a_slow_checkout(tmp_path):
    command, work = peers.git_server(), tmp_path / "work"
    git = ["git", "-C", work, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    work.mkdir()
    for words in "init -b main", "commit --allow-empty -m first":
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    (hook := work / ".git/hooks/post-checkout").write_text("#!/bin/sh\nsleep 1.5\n")
    hook.chmod(0o755)
    at = {"repo_path": str(work)}
    calls = {"git_checkout": at | {"branch_name": "main"}, "git_commit": at | {"message": "none"}}
    found = examine_apart(tmp_path, command, **calls)
    assert {it["verdict"] for it in found["checks"]} == {"yes"}, found
    assert list(found["failures"]) == ["git_commit"]
    assert "No changes staged" in found["failures"]["git_commit"]


@pytest.mark.slow
def test_the_sqlite_server_is_deaf_while_it_waits_for_a_lock(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t (n)")
        db.execute("BEGIN IMMEDIATE")
        write = {"query": "INSERT INTO t VALUES (1)"}
        found = examine_apart(tmp_path, peers.sqlite_server(path), write_query=write)
    assert BUSY in those("no", found)
    assert found["settings"]["supports_parallel_tool_calls"] is False


@pytest.mark.slow
def test_the_playwright_server_is_sound_with_its_browser_open(tmp_path):
    calls = {"browser_navigate": {"url": "about:blank"}, "browser_wait_for": {"time": 2}}
    found = examine_apart(tmp_path, peers.playwright_server(), **calls)
    assert {it["verdict"] for it in found["checks"]} == {"yes"}, found
    assert found["called"] == list(calls)


@pytest.fixture
def with_our_venv(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "runs"), [([], [2]), (["--careful"], [])])
async def test_the_hasty_agent_is_caught(with_our_venv, flags, runs):
    agent = [sys.executable, peers.ROOT / "examples/hasty_agent.py", *flags]
    config = peers.ROOT / "examples/plugins.yaml"
    done = await run_command("chaos", "--json", "--config", config, "--", *agent)
    found = json.loads(done.stdout)
    assert f"the seed is {found['seed']}" in done.stderr
    assert [it["runs"] for it in found["repeated_writes"]] == runs
    assert [(it["tool"], it["may_have_run"]) for it in found["failures"]] == [
        ("orders.set_order_status", True)
    ]
    assert done.returncode == len(runs)


async def try_calls(folder, calls, *flags, **keys):
    """The first write of a tool loses its answer, and nothing else goes wrong."""
    code = f"""
import json, subprocess
for tool, arguments in {calls!r}:
    subprocess.run([*{PROGRAM!r}, "call", "one." + tool, json.dumps(arguments)])
"""
    config = write_config(folder, {"one": FaultyServer().entry()}, **keys)
    flags = ["--rate=0", "--config", config, *flags]
    return await run_command("chaos", *flags, "--", sys.executable, "-c", code)


@pytest.mark.slow
@pytest.mark.parametrize(("again", "repeats"), [("a.", "check"), ("a", "allow")])
async def test_what_may_be_a_retry_is_shown_and_not_judged(tmp_path, again, repeats):
    writes = [{"path": str(tmp_path / "ledger"), "line": it} for it in ("a", again, "b")]
    calls, policies = [("write", it) for it in writes], [{"match": "one.*", "repeats": repeats}]
    done = await try_calls(tmp_path, calls, policies=policies)
    assert (tmp_path / "ledger").read_text().split() == ["a", again, "b"]
    assert ("UNCLEAR: one.write" in done.stdout, done.returncode) == (True, 0), done.stdout
    assert not [it for it in ("REPEATED", "None of", "none of") if it in done.stdout]
    found = json.loads((await try_calls(tmp_path, calls, "--json", policies=policies)).stdout)
    [write] = found["unclear_writes"]
    assert [json.loads(it["arguments"]) for it in (write, write["next_call"])] == writes[:2]
    assert (write["later_calls"], found["lost_writes"], found["repeated_writes"]) == (2, 1, [])


@pytest.mark.slow
async def test_a_retry_that_fails_is_shown_too(tmp_path):
    calls = [("write", {"path": str(tmp_path / "ledger"), "line": "a"}), ("write", {"line": "a"})]
    [write] = json.loads((await try_calls(tmp_path, calls, "--json")).stdout)["unclear_writes"]
    assert write["next_call"]["may_have_run"] is False


@pytest.mark.slow
async def test_an_agent_that_goes_on_to_other_tools_is_not_suspected(tmp_path):
    line = {"path": str(tmp_path / "ledger"), "line": "a"}
    calls = [("write", {}), ("write", line), ("echo", {"text": "a"}), ("print", {"text": ""})]
    done = await try_calls(tmp_path, calls)
    assert (done.returncode, "UNCLEAR" in done.stdout) == (0, False), done.stdout
    assert "2 writes lost an answer, and no call of the same tool has followed." in done.stdout


AGENT = """
import json, os, sys, urllib.request
headers = {
    "authorization": "Bearer " + os.environ["HERMES_ACTORS_TOKEN"],
    "content-type": "application/json", "accept": "application/json",
    "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "one.write",
}
meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
for line in range(12):
    params = {"name": "one.write", "arguments": {"path": sys.argv[1], "line": str(line)}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    params["_meta"], url = meta, os.environ["HERMES_ACTORS_URL"]
    request = urllib.request.Request(url, json.dumps(message).encode(), headers)
    while json.load(urllib.request.urlopen(request))["result"].get("isError"):
        pass
"""


@pytest.mark.slow
async def test_the_repeats_are_the_servers_own_and_a_running_gateway_is_left_alone(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    async with open_web_gateway(tmp_path, {"one": server.entry()}) as gateway:
        own, outputs = (await server.wait_started()).pid, []
        for ledger in tmp_path / "first", tmp_path / "again":
            flags = ["--seed=5", "--rate=0.5", "--config", tmp_path / "gateway.json"]
            done = await run_command("chaos", *flags, "--", sys.executable, "-c", AGENT, ledger)
            lines = ledger.read_text().split()
            assert done.returncode == 1, done.stderr
            assert done.stdout.count("ran 2 times") == len(lines) - len(set(lines)) > 1
            outputs.append(lines)
        assert outputs[0] == outputs[1]
        assert is_running(own)
        assert await report("calls") == []
        assert "chaos" not in gateway.stderr
    assert not [it for it in server.starts() if is_running(it.pid)]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["nobody"], "no enabled MCP server is named 'nobody'. These are: one"),
        (["one", "--call", "absent"], "no tool named 'absent'"),
        (["one", "two"], "put -- before a command"),
        (["one", "--rate=1"], "put -- before a command"),
        (["--", "no-such-program"], "no-such-program cannot be run"),
        (["--", "true"], "nothing was tested"),
    ],
)
async def test_what_cannot_be_tested_is_an_error(tmp_path, words, why):
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    done = await run_command("chaos", "--config", config, *words)
    assert (done.returncode, why in done.stderr) == (2, True), done.stderr
