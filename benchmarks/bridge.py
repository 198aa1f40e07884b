"""`hermes-actors bridge` on a large home: idle cost, commit to event, and the reading tools."""

import argparse
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

RECORDED = Path(__file__).parents[1] / "tests/hermes/recorded/hermes-home/state.db"
INSERT = "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, ?, ?, ?)"


def key(number):
    return f"agent:main:telegram:dm:{number}"


def fill(db, conversations, messages):
    """Hermes's own schema and indexes, less the full-text ones, which the bridge never reads."""
    for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
        db.execute(f"DROP TRIGGER {name}")
    columns = "id, source, session_key, chat_id, origin_json, system_prompt, started_at"
    db.execute("BEGIN")
    for n in range(conversations):
        origin = json.dumps({"platform": "telegram", "chat_id": str(n), "chat_name": f"Chat {n}"})
        values = (f"s{n}", "telegram", key(n), str(n), origin, "prompt " * 2000, 1e9 + n)
        db.execute(f"INSERT INTO sessions ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    roles = ("user", "assistant")
    rows = (
        (f"s{n % conversations}", roles[n % 2], f"message {n} " * 15, 1e9 + n)
        for n in range(messages)
    )
    db.executemany(INSERT, rows)
    db.execute("COMMIT")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class Client:
    def __init__(self, process):
        self.process = process

    def send(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def receive(self):
        while "id" not in (message := json.loads(self.process.stdout.readline())):
            pass
        return message["result"]

    def answer(self):
        answer = json.loads(self.receive()["content"][0]["text"])
        assert "error" not in answer, answer
        return answer


def measure(client, db, options):
    def timed(tool, **arguments):
        began = time.perf_counter()
        client.send("tools/call", name=tool, arguments=arguments)
        client.answer()
        return time.perf_counter() - began

    def commit_to_event(cursor):
        client.send("tools/call", name="events_wait", arguments={"after_cursor": cursor})
        time.sleep(random.uniform(0, 0.2))  # Anywhere within a tick.
        db.execute(INSERT, ("s0", "user", "news", time.time()))
        began = time.perf_counter()
        assert client.answer()["event"]["cursor"] == cursor + 1
        return time.perf_counter() - began

    rounds, some_key = range(options.rounds), lambda: key(random.randrange(options.conversations))
    yield "Commit to event", [commit_to_event(n) for n in rounds]
    yield "conversations_list", [timed("conversations_list", limit=200) for _ in rounds]
    yield (
        "The same, for a search with no match",
        [timed("conversations_list", search="?") for _ in rounds],
    )
    yield (
        "messages_read",
        [timed("messages_read", session_key=some_key(), limit=200) for _ in rounds],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--conversations", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copyfile(RECORDED, Path(folder, "state.db"))
        command = [sys.executable, "-m", "hermes_actors", "bridge", "--hermes-home", folder]
        env = os.environ | {"HERMES_ACTORS_HOME": f"{folder}/ours"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            fill(db, options.conversations, options.messages)
            with subprocess.Popen(command, env=env, **pipes) as process:
                client = Client(process)
                for method in ("initialize", "tools/list"):
                    client.send(method)
                    client.receive()
                print("| Bridge | Median | Worst |\n|---|---|---|")
                for name, times in measure(client, db, options):
                    median, worst = statistics.median(times) * 1e3, max(times) * 1e3
                    print(f"| {name} | {median:.0f} ms | {worst:.0f} ms |")
                (watched := psutil.Process(process.pid)).cpu_percent()
                time.sleep(options.rounds / 2)
                print(
                    f"| Idle CPU over {options.rounds / 2:g} s | {watched.cpu_percent():.1f}% | |"
                )


if __name__ == "__main__":
    main()
