"""Five jobs over much data on real servers: their tokens with a script, and without one.

    python -m benchmarks.jobs

It needs `make peers`. The scripts are model-written, and the data is made up from a seed. Each
script also runs here, in CPython, where every call that it makes counts as one that a model would
have had to write and read. The two runs must give the same answer.
"""

import ast
import asyncio
import json
import random
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import trio

from benchmarks.report import print_table
from benchmarks.search import tokens
from hermes_actors import load_config, open_gateway
from tests.support import peers

# Model-written. Each has the searches by which a model would have found its tools.
JOBS = {
    "Count the errors in 40 logs, by component": (
        ["list a directory", "read a text file"],
        """
import collections, re
names = (await call("files.list_directory", {"path": "logs"}))["content"].splitlines()
logs = await asyncio.gather(
    *[call("files.read_text_file", {"path": "logs/" + it.split()[1]}) for it in names]
)
errors = [part for log in logs for part in re.findall(r"ERROR (\\w+)", log["content"])]
sorted(collections.Counter(errors).items())
""",
    ),
    "Join 3,000 orders in SQLite with refunds in a CSV file": (
        ["select from the database", "read a text file"],
        """
import csv
rows = await call("db.read_query", {"query": "SELECT id, customer FROM orders"})
customers = {row["id"]: row["customer"] for row in json.loads(rows.replace("'", '"'))}
text = (await call("files.read_text_file", {"path": "refunds.csv"}))["content"]
totals = {}
for refund in csv.DictReader(text.splitlines()):
    name = customers[int(refund["order"])]
    totals[name] = totals.get(name, 0) + int(refund["cents"])
sorted(totals.items(), key=lambda it: (-it[1], it[0]))[:5]
""",
    ),
    "Find which of 60 commits have added a TODO": (
        ["commit log", "show a commit"],
        """
import re
log = await call("git.git_log", {"repo_path": "repo", "max_count": 60})
ids = re.findall(r"Commit: '?([0-9a-f]{40})", log)
shown = await asyncio.gather(
    *[call("git.git_show", {"repo_path": "repo", "revision": it}) for it in ids]
)
[it[:8] for it, diff in zip(ids, shown) if re.search(r"(?m)^\\+.*TODO", diff)]
""",
    ),
    "Load 500 contacts from a JSON file into the memory server": (
        ["read a text file", "create entities", "create relations"],
        """
people = json.loads((await call("files.read_text_file", {"path": "contacts.json"}))["content"])
entities = [
    {"name": it["id"], "entityType": "contact", "observations": [it["city"], it["note"]]}
    for it in people
]
await call("memory.create_entities", {"entities": entities})
links = [{"from": it["id"], "to": it["boss"], "relationType": "reports to"} for it in people]
await call("memory.create_relations", {"relations": links[1:]})
len(entities)
""",
    ),
    "Find who has the most reports in that graph, direct or not": (
        ["read the knowledge graph"],
        """
bosses = {it["from"]: it["to"] for it in (await call("memory.read_graph"))["relations"]}
below = {}
for name in bosses:
    while name in bosses:
        name = bosses[name]
        below[name] = below.get(name, 0) + 1
sorted(below.items(), key=lambda it: (-it[1], it[0]))[:5]
""",
    ),
}


def make_data(folder):
    dice = random.Random(0)
    words = "request cache timeout user order retry queue index upload token session disk".split()  # noqa: SIM905

    def sentence(length=8):
        return " ".join(dice.choices(words, k=length))

    (folder / "logs").mkdir()
    for day in range(40):
        levels = dice.choices(["INFO", "WARN", "ERROR"], [90, 7, 3], k=100)
        lines = (
            f"{n:05} {it} {dice.choice(words[:5])} {sentence()}" for n, it in enumerate(levels)
        )
        (folder / f"logs/day-{day}.log").write_text("\n".join(lines))

    with closing(sqlite3.connect(folder / "data.db")) as db, db:
        db.execute("CREATE TABLE orders (id, customer)")
        orders = [(n, f"customer {dice.randrange(200)}") for n in range(3000)]
        db.executemany("INSERT INTO orders VALUES (?, ?)", orders)
    refunds = (f"{n},{dice.randrange(9999)},{sentence(3)}" for n in dice.sample(range(3000), 400))
    (folder / "refunds.csv").write_text("\n".join(["order,cents,reason", *refunds]))

    git = [
        "git",
        "-C",
        folder / "repo",
        "-c",
        "user.name=test",
        "-c",
        "user.email=t@example.invalid",
    ]
    subprocess.run(["git", "init", "-q", folder / "repo"], check=True)
    for number in range(60):
        lines = [f"# {sentence()}" for _ in range(30)] + ["# TODO"] * (dice.random() < 0.1)
        (folder / f"repo/part{number}.py").write_text("\n".join(lines))
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", sentence(5)], check=True)

    contacts = [
        {
            "id": f"c{n}",
            "city": f"city {n % 20}",
            "note": sentence(),
            "boss": f"c{dice.randrange(n or 1)}",
        }
        for n in range(500)
    ]
    (folder / "contacts.json").write_text(json.dumps(contacts))


def cost(arguments, result):
    """A host gives its model the text or the structured content. This takes the smaller."""
    texts = [result.text, *([result.structured] if result.structured else [])]
    return tokens(arguments) + min(map(tokens, texts))


async def without_a_script(gateway, code):
    """Return its answer, its tokens and its number of calls."""
    costs = []

    async def make(name, arguments):
        result = await gateway.call(name, arguments)
        assert not result.is_error, result.text
        costs.append(cost(arguments, result))
        return result.structured or result.text

    async def call(name, arguments=None):
        return trio.from_thread.run(make, name, arguments or {})

    *body, last = ast.parse(code).body
    source = ast.unparse(ast.Module(body, [])) + f"\nanswer = {ast.unparse(last)}"
    names = {"call": call, "asyncio": asyncio, "json": json}
    script = eval(compile(source, "job", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    await trio.to_thread.run_sync(asyncio.run, script)
    return json.loads(json.dumps(names["answer"])), sum(costs), len(costs)


async def with_a_script(gateway, queries, code):
    total = 0
    for tool, arguments in ("search_tools", {"queries": queries}), ("run_script", {"code": code}):
        result = await gateway.call(tool, arguments, agent="scripter")
        assert not result.is_error, result.text
        total += cost(arguments, result)
    return json.loads(result.text), total


def open_servers(folder, memory):
    servers = {
        "files": peers.entry(peers.filesystem_server(folder)),
        "db": peers.entry(peers.sqlite_server(folder / "data.db")),
        "git": peers.entry(peers.git_server()) | {"cwd": folder},
        "memory": peers.entry(peers.memory_server())
        | {"env": {"MEMORY_FILE_PATH": folder / memory}},
    }
    agents = {"scripter": {"discovery": "search", "scripts": True}}
    config = load_config({"mcp_servers": servers, "gateway": {"agents": agents, "osv_url": "off"}})
    return open_gateway(config, home=folder / f"{memory}.home")


async def main(folder):
    rows, totals = [], [0, 0]

    def add(label, calls, direct, scripted):
        rows.append([label, calls, f"{direct:,}", f"{scripted:,}", f"{1 - scripted / direct:.1%}"])

    async with open_servers(folder, "one") as plain, open_servers(folder, "other") as scripting:
        await plain.wait_started()
        await scripting.wait_started()
        for label, (queries, code) in JOBS.items():
            expected, direct, calls = await without_a_script(plain, code)
            answer, scripted = await with_a_script(scripting, queries, code)
            assert answer == expected, (answer, expected)
            assert answer, label
            add(label, calls, direct, scripted)
            totals = [totals[0] + direct, totals[1] + scripted]
        listings = tokens(plain.tools()), tokens(scripting.tools(agent="scripter"))
    add("The list of tools", "", *listings)
    add("All of it", "", totals[0] + listings[0], totals[1] + listings[1])
    print_table(["Job", "Calls", "Tokens without", "With a script", "Saved"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_data(Path(scratch))
        trio.run(main, Path(scratch))
