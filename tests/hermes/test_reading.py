"""The bridge's answers, against those of Hermes's own server."""

import json
import shutil

import pytest
import trio

from hermes_actors import UnknownTool
from tests.hermes.homes import CLUB, PIP, RECORDED, SLACK, connect, copy_home, open_bridge, say
from tests.support.client import text_of
from tests.support.gateway import open_program, run_command

EXPECTED = json.loads((RECORDED / "bridge-expected.json").read_text())


def without_descriptions(schema):
    fields = {name: {**each, "description": 0} for name, each in schema["properties"].items()}
    return schema | {"properties": fields}


@pytest.mark.parametrize(("name", "count"), [("hermes-home", 33), ("hermes-home-legacy", 6)])
async def test_every_gradable_recorded_answer(tmp_path, monkeypatch, name, count):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("HERMES_HOME", str(home := copy_home(tmp_path, name)))
    before = (home / "state.db").read_bytes()
    graded = ("exact", "rejected", "error-key")
    calls = [
        call for call in EXPECTED["calls"] if call["home"] == name and call["compare"] in graded
    ]
    assert len(calls) == count
    async with open_program("bridge") as program:
        client = program.stdio_client()
        assert (await client.shake_hands())["serverInfo"]["name"] == "hermes"
        tools = (await client.request("tools/list"))["tools"]
        assert {tool["name"]: without_descriptions(tool["inputSchema"]) for tool in tools} == {
            name: without_descriptions(schema) for name, schema in EXPECTED["input_schemas"].items()
        }
        writers = [tool["name"] for tool in tools if not tool["annotations"]["readOnlyHint"]]
        assert writers == ["messages_send", "permissions_respond"]
        for call in calls:
            result = await client.request(
                "tools/call", name=call["tool"], arguments=call["arguments"]
            )
            assert result.get("isError", False) == call["is_error"], call
            if call["compare"] != "rejected":
                assert result["structuredContent"] == {"result": text_of(result)}
                answer = json.loads(text_of(result))
                is_exact = call["compare"] == "exact"
                assert answer == call["result"] if is_exact else isinstance(answer["error"], str)
        assert "no gateway is running" in (await run_command("tree")).stderr
    assert (home / "state.db").read_bytes() == before


async def test_search_survives_a_name_that_is_null(tmp_path):
    async with open_bridge(copy_home(tmp_path, "hermes-home-legacy")) as bridge:
        assert (await bridge("conversations_list", search="ODO"))["count"] == 1


async def test_an_older_schema(hermes_home):
    with connect(hermes_home) as db:
        for index in ("idx_messages_session_active", "idx_messages_active_null"):
            db.execute(f"DROP INDEX {index}")
        db.execute("ALTER TABLE messages DROP COLUMN active")
        for column in ("display_name", "origin_json"):
            db.execute(f"ALTER TABLE sessions DROP COLUMN {column}")
    async with open_bridge(hermes_home) as bridge:
        details = await bridge("conversation_get", session_key=CLUB)
        assert (details["display_name"], details["thread_id"]) == ("", "17")
        assert (await bridge("messages_read", session_key=CLUB))["count"] == 3


async def test_a_database_that_is_away_gives_a_clear_error_until_it_is_back(hermes_home):
    async def failure():
        return (await bridge("messages_read", session_key=PIP)).get("error", "")

    path, good = hermes_home / "state.db", RECORDED / "hermes-home/state.db"
    path.unlink()
    async with open_bridge(hermes_home) as bridge:
        assert "there is no such file" in await failure()
        assert (await bridge("conversations_list"))["count"] > 0
        assert "no such file" in (await bridge("events_poll"))["warning"]
        assert not path.exists()
        with connect(hermes_home) as db:
            db.execute("CREATE TABLE something_else (x)")
        assert (await bridge("conversations_list"))["count"] > 0
        path.write_bytes(b"not a database" * 100)
        assert "file is not a database" in await failure()
        shutil.copyfile(good, path)
        with connect(hermes_home) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            say(db, "first")
            assert "database is locked" in await failure()
        assert await failure() == ""
        assert await bridge.texts_until("first") == []


async def test_a_narrowed_bridge_shows_and_sends_nothing_else(hermes_home):
    async def on_send(target, message):
        sent.append(target)

    sent, keys = [], {"platforms": ["Tele*"], "conversations": ["*:group:*"], "on_send": on_send}
    async with open_bridge(hermes_home, **keys) as bridge:
        listed = (await bridge("conversations_list"))["conversations"]
        assert [each["session_key"] for each in listed] == [CLUB]
        assert (await bridge("conversations_list", search="pip"))["count"] == 0
        for tool in ("conversation_get", "messages_read", "attachments_fetch"):
            answer = await bridge(tool, session_key=PIP, message_id="7")
            assert answer == {"error": f"Conversation not found: {PIP}"}
        [channel] = (await bridge("channels_list"))["channels"]
        with connect(hermes_home) as db:
            for key in (PIP, SLACK, CLUB):
                say(db, key, key)
        assert await bridge.texts_until(CLUB) == []
        others = ["telegram", "telegram:100000001", "telegram:-1000000000002", "telegram:读书会"]
        for target in [*others, "slack:C0FIXTURE01:1784540000.000100", channel["target"]]:
            await bridge("messages_send", target=target, message="hi")
        assert sent == ["telegram:-1000000000002:17"]
    async with open_bridge(hermes_home, read_only=True) as bridge:
        with pytest.raises(UnknownTool):
            await bridge("messages_send", target="telegram", message="hi")


async def test_the_flags_narrow_it_too(hermes_home):
    flags = ["--hermes-home", hermes_home, "--platform", "slack", "--read-only"]
    async with open_program("bridge", *flags) as program:
        await (client := program.stdio_client()).shake_hands()
        assert len((await client.request("tools/list"))["tools"]) == 8
        assert json.loads(text_of(await client.call("channels_list")))["count"] == 3


async def test_the_surface_without_hermes_tells_its_caller_why(tmp_path):
    async with open_program("surface", "--python", tmp_path / "missing") as program:
        await (client := program.stdio_client()).shake_hands()
        answer = (await client.call("skills_list"))["content"][0]["text"]
        assert answer.startswith("unavailable")
        assert "could not be started" in answer


@pytest.mark.parametrize(
    ("name", "file", "tool"),
    [
        ("hermes-home-legacy", "sessions/sessions.json", "conversations_list"),
        ("hermes-home", "channel_directory.json", "channels_list"),
    ],
)
async def test_a_file_that_cannot_be_read_is_an_error_with_its_line(tmp_path, name, file, tool):
    path = (home := copy_home(tmp_path, name)) / file
    text = path.read_text("utf-8")
    async with open_bridge(home) as bridge:
        whole = await bridge(tool)
        assert whole["count"] > 0
        for damaged, why in [
            (b'{\n"_note":\n"caf\xe9"}', "line 3: it is not UTF-8"),
            (b'{\n"_note": }', "line 2: it is not JSON"),
        ]:
            path.write_bytes(damaged)
            assert f"{path}: {why}" in (await bridge(tool))["error"]
        path.write_text(text, "utf-16")
        assert await bridge(tool) == whole


async def test_a_message_waits_for_a_damaged_list_of_conversations_to_be_mended(tmp_path):
    path = (home := copy_home(tmp_path, "hermes-home-legacy")) / "sessions/sessions.json"
    whole = path.read_bytes()
    async with open_bridge(home) as bridge:
        conversation = (await bridge("conversations_list"))["conversations"][0]
        await bridge("events_poll")
        path.write_bytes(b"\xe9")
        with connect(home) as db:
            say(db, "not lost", conversation["session_id"])
        with trio.fail_after(30):
            while "sessions.json: line 1" not in str(await bridge("events_poll")):  # noqa: ASYNC110
                await trio.sleep(0.05)
        path.write_bytes(whole)
        assert (await bridge.next_event())["content"] == "not lost"
