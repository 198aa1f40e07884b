import os

import psutil
import pytest
import trio

from hermes_actors.testing import FaultyServer, descendants, freeze, is_running, kill, wait_gone
from tests.testing.bare_client import spawn


async def test_a_killed_process_is_gone_even_as_a_zombie():
    with spawn(FaultyServer()) as client:
        pid = client.process.pid
        assert is_running(pid)
        assert pid in descendants(os.getpid())
        kill(pid)
        await wait_gone(pid)
        assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        assert pid not in descendants(os.getpid())
        assert client.process.wait() == -9
    kill(pid)
    assert not is_running(pid)
    assert descendants(pid) == []


async def test_wait_gone_waits_for_all():
    with spawn(FaultyServer()) as first, spawn(FaultyServer()) as second:
        kill(first.process.pid)
        with pytest.raises(trio.TooSlowError), trio.fail_after(0.2):
            await wait_gone(first.process.pid, second.process.pid)


def test_descendants_include_grandchildren():
    with spawn(FaultyServer(grandchild="session")) as client:
        [grandchild] = descendants(client.process.pid)
        family = descendants(os.getpid())
        kill(grandchild)
    assert grandchild in family


def test_a_frozen_process_answers_once_it_is_thawed():
    with spawn(FaultyServer()) as client:
        with freeze(client.process.pid):
            ping = client.send("ping")
            assert client.is_silent()
            assert is_running(client.process.pid)
        assert client.receive()["id"] == ping


def test_an_error_in_the_block_thaws_too():
    with spawn(FaultyServer()) as client:
        with pytest.raises(KeyError), freeze(client.process.pid):
            raise KeyError
        assert client.request("ping")["result"] == {}


def test_a_process_may_die_while_frozen_but_not_before():
    with spawn(FaultyServer()) as client:
        with freeze(client.process.pid):
            kill(client.process.pid)
            assert client.process.wait() == -9
        with pytest.raises(ProcessLookupError, match="is gone"), freeze(client.process.pid):
            pass


@pytest.mark.parametrize("pid", [None, 0, -1, "12"])
def test_what_is_not_one_process_is_never_signalled(pid, monkeypatch):
    monkeypatch.setattr(psutil, "Process", lambda pid: pytest.fail("got past the check"))
    with pytest.raises(ValueError, match="another process"):
        kill(pid)
    with pytest.raises(ValueError, match="another process"), freeze(pid):
        pass
