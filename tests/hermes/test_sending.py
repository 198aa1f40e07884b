"""`messages_send`, with stand-ins for the `hermes` command."""

import pytest
import trio

from hermes_actors import OutcomeUnknown
from hermes_actors._sources.hermes import sending
from hermes_actors._sources.hermes.installation import find_python
from hermes_actors._sources.hermes.media import forbidden_tag, media_caches
from hermes_actors.testing import is_running
from tests.hermes.homes import open_bridge


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


async def test_the_text_goes_on_stdin_and_nothing_is_taken_for_an_option(hermes_home):
    lines = (
        '#!/bin/sh\nprintf "%s\\n" "$@" "$(cat)" > seen\necho noise\necho \'{"success": true}\'\n'
    )
    async with open_bridge(hermes_home, command=script(hermes_home / "fake", lines)) as bridge:
        answer = await bridge("messages_send", target="--list; x", message="-q $HOME 好")
    assert answer == {"success": True}
    seen = (hermes_home / "seen").read_text().splitlines()
    assert seen == ["send", "--to=--list; x", "--json", "--file", "-", "-q $HOME 好"]


@pytest.mark.parametrize(
    ("ending", "seconds", "why"), [("exec sleep 1000", 3, "within 3 s"), ("kill $$", 60, "SIGTERM")]
)
async def test_a_send_that_hangs_or_dies_is_never_repeated(hermes_home, ending, seconds, why):
    command = script(hermes_home / "fake", f"#!/bin/sh\necho $$ >> pids\n{ending}\n")
    async with open_bridge(
        hermes_home, command=command, send_timeout=seconds, idempotent=True
    ) as bridge:
        with pytest.raises(OutcomeUnknown, match=why):
            await bridge("messages_send", target="telegram", message="hi")
    [pid] = (hermes_home / "pids").read_text().split()
    assert not is_running(int(pid))


async def test_a_send_that_is_cancelled_as_hermes_starts_does_not_leave(hermes_home, monkeypatch):
    async def start_and_cancel(command, **options):
        process = await start(command, **options)
        if "send" in command:
            scope.cancel()
            with trio.CancelScope(shield=True):  # Nothing can cancel a spawn.
                await has_ended.wait()
        return process

    start, has_ended = trio.lowlevel.open_process, trio.Event()
    monkeypatch.setattr(trio.lowlevel, "open_process", start_and_cancel)
    command = script(hermes_home / "fake", "#!/bin/sh\ntrap '' TERM\ncat >> seen\necho {}\n")
    (hermes_home / "seen").touch()
    async with open_bridge(hermes_home, command=command) as bridge:
        with trio.CancelScope() as scope:
            await bridge("messages_send", target="telegram", message="hi")
        has_ended.set()
    assert (scope.cancelled_caught, (hermes_home / "seen").read_text()) == (True, "")


async def test_a_send_that_is_cancelled_as_it_is_checked_does_not_leave(hermes_home, monkeypatch):
    async def on_send(target, message):
        sent.append(message)

    sent = []
    monkeypatch.setattr(sending, "_refusal", lambda *_: trio.from_thread.run_sync(scope.cancel))
    async with open_bridge(hermes_home, on_send=on_send) as bridge:
        with trio.CancelScope() as scope:
            await bridge("messages_send", target="telegram", message="hi")
    assert (scope.cancelled_caught, sent) == (True, [])


async def test_without_hermes_the_error_says_so(hermes_home, monkeypatch):
    for name in ("PATH", "HOME"):
        monkeypatch.setenv(name, str(hermes_home))
    async with open_bridge(hermes_home) as bridge:
        answer = await bridge("messages_send", target="telegram", message="hi")
        assert answer["error"].startswith("Hermes is not installed")
        answer = await bridge("messages_send", target="telegram", message=f"MEDIA:{__file__}")
        assert answer["error"].startswith("Not sent: MEDIA:")


@pytest.mark.parametrize(
    ("message", "is_allowed"),
    [
        ("Look: MEDIA:{ok}/a.png, and MEDIA: '{ok}/a b.png'.", True),
        ("MEDIA:`{ok}/a.png` is not {canary}", True),
        ("Social media: 🎉 and more media:\n- one", True),
        ('On social media: "hello", and media: ~50 posts', True),
        ("MEDIA:{canary}", False),
        ('MEDIA:"`{ok}/`{canary}"', False),
        ("media:\n  {canary}", False),
        ('MEDIA:"{canary}"', False),
        ("MEDIA:~/canary.txt", False),
        ("MEDIA:canary.txt", False),
        ("MEDIA:{ok}/link.txt", False),
        ("MEDIA:{ok}/a link.txt", False),
        ("MEDIA:{ok}/../../canary.txt", False),
        ("MEDIA:{ok}/a b/../../../canary.txt", False),
        ("MEDIA:{ok}-more/a.png", False),
        ("MEDIA:{ok}/a.png MEDIA:{canary}", False),
        ("MEDIA:\n> quoted\n{canary}", False),
        ("media:`{ok}/a.png` {canary}", False),
        ("MEDIA:```\ncode\n``` {canary}", False),
    ],
)
def test_media_tags(tmp_path, monkeypatch, message, is_allowed):
    monkeypatch.setenv("HOME", str(tmp_path))
    (ok := tmp_path / "cache/images").mkdir(parents=True)
    (canary := tmp_path / "canary.txt").touch()
    for name in ("link.txt", "a link.txt"):
        (ok / name).symlink_to(canary)
    tag = forbidden_tag(message.format(ok=ok, canary=canary), tmp_path, media_caches(tmp_path))
    assert (tag is None) == is_allowed


def test_the_interpreter_is_found_behind_a_shim(tmp_path):
    python = script(tmp_path / "my env/bin/python3", "")
    real = script(tmp_path / "my env/bin/hermes", f"#!/bin/sh\n'''exec' \"{python}\" \"$0\"\n")
    shim = script(tmp_path / "hermes", f'#!/usr/bin/env bash\nexec "{real}" "$@"\n')
    assert find_python(str(shim), {}) == str(python)
