"""Have a release fill a home and a database through its commands. README.md says how to run it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.store.released.notes import ORIGIN, open_notes
from tests.support.peers import free_port
from tests.support.postgres import find_programs, open_postgres

HERE = Path(__file__).parent
STORE_KEY = "dummy-store-key-" * 4
CONFIG = f"""\
mcp_servers:
  shop: {{command: python3, args: [shop.py, shop]}}
  depot: {{command: python3, args: [shop.py, depot], pin: true}}
  archive: {{command: python3, args: [shop.py, archive], lazy: true}}
  notes: {{url: "{ORIGIN}/mcp", auth: oauth, lazy: true}}

gateway:
  agents:
    clerk: {{allow: [shop]}}
  journal: {{max_age_days: 36500}}
  policies:
    - {{match: shop.order, approval: required}}
    - {{match: shop.audit, mode: async}}
    - {{match: shop.hang, timeout_ms: 100}}
"""
# A push notes who made it, so it runs under a name that is not this machine's.
INCOGNITO = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname example && "$@"', "-"]


class Release:
    def __init__(self, program, folder, **variables):
        self.program, self.home = program, folder / "home"
        self.home.mkdir(parents=True)
        shutil.copy(HERE / "shop.py", folder)
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LOGNAME": "owner"}
        env |= {"HERMES_ACTORS_HOME": str(self.home), **variables}
        self.folder, self._options = folder, {"cwd": folder, "env": env, "text": True}

    def start(self, *arguments, before=(), **pipes):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **pipes}
        return subprocess.Popen([*before, self.program, *arguments], **pipes, **self._options)

    def ask(self, *arguments, **options):
        printed = self.start(*arguments, "--json", **options).communicate()[0]
        return json.loads(printed or "null")

    def log_in(self):
        ours, theirs = os.openpty()
        terminal = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        with self.start("login", "notes", **terminal) as login, open(ours) as screen:
            url = next(it for line in screen if (it := re.search(r"http\S+/authorize\S+", line)))
            urllib.request.urlopen(url[0]).close()
            assert login.wait() == 0

    def decide(self, decision, *flags):
        with self.start("call", "shop.order", '{"item": "tea"}', "--agent", "clerk"):
            while not (waiting := self.ask("approvals")):
                time.sleep(0.1)
            self.ask(decision, waiting[0]["id"], *flags)

    def fill(self):
        """Return what the release itself says that it has kept."""
        self.log_in()
        (self.folder / "draft").touch()
        self.ask("check")
        (self.folder / "draft").unlink()
        with self.start("run", "--stdio") as gateway:
            print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=gateway.stdin, flush=True)
            gateway.stdout.readline()
            for tool in ["shop.look", "shop.fail", "shop.hang", "shop.gone", "depot.ship"]:
                self.ask("call", tool, '{"item": "thé, 茶"}')
            self.ask("call", "shop.look", '{"item": 1}')
            self.ask("call", "archive.find")
            self.ask("call", "notes.read")
            self.decide("deny")
            self.decide("approve", "--always")
            task = self.ask("call", "shop.audit", '{"item": "all"}', "--agent", "clerk")
            wanted = {"task_id": task["structuredContent"]["task_id"], "wait_seconds": 10}
            task = self.ask("call", "task_status", json.dumps(wanted), "--agent", "clerk")
        return {
            "calls": self.ask("calls"),
            "grants": self.ask("approvals", "--grants"),
            "pins": self.ask("pins", "--all"),
            "task": task["structuredContent"],
        }


def make_home(program, scratch, target):
    release = Release(program, scratch)
    (release.home / "config.yaml").write_text(CONFIG)
    kept = release.fill()
    shutil.copytree(release.home, target / "home", ignore=shutil.ignore_patterns("run", "*.lock"))
    return kept


def make_dump(program, scratch, target):
    with open_postgres(free_port()) as server:
        url = server.new_database()
        release = Release(
            program, scratch, HERMES_ACTORS_STORE=url, HERMES_ACTORS_STORE_KEY=STORE_KEY
        )
        texts = [CONFIG.replace("timeout_ms: 100", "timeout_ms: 200"), CONFIG]
        for text in texts:
            (scratch / "gateway.yaml").write_text(text)
            release.ask("config", "push", "gateway.yaml", before=INCOGNITO)
        kept = release.fill() | {"history": release.ask("config", "history"), "texts": texts}
        command = [find_programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        dump = subprocess.check_output(command, text=True)
    # Without psql's own commands, any client can restore it.
    (target / "postgres.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump))
    return kept


def main(program, version):
    (target := HERE / version).mkdir()
    with tempfile.TemporaryDirectory() as scratch, open_notes():
        kept = {
            "home": make_home(program, Path(scratch, "one"), target),
            "postgres": make_dump(program, Path(scratch, "two"), target),
        }
    (target / "expected.json").write_text(json.dumps(kept, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
