import threading
from contextlib import suppress
from pathlib import Path

import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import OutcomeUnknown
from hermes_actors._observe.redaction import Redactor
from hermes_actors._observe.source_log import SourceLog
from tests.chaos.rig import pid_of, until

MB = 1024 * 1024
SECRET = "correct-horse-battery-staple"


async def test_a_flood_on_stderr_blocks_nobody_and_is_not_kept(rig):
    # If `noisy` also flooded as it started, its restart could rotate its last words away.
    noisy, loud = rig.server(), rig.server(stderr_flood=5 * MB).entry()
    async with rig.open(noisy=noisy.entry(), loud=loud, quiet=rig.server().entry()) as gateway:
        await gateway.wait_started()
        assert await pid_of(gateway, "loud")
        flood = rig.start("noisy.flood_stderr", size=200 * MB)
        await until(lambda: noisy.received(tool="flood_stderr"))
        assert await pid_of(gateway, "quiet")
        assert flood.outcome is None
        assert (await flood.ended()).text == "flooded"

        error = await rig.start("noisy.crash", stderr="\nthe real cause\n").ended()
        assert isinstance(error, OutcomeUnknown)
        assert str(error).endswith("the real cause")
        assert len(str(error)) < 2000

    def read_logs():
        with suppress(FileNotFoundError):  # A last write may be rotating them.
            return "".join(map(Path.read_text, rig.log_path("noisy").parent.glob("noisy.log*")))

    logs = await until(lambda: "the real cause" in (text := read_logs() or "") and text)
    assert len(logs) < 25 * MB
    assert "dropped in a flood" in logs
    assert "noise" not in rig.log("quiet")


async def test_last_words_that_wait_behind_a_slow_write_are_kept(tmp_path, mock_clock):
    class SlowRedactor(Redactor):
        def text(self, text):
            is_busy.set()
            may_go_on.wait()
            return text

    is_busy, may_go_on, path = threading.Event(), threading.Event(), tmp_path / "one.log"
    log = SourceLog(path, SlowRedactor())
    async with trio.open_nursery() as nursery:
        for line in b"noise\n", b"more\n", b"last words\n":
            log.write(line)
            nursery.start_soon(log.flush)
            await trio.to_thread.run_sync(is_busy.wait)
            await wait_all_tasks_blocked()
        mock_clock.jump(1)
    may_go_on.set()
    mock_clock.rate = 1
    await until(lambda: path.exists() and path.read_text() == "noise\nmore\nlast words\n")


async def test_a_log_is_rotated(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        await until(rig.log_path("one").exists)  # Or the flood may push the first line out.
        for _ in range(200):
            await gateway.call("one.flood_stderr", {"size": MB // 2})
            await rig.let_pass(1)
            if rig.log_path("one").with_suffix(".log.1").exists():
                break
    assert "started as process" in rig.log_path("one").with_suffix(".log.1").read_text()
    await until(lambda: rig.log_path("one").exists() and "exited with status 0" in rig.log("one"))


async def test_a_secret_that_arrives_in_pieces_is_redacted(rig):
    async with rig.open(one=rig.server().entry(env={"API_TOKEN": SECRET})) as gateway:

        async def say(text):
            await gateway.call("one.print", {"text": text, "stream": "stderr", "end": ""})
            await rig.let_pass(2)

        await say(f"first line\nthe token is {SECRET[:14]}")
        await until(lambda: rig.log_path("one").exists() and "first line" in rig.log("one"))
        # Other lines reach the log while that one is unfinished.
        await gateway.call("one.log", {"level": "error", "data": "meanwhile"})
        await gateway.call("one.print", {"text": "a banner"})
        await say(f"{SECRET[14:]}, bad byte \udcff\nunfinished")

    await until(lambda: "unfinished" in rig.log("one"))
    log = rig.log("one")
    for text in ["the token is", "bad byte \ufffd", "meanwhile", "a banner", "unfinished"]:
        assert text in log
    assert SECRET[:14] not in log
    assert SECRET[14:] not in log


async def test_a_log_that_cannot_be_written_costs_only_the_log(rig, caplog):
    rig.log_path("one").mkdir(parents=True)
    async with rig.open(one=rig.server().entry()) as gateway:
        assert "last words" in str(await rig.start("one.crash", stderr="last words").ended())
        assert await pid_of(gateway, "one")
    assert caplog.text.count("Cannot write") == 1
