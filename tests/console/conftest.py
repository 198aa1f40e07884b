import json
import shutil
import subprocess
from contextlib import ExitStack

import pytest
import trio
from playwright.sync_api import expect, sync_playwright

from tests.oauth.conftest import world  # noqa: F401
from tests.support.gateway import PROGRAM, run_command
from tests.support.outside import require

# It is to talk to nothing but loopback.
QUIET = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@pytest.fixture
def page():
    """A script's error, or a breach of the content security policy, fails the test."""
    require(chromium := shutil.which("chromium"), "Chromium is not installed")
    expect.set_options(timeout=30_000)
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context().new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda it: is_expected(it.text) or problems.append(it.text))
        yield page
        browser.close()
    assert problems == []


def is_expected(message):
    return "Failed to load resource" in message or "Failed to fetch" in message


class Gateways:
    def __init__(self, stack):
        self._stack = stack

    def start(self, config, *flags):
        """With no flags it has no listener, as when an editor starts it."""
        command = [*PROGRAM, "run", "--config", config, *(flags or ["--stdio"])]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n')
        process.stdin.flush()
        assert process.stdout.readline()
        return process

    def ask(self, *arguments):
        done = trio.run(run_command, *arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def link(self):
        return self.ask("console")["url"]


@pytest.fixture
def gateways():
    with ExitStack() as stack:
        yield Gateways(stack)
