"""The person at this machine: their terminal and their browser."""

import os
import subprocess
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from .sweep import unmarked

_STDIN = 0
_CHUNK_BYTES = 65536
_OPEN = "import sys, webbrowser; webbrowser.open(sys.argv[1])"


def has_terminal() -> bool:
    """A job in the background has nobody's attention, and reading would suspend it."""
    if not os.isatty(_STDIN):
        return False
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no job control.
        return True


@contextmanager
def keys_unechoed() -> Iterator[None]:
    """Take keys one by one, unseen. This lifts the limit on a line, which an address can exceed."""
    before = termios.tcgetattr(_STDIN)
    tty.setcbreak(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error, OSError):
            if has_terminal():
                termios.tcsetattr(_STDIN, termios.TCSANOW, before)
                termios.tcflush(_STDIN, termios.TCIFLUSH)  # Half a paste is not for the shell.
            show("\n")


async def read_keys() -> bytes:
    """Wait for keys. There are none if the terminal is gone, or we are now in the background."""
    await trio.lowlevel.wait_readable(_STDIN)
    try:
        return os.read(_STDIN, _CHUNK_BYTES) if has_terminal() else b""
    except OSError:
        return b""


def show(text: str) -> None:
    """Write on the terminal that is read from, wherever stderr may lead."""
    with suppress(OSError):
        os.write(sys.stderr.fileno() if sys.stderr.isatty() else _STDIN, text.encode())


def has_browser() -> bool:
    is_remote = any(map(os.environ.get, ("SSH_CLIENT", "SSH_TTY", "SSH_CONNECTION")))
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return not is_remote and (has_display or sys.platform == "darwin")


async def open_browser(url: str) -> None:
    """A shell starts the browser and leaves, so that it is not ended with us. Raises `OSError`."""
    argv = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-I", "-c", _OPEN, url]
    await trio.run_process(argv, stdin=subprocess.DEVNULL, env=unmarked(), start_new_session=True)
