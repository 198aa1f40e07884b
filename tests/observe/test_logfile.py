import fcntl
import re
import shutil
import stat
import subprocess
import sys

import psutil
import pytest

from hermes_actors._observe import logfile
from hermes_actors._observe.logfile import RotatingFile, file_stem, read_tail


@pytest.fixture
def path(tmp_path):
    return tmp_path / "home" / "logs" / "server.log"


def contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def test_files_and_folders_are_private_and_none_stays_open(path):
    log = RotatingFile(path, max_bytes=4)
    log.write(b"one\ntwo\n")
    made = [path.parent.parent, path.parent, *path.parent.iterdir()]
    assert [stat.S_IMODE(each.stat().st_mode) for each in made] == [0o700, 0o700, 0o600, 0o600]
    assert not [file for file in psutil.Process().open_files() if str(path) in file.path]


@pytest.mark.parametrize(
    ("backups", "expected"),
    [
        (0, {"server.log": b"6\n"}),
        (2, {"server.log": b"6\n", "server.log.1": b"4\n5\n", "server.log.2": b"2\n3\n"}),
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
def test_the_newest_whole_lines_are_kept(path, backups, expected, at_once):
    log = RotatingFile(path, max_bytes=5, backups=backups)
    lines = [b"%d\n" % number for number in range(7)]
    for data in [b"".join(lines)] if at_once else lines:
        log.write(data)
    assert contents(path) == expected


def test_one_huge_line_is_cut_to_fit(path):
    RotatingFile(path, max_bytes=100, backups=1).write(b"x" * 100_000 + b"end")
    assert contents(path) == {"server.log": b"end", "server.log.1": b"x" * 100}


def test_writing_works_again_once_the_cause_of_a_failure_is_gone(path):
    log = RotatingFile(path)
    path.mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        log.write(b"lost\n")
    shutil.rmtree(path.parent)
    log.write(b"kept\n")
    assert path.read_bytes() == b"kept\n"


def test_a_lock_that_is_never_released_fails_the_write(path, monkeypatch):
    monkeypatch.setattr(logfile, "_LOCK_TIMEOUT", 0.01)
    log = RotatingFile(path)
    log.write(b"one\n")
    with path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(TimeoutError, match="another process"):
            log.write(b"lost\n")
    log.write(b"two\n")
    assert read_tail(path, 5) == ["one", "two"]


WRITER = """
import pathlib, sys
from hermes_actors._observe.logfile import RotatingFile
log = RotatingFile(pathlib.Path(sys.argv[1]), max_bytes=500, backups=60)
print(flush=True)
sys.stdin.read()
for number in range(1000):
    log.write(f"{sys.argv[2]} {number}\\n".encode())
"""


def test_processes_that_share_a_log_lose_nothing_and_keep_their_order(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, n], **pipes) for n in "abcd"]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 4

    files = contents(path)
    assert max(map(len, files.values())) <= 500
    oldest_first = [f"server.log.{age}" for age in range(len(files) - 1, 0, -1)] + ["server.log"]
    lines = b"".join(files[name] for name in oldest_first).decode().splitlines()
    for name in "abcd":
        assert [line for line in lines if line[0] == name] == [f"{name} {n}" for n in range(1000)]


def test_the_tail_reaches_into_the_backup(path):
    assert read_tail(path, 3) == []
    RotatingFile(path, max_bytes=10).write(b"one\ntwo\r\n\xff\n\nlast")
    assert read_tail(path, 0) == []
    assert read_tail(path, 1) == ["last"]
    assert read_tail(path, 4) == ["two", "\ufffd", "", "last"]
    assert read_tail(path, 10**30) == ["one", "two", "\ufffd", "", "last"]


def test_the_tail_joins_a_line_that_rotation_cut(path):
    RotatingFile(path, max_bytes=8).write(b"a rather long\n")
    assert read_tail(path, 1) == ["a rather long"]


@pytest.mark.parametrize("name", ["files", "GitHub", "my-server_2", "docs.example"])
def test_plain_names_are_their_own_stem(name):
    assert file_stem(name) == name


def test_other_names_get_safe_and_distinct_stems():
    names = ["", ".", "..", "../x", "a/b", "a b", "a_b", "-rf", "a\n", "\0", "日", "本", "\ud800"]
    names += ["x" * 300, "x" * 301, file_stem("a/b")]
    stems = {file_stem(name) for name in names}
    assert len(stems) == len(names)
    assert all(re.fullmatch(r"\w[\w+]{0,63}", stem, re.ASCII) for stem in stems)


@pytest.mark.parametrize("limit", [{"max_bytes": 0}, {"backups": -1}])
def test_impossible_limits_are_refused(path, limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        RotatingFile(path, **limit)
