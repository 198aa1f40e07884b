"""The poller, and the approval queue."""

import itertools
import shutil

import pytest
import trio

from hermes_actors import ApprovalDenied, load_config, open_gateway
from hermes_actors._sources.hermes import events
from tests.chaos.rig import until
from tests.hermes.homes import CLUB, PIP, SESSIONS, connect, copy_home, open_bridge, say
from tests.support.client import text_of
from tests.support.gateway import open_program

pytestmark = pytest.mark.slow


async def test_commits_in_the_log_are_seen_whatever_their_timestamps(hermes_home):
    async with open_bridge(hermes_home, {"default_timeout_ms": 50}) as bridge:
        with connect(hermes_home) as db:
            db.execute("PRAGMA wal_autocheckpoint = 0")
            for text, at in [("tie", 5.5), ("tie", 5.5), ("", 6), ("back", 1)]:
                say(db, text, at=at)
            say(db, "a tool's", role="tool")
            say(db, "x" * 600)
            assert await bridge.texts_until("x" * 500) == ["tie", "tie", "back"]
        first = (await bridge("events_wait", timeout_ms=0))["event"]
        fields = {"session_key": PIP, "role": "user", "content": "tie", "timestamp": "5.5"}
        assert first == {
            "cursor": 1,
            "type": "message",
            **fields,
            "message_id": first["message_id"],
        }
        late = await bridge("events_wait", session_key=CLUB, timeout_ms=200)
        assert late == {"event": None, "reason": "timeout"}
        assert "restarted" in (await bridge("events_poll", after_cursor=99))["warning"]


async def test_conversations_known_only_from_the_file_have_events_too(tmp_path):
    async with open_bridge(home := copy_home(tmp_path, "hermes-home-legacy")) as bridge:
        with connect(home) as db:
            say(db, "hello", "20260302_091000_1cffb013")
        assert (await bridge.next_event())["session_key"] == "agent:main:telegram:dm:100000011"


async def test_a_message_waits_for_its_session_to_get_a_key(hermes_home):
    """After a compaction, Hermes gives the new session its key only when the turn has ended."""
    async with open_bridge(hermes_home) as bridge:
        with connect(hermes_home) as db:
            fields = "id, source, parent_session_id, started_at"
            for values in [["child", "telegram", SESSIONS[PIP], 2e9], ["cli", "cli", None, 2e9]]:
                db.execute(f"INSERT INTO sessions ({fields}) VALUES (?, ?, ?, ?)", values)
            say(db, "in a terminal", "cli")
            say(db, "the reply", "child", role="assistant")
            say(db, "both were seen", CLUB)
            assert await bridge.texts_until("both were seen") == []
            db.execute("UPDATE sessions SET session_key = ? WHERE id = 'child'", [PIP])
            with trio.fail_after(20):
                event = await bridge.next_event()
            assert (event["session_key"], event["content"]) == (PIP, "the reply")
            say(db, "the end", "child")
        assert await bridge.texts_until("the end") == []


async def test_history_that_is_written_again_or_restored_is_not_news(hermes_home, tmp_path):
    columns = "session_id, role, content, timestamp"
    with connect(hermes_home) as db:
        for number in range(700):
            say(db, "old", CLUB, at=number + 1)
    async with open_bridge(hermes_home) as bridge:
        with connect(hermes_home) as db:
            db.execute("BEGIN")
            rows = db.execute(f"SELECT {columns} FROM messages").fetchall()
            db.execute("UPDATE messages SET active = 0 WHERE session_id = ?", [SESSIONS[PIP]])
            db.execute("DELETE FROM messages WHERE session_id != ?", [SESSIONS[PIP]])
            db.executemany(f"INSERT INTO messages ({columns}) VALUES (?, ?, ?, ?)", rows)
            say(db, "after compaction", at=1)
            db.execute("COMMIT")
        assert await bridge.texts_until("after compaction") == []

        with connect(hermes_home) as db:
            db.execute("BEGIN")
            fields = "id, source, session_key, parent_session_id, started_at"
            values = ["child", "telegram", PIP, SESSIONS[PIP], 2e9]
            db.execute(f"INSERT INTO sessions ({fields}) VALUES (?, ?, ?, ?, ?)", values)
            say(db, "after compaction", "child", at=1)
            say(db, "in the child", "child", at=1)
            db.execute("COMMIT")
        assert await bridge.texts_until("in the child") == []

        backup = copy_home(tmp_path / "backup")
        with connect(backup) as db:
            say(db, "in the restored file")
        shutil.move(backup / "state.db", hermes_home / "state.db")
        assert await bridge.texts_until("in the restored file") == []


async def test_many_wait_at_once_and_one_who_falls_behind_is_told(hermes_home):
    async def wait():
        woken.append((await bridge("events_wait"))["event"]["content"])

    woken = []
    async with open_bridge(hermes_home) as bridge:
        with connect(hermes_home) as db:
            async with trio.open_nursery() as nursery:
                for _ in range(500):
                    nursery.start_soon(wait)
                assert (await bridge("conversations_list"))["count"] == 4
                say(db, "0")
            assert woken == ["0"] * 500
            db.execute("BEGIN")
            for number in range(1, 1200):
                say(db, str(number))
            db.execute("COMMIT")
        await bridge("events_wait", after_cursor=1199)
        behind = await bridge("events_poll", after_cursor=50, limit=1)
        assert (behind["missed"], behind["next_cursor"]) == (150, 201)
        assert "missed" not in await bridge("events_poll", after_cursor=200)


async def test_a_poller_that_is_killed_again_and_again_sees_each_message_once(
    hermes_home, monkeypatch
):
    def look_and_sometimes_crash(*arguments):
        found = look(*arguments)
        if next(looks) % 25 == 24:
            raise RuntimeError("chaos")
        return found

    look, looks = events._look, itertools.count()
    monkeypatch.setattr(events, "_look", look_and_sometimes_crash)
    async with open_bridge(hermes_home) as bridge:
        actor = bridge.gateway._core.sources.running["chats"].actor
        with connect(hermes_home) as db:
            for number in range(600):
                say(db, str(number), at=1 + number % 3)
                if number % 5 == 0:
                    actor.restart_soon()
                await trio.sleep(0.001 * (number % 7))
            say(db, "the end")
        assert await bridge.texts_until("the end") == list(map(str, range(600)))
        assert actor.statistics().restarts > 50


async def test_held_calls_are_listed_announced_and_answered(hermes_home, each_store, caplog):
    def pay():
        return "paid"

    async def call_pay(agent):
        try:
            outcomes.append((await other.call("pay", agent=agent)).text)
        except ApprovalDenied:
            outcomes.append("denied")

    async def respond(agent, decision, approval):
        return await bridge("permissions_respond", agent, id=approval, decision=decision)

    agents = {"ann": {"can_approve": True}, "bob": {}, "cy": {"can_approve": True}}
    held = {"agents": agents, "policies": [{"match": "pay", "approval": "required"}]}
    outcomes = []
    async with (
        open_gateway(load_config({"gateway": held}), tools=[pay]) as other,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(call_pay, "ann")
        await until(lambda: "waits for a person" in caplog.text)
        async with open_bridge(hermes_home, {"agents": agents}) as bridge:
            [early] = (await bridge("permissions_list_open"))["approvals"]
            assert (early["agent"], early["tool"]) == ("ann", "pay.pay")
            assert "can_approve" in (await respond("bob", "allow-once", early["id"]))["error"]
            assert "own call" in (await respond("ann", "allow-once", early["id"]))["error"]
            assert (await respond("cy", "deny", early["id"]))["resolved"] is True
            assert "not found" in (await respond("cy", "allow-once", early["id"]))["error"]
            resolved = await bridge.next_event()
            assert (resolved["type"], resolved["decision"]) == ("approval_resolved", "deny")

            nursery.start_soon(call_pay, "bob")
            asked = await bridge.next_event()
            assert (asked["type"], asked["agent"]) == ("approval_requested", "bob")
            for flags, word in [([], "--can-approve"), (["--can-approve"], '"resolved": true')]:
                async with open_program("bridge", "--hermes-home", hermes_home, *flags) as program:
                    await (client := program.stdio_client()).shake_hands()
                    answer = {"id": asked["approval_id"], "decision": "allow-always"}
                    assert word in text_of(await client.call("permissions_respond", **answer))
            assert (await bridge.next_event())["decision"] == "allow-always"
    assert outcomes == ["denied", "paid"]
