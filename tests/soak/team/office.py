"""The team's gateways and servers, from outside: their processes, configuration and ledgers."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing

import trio
from attrs import define, evolve, field

from hermes_actors._config.entries.context import how_to_install
from hermes_actors._store.engines.database import Database
from hermes_actors._store.leases import Leases
from tests.oauth.world import World
from tests.replicas.cluster import wait_ready
from tests.support import peers
from tests.support.gateway import PROGRAM
from tests.support.outside import require
from tests.support.postgres import find_programs, open_postgres

from .. import probe
from ..gateway import PROGRAMS, environment
from ..processes import Program, end_all_in, running
from ..records import JOURNAL

PEOPLE, AGENTS, PROJECTS = ("ada", "grace", "linus"), ("ann", "bob"), ("shop", "blog")
# What a server is told in place of a project, if it runs for a client that is not local.
NO_PROJECT = "team"
PROBE_TOKEN = "the-token-of-the-soaks-probe"


@define(eq=False)
class Site:
    """A home, and whichever gateway runs in it now."""

    name: str
    home: object
    env: dict
    # The option by which a command finds its configuration.
    option: tuple
    store: str | None = None
    # A replica's. It has a port only while it serves.
    program: Program | None = None
    port: int | None = None
    killed_at: list[float] = field(factory=list)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    @property
    def pids(self):
        return [lease.pid for lease in Leases(self.home).living()]

    def open_database(self):
        return closing(Database(self.home, self.store))


class Office:
    """Two replicas, of which the `steady` is never killed, and a `laptop` with a shared gateway."""

    def __init__(self, folder, store, provider, world):
        self.folder, self.provider, self.world = folder, provider, world
        self.config, self.notes = folder / "gateway.json", folder / "notes"
        self.steady = self._site("steady replica", ("--store", store), store)
        self.mortal = self._site("mortal replica", ("--store", store), store)
        self.laptop = self._site("laptop", ("--config", self.config))
        self.replicas = self.steady, self.mortal
        self.sites = *self.replicas, self.laptop
        self._public_port, self._version = peers.free_port(), 0
        self._ledger, self._read_to, self._runs = folder / "ledger", 0, defaultdict(list)
        for path in (self._ledger, self.notes):
            path.touch()
        for project in PROJECTS:
            (folder / project).mkdir()

    def _site(self, name, option, store=None):
        (home := self.folder / name.replace(" ", "-")).mkdir()
        env = environment(home) | {"HOME": str(home), "HERMES_ACTORS_STORE_KEY": "0" * 64}
        return Site(name, home / "home", env | {"PROJECT": NO_PROJECT}, option, store)

    def runs(self):
        """By line, what each server that has written it says of itself."""
        with self._ledger.open("rb") as ledger:
            ledger.seek(self._read_to)
            for entry in ledger:
                if entry.endswith(b"\n"):
                    self._read_to += len(entry)
                    self._runs[(run := json.loads(entry))["line"]].append(run)
        return self._runs

    def logs(self):
        paths = [*self.folder.glob("*/stderr.log"), *self.folder.glob("*/home/logs/shared.log*")]
        return {path: path.read_text(errors="replace") for path in paths}

    async def start(self, replica):
        port = self._public_port if replica is self.steady else 0
        command = [*PROGRAM, "run", *replica.option, "--listen", f"127.0.0.1:{port}"]
        with replica.home.with_name("stderr.log").open("ab") as log:
            options = {"cwd": self.folder, "env": replica.env, "stderr": log}
            replica.program = Program(command, greets=True, **options)
            await replica.program.start()
        listening = re.search(rb"Listening on \S+:(\d+)/", replica.program.greeting)
        assert listening, f"the {replica.name} ended as it started"
        await wait_ready(evolve(replica, port=(port := int(listening[1]))))
        replica.port = port

    async def push(self):
        """Each version restarts every stdio server, on the laptop too, by changing its entry."""
        self._version += 1
        whole = self._configuration()
        self._write(self.config, whole)
        whole["mcp_servers"]["notes"] = {
            "url": self.world.url,
            "oauth": {"per_agent": True},
            "headers": {"X-Desk": "${agent:DESK}"},
            "protocol": "legacy",
        }
        own = {"scripts": True, "allow": ["desk", "notes"]}
        whole["gateway"] |= {
            "auth": {"issuer": self.provider, "audience": self.audience},
            "roles": {it: {"groups": it, "env": {"DESK": it}, **own} for it in PEOPLE},
            "tools": {"probe": {"type": "local", "entry": probe.__file__}},
        }
        whole["gateway"]["agents"]["probe"] = {"token": PROBE_TOKEN, "allow": ["probe"]}
        self._write(pushed := self.folder / "pushed.json", whole)
        command = [*PROGRAM, "config", "push", pushed, *self.steady.option]
        options = {"stdout": subprocess.DEVNULL, "capture_stderr": True, "check": False}
        done = await trio.run_process(command, env=self.steady.env, **options)
        # It is stored even if a replica is slow to apply it, which is what 1 says.
        assert done.returncode in (0, 1), done.stderr
        return done.returncode == 0

    @property
    def audience(self):
        return f"http://127.0.0.1:{self._public_port}/mcp"

    def _configuration(self):
        def desk(serves, **keys):
            command = [sys.executable, "-I", "-S", PROGRAMS / "desk.py", self._ledger]
            env = {"SERVES": serves, "VERSION": str(self._version)}
            return peers.entry(command, env=env, protocol="legacy", **keys)

        own = {"scripts": True, "allow": ["desk", "index", "db"]}
        return {
            "mcp_servers": {
                "desk": desk("desk of ${agent:DESK} in ${PROJECT}"),
                "index": desk("index of ${PROJECT}", connection="per_project"),
            },
            "gateway": {
                "agents": {it: {"env": {"DESK": it}, **own} for it in AGENTS},
                "projects": {
                    str(self.folder / it): {"mcp_servers": {"db": desk(f"db of {it}")}}
                    for it in PROJECTS
                },
                "policies": [
                    {"match": "*", "breaker": {"cooldown_ms": 200}},
                    {"match": "desk.guarded", "approval": "required"},
                    {"match": "desk.later", "mode": "async"},
                ],
                "limits": {"idle_exit_ms": 2000, "shutdown_notice_ms": 0},
                "journal": JOURNAL,
            },
        }

    def _write(self, path, whole):
        (draft := self.folder / "draft").write_text(json.dumps(whole, default=str))
        draft.replace(path)


@asynccontextmanager
async def open_office(folder):
    """No gateway runs yet. Raises pytest's `Skipped` if a program is missing."""
    require(find_programs(), "PostgreSQL is not installed")
    require(not (advice := how_to_install("scripts")), f"A script {advice}")
    # Tokens are refreshed again and again, by whichever replica comes first.
    rules = json.dumps({"is_crowded": True, "lifetime": 30})
    commands = peers.identity_provider(), [*peers.oauth_servers(), rules]
    folder.mkdir()
    async with AsyncExitStack() as stack:
        provider, notes = [
            await stack.enter_async_context(running(it, greets=True)) for it in commands
        ]
        world = World(folder, None, **json.loads(notes.greeting))
        store = stack.enter_context(open_postgres(peers.free_port(), fsync="off")).new_database()
        office = Office(folder, store, provider.greeting.decode().strip(), world)
        try:
            yield office
        finally:
            end_all_in(folder)
            for replica in office.replicas:
                if replica.program is not None:
                    await replica.program.kill()
