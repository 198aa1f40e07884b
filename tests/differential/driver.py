"""The official clients, and all that they start, in a namespace that has only loopback."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import peers
from tests.support.gateway import PROGRAM


class Driver:
    """Sends driver.mjs its commands. One Node process holds one session after another."""

    def __init__(self, process, home):
        self._process = process
        self.home = home

    def ask(self, command, /, **options):
        print(json.dumps([command, options]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"The driver failed at {command} {options}. Its stderr says why."
        return json.loads(answer)


@contextmanager
def open_driver(home):
    peers.typescript_client("v2")  # This skips if the clients are missing.
    command = [*peers.namespace(home), peers.node(), Path(__file__).with_suffix(".mjs")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, encoding="utf-8") as process:
        try:
            yield Driver(process, home)
        finally:
            process.terminate()


def link(config, *flags):
    """The first link starts the gateway, which ends with the namespace."""
    return [*PROGRAM, "connect", "--config", str(config), *flags]
