"""The programs that the soak runs, and those that the gateway has left."""

import subprocess
from contextlib import asynccontextmanager, suppress

import psutil
import trio

from hermes_actors._schemas import problems

VALIDATOR, SCRIPT_WORKER = problems.__file__, "_scripts/sandbox.py"


class Program:
    """Has the interface of a `RemoteServer`. With `greets`, its first output is kept."""

    def __init__(self, command, *, greets=False, **options):
        self._command, self._greets = list(map(str, command)), greets
        self._options = {"stderr": subprocess.DEVNULL, **options}
        self.process = self.greeting = None

    @property
    def pid(self):
        return self.process.pid

    async def start(self):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        self.process = await trio.lowlevel.open_process(self._command, **pipes, **self._options)
        if self._greets:
            self.greeting = await self.process.stdout.receive_some()

    async def kill(self):
        if self.process is not None:
            self.process.kill()
            with trio.CancelScope(shield=True):
                await self.process.wait()
                await self.process.stdio.aclose()


@asynccontextmanager
async def running(command, **options):
    program = Program(command, **options)
    try:
        await program.start()
        yield program
    finally:
        await program.kill()


def working_in(folder):
    """The gateway runs in a folder of its own, so even an orphan shows whose it is."""
    found = []
    for process in psutil.process_iter(["cwd", "cmdline"]):
        # A sandbox has a working directory of its own, but names its code.
        words = [process.info["cwd"] or "", *(process.info["cmdline"] or ())]
        if any(f"{folder}/" in f"{word}/" for word in words):
            found.append(process)
    return found


def helpers(gateway, script):
    """The children of the gateway's process that run this script."""
    found = []
    for child in psutil.Process(gateway).children():
        with suppress(psutil.Error):
            found += [child] * any(word.endswith(script) for word in child.cmdline())
    return found


def family_of(pid):
    with suppress(psutil.NoSuchProcess):
        return {(process := psutil.Process(pid)), *process.children(recursive=True)}
    return set()


async def survivors(processes, seconds):
    """Wait for them to end. A long soak uses each pid again, which psutil's objects can tell."""

    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    with trio.move_on_after(seconds):
        while processes := list(filter(lives, processes)):  # noqa: ASYNC110
            await trio.sleep(0.05)
    return processes


def end_all_in(folder):
    for process in working_in(folder):
        with suppress(psutil.Error):
            process.kill()


def describe(process):
    return f"{process.pid} {' '.join(process.info['cmdline'] or ())[:200]}"
