"""The image's first process, outside a container. test_image.py shows that it reaps orphans."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.peers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The image runs on Linux")

INIT = [sys.executable, "-I", "-S", ROOT / "container/init.py", sys.executable, "-I", "-S", "-c"]

# It prints each signal that it gets, and ends at SIGTERM.
LISTENER = """
import signal
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (received := signal.sigwait(awaited)) != signal.SIGTERM:
    print(received.name, flush=True)
"""


@pytest.mark.parametrize(
    ("program", "status"),
    [("raise SystemExit(2)", 2), ("import os; os.kill(os.getpid(), 15)", 143)],
)
def test_it_ends_with_the_commands_status(program, status):
    assert subprocess.run([*INIT, program]).returncode == status


def test_each_signal_reaches_the_command_once():
    keyboard, terminal = os.openpty()
    on_terminal = "import os, sys; os.login_tty(os.dup(0)); os.dup2(int(sys.argv[1]), 1); "
    on_terminal += "os.execv(sys.argv[2], sys.argv[2:])"
    reader, writer = os.pipe()
    command = [sys.executable, "-c", on_terminal, str(writer), *INIT, LISTENER]
    with subprocess.Popen(command, stdin=terminal, pass_fds=[writer]) as init, open(reader) as said:
        os.close(writer)
        try:
            assert said.readline() == "ready\n"
            init.send_signal(signal.SIGHUP)
            assert said.readline() == "SIGHUP\n"

            # The init is held back, or a second SIGINT could merge with the first.
            init.send_signal(signal.SIGSTOP)
            os.waitpid(init.pid, os.WUNTRACED)
            os.write(keyboard, b"\x03")
            assert said.readline() == "SIGINT\n"
        finally:
            init.terminate()
            init.send_signal(signal.SIGCONT)
        assert said.read() == ""
    os.close(keyboard)
    os.close(terminal)
    assert init.returncode == 0
