import json
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest
import trio
from playwright.sync_api import expect

from hermes_actors._store.engines.database import Database
from hermes_actors.testing import FaultyServer
from tests.console import large
from tests.console.browser import SLOW_NETWORK, open_browser
from tests.oauth.conftest import world  # noqa: F401
from tests.replicas.conftest import url  # noqa: F401
from tests.support.gateway import PROGRAM, run_command, write_config
from tests.teams.conftest import provider  # noqa: F401


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    with closing(Database(folder := tmp_path_factory.mktemp("history"))) as database:
        large.fill(database)
    return folder / "state.db"


@pytest.fixture(scope="module")
def browser():
    """It ends with each file, since other tests would meet Playwright's event loop."""
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, history, home):
    """The home has a long history. A script's error, or a breach of the policy, fails the test."""
    home.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(history, home)
    expect.set_options(timeout=30_000)
    problems = []
    with browser.new_context(locale="en-GB", timezone_id="Asia/Tokyo") as context:
        context.add_init_script(SLOW_NETWORK)
        context.on("weberror", lambda it: problems.append(it.error.stack))
        context.on("console", lambda it: is_expected(it) or problems.append(it.text))
        yield context.new_page()
    for path in home.glob("state.db*"):
        path.unlink()
    assert problems == []


def is_expected(message):
    return message.type not in ("error", "warning") or "Failed to load resource" in message.text


class Gateways:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder

    def configure(self, servers=None, **settings):
        """There are always 400 tools more."""
        servers = {"one": FaultyServer().entry()} if servers is None else servers
        return write_config(self._folder, servers | {"many": large.many_tools()}, **settings)

    def spawn(self, *command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, **pipes | options))
        self._stack.callback(process.terminate)
        return process

    def start(self, config, *flags):
        """With no flags it has no listener, as when an editor starts it."""
        return self.serving("run", "--config", config, "--stdio", *flags)

    def serving(self, *arguments, **options):
        process = self.spawn(*PROGRAM, *arguments, **options)
        print('{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}', file=process.stdin, flush=True)
        assert process.stdout.readline()
        return process

    def start_call(self, tool, *flags, **arguments):
        """Start `hermes-actors call`, which goes on while it is held."""
        return self.spawn(*PROGRAM, "call", tool, json.dumps(arguments), *flags)

    def run(self, *arguments, **options):
        return trio.run(lambda: run_command(*arguments, **options))

    def ask(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def call(self, tool, *flags, **arguments):
        return self.ask("call", tool, json.dumps(arguments), *flags)

    def link(self):
        return self.ask("console")["url"]


@pytest.fixture
def gateways(gateways, tmp_path):
    with ExitStack() as stack:
        yield Gateways(stack, tmp_path)


@pytest.fixture
def enter(page, gateways):
    """Start a gateway, and open its console."""

    def enter(servers=None, *flags, **settings):
        process = gateways.start(gateways.configure(servers, **settings), *flags)
        page.goto(gateways.link())
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        return process

    return enter
