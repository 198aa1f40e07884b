"""Opening the person's browser, which is theirs and so is not ended with us."""

import subprocess
import sys

import trio

from .sweep import unmarked

_OPEN = "import sys, webbrowser; webbrowser.open(sys.argv[1])"


async def open_browser(url: str) -> None:
    """A shell starts it and leaves, so it is no child of ours. Raises `OSError`."""
    argv = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-I", "-c", _OPEN, url]
    await trio.run_process(argv, stdin=subprocess.DEVNULL, env=unmarked(), start_new_session=True)
