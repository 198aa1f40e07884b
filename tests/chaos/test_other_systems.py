"""The paths that macOS takes, as far as Linux can take them."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from hermes_actors._platform import sweep
from hermes_actors._platform.pipes import read_lines
from hermes_actors._protocol.framing import LineSplitter
from hermes_actors.testing import is_running, wait_gone

from .rig import family, running

# The reaper as the gateway starts it, but for its platform's name. psutil goes by that name too,
# so it gets the true one back.
REAPER = """
import runpy, sys

class Restore:
    def find_spec(self, name, *_):
        if name == "psutil":
            sys.platform = real
            print("psutil", flush=True)

import os, select, signal, pkgutil
real, sys.platform = sys.platform, "darwin"
sys.meta_path.insert(0, Restore())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


async def test_psutil_finds_a_child_that_has_left_its_session(rig, monkeypatch):
    monkeypatch.setattr(sweep, "_table", sweep.PsutilTable())
    one, two = (rig.server(grandchild="session") for _ in range(2))
    async with rig.open(one=one.entry(), two=two.entry()) as gateway:
        pid, _ = await running(gateway, "one"), await running(gateway, "two")
        assert pid in dict(sweep.children_of(os.getpid()))
        await rig.start("one.crash").ended()
        await wait_gone(*family(one.starts()[0]))
        assert all(map(is_running, family(two.starts()[0])))


async def test_the_reaper_finds_psutil_and_ends_only_the_marked(tmp_path):
    def sleeper(mark):
        return subprocess.Popen(
            ["/bin/sleep", "100"], env={sweep.MARK: mark}, start_new_session=True
        )

    mark = f"{os.urandom(8).hex()}:"
    orders = [str(os.getpid()), mark, tmp_path / "roll", Path(psutil.__file__).parents[1]]
    with sleeper(f"{mark}0:") as ours, sleeper(f"other{mark}") as other:
        try:
            command = [sys.executable, "-I", "-S", "-c", REAPER, sweep.__file__, *orders]
            assert (await trio.run_process(command, capture_stdout=True)).stdout == b"psutil\n"
            assert (is_running(ours.pid), is_running(other.pid)) == (False, True)
        finally:
            ours.kill()
            other.kill()


@pytest.mark.parametrize("content", [b"a\nb\n", None], ids=["a file", "/dev/null"])
async def test_a_file_is_read_to_its_end_without_being_polled(tmp_path, monkeypatch, content):
    async def take(more):
        lines.extend(more)

    lines, path = [], tmp_path / "input" if content else Path(os.devnull)
    path.write_bytes(content or b"")
    # That is what kqueue does at the end of a file.
    monkeypatch.setattr(trio.lowlevel, "wait_readable", lambda fd: trio.Event().wait())
    with path.open("rb") as file:
        await read_lines(file.fileno(), LineSplitter(100), take)
    assert lines == (content or b"").split()
