"""`discovery: search`: what its listing costs, and how well it finds tools.

    python -m benchmarks.search [--model NAME] [LIVEMCPBENCH.json]

It always runs on the tools of real servers, which needs `make peers`. The file adds LiveMCPBench,
by icip-cas (Apache-2.0), whose authors have labelled its tasks. It is an object with `tools`, each
with `server`, `name`, `description` and `inputSchema`; and `queries`, each with a task's `text`,
its `steps`, and the `relevant` tools as `SERVER/NAME`.
"""

import argparse
import json
import re
import shlex
import statistics
import tempfile
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from benchmarks.report import print_table
from hermes_actors import load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.support import peers

BY_WORDS = {"by": "keywords"}
# Model-labelled: a model wrote each query and its right answer, before any was tried.
QUERIES = {
    "show the contents of a text file": "files.read_text_file",
    "save text to disk": "files.write_file",
    "replace some lines in a file": "files.edit_file",
    "make a new folder": "files.create_directory",
    "what is in this folder": "files.list_directory",
    "rename a file": "files.move_file",
    "find files matching a glob": "files.search_files",
    "when was a file last modified": "files.get_file_info",
    "open an image": "files.read_media_file",
    "recursive view of a project's layout": "files.directory_tree",
    "remember a new person": "memory.create_entities",
    "link two entities": "memory.create_relations",
    "add a fact about someone": "memory.add_observations",
    "forget an entity": "memory.delete_entities",
    "dump the whole knowledge graph": "memory.read_graph",
    "look something up in memory": "memory.search_nodes",
    "what time is it in Tokyo": "time.get_current_time",
    "convert 9am London to New York": "time.convert_time",
    "add two numbers": "everything.get-sum",
    "repeat my input back": "everything.echo",
    "print environment variables": "everything.get-env",
    "compress a file": "everything.gzip-file-as-resource",
    "recent chats": "chats.conversations_list",
    "read chat history": "chats.messages_read",
    "post to telegram": "chats.messages_send",
    "block until a new message arrives": "chats.events_wait",
    "approve a pending call": "chats.permissions_respond",
    "which skills are installed": "hermes.skills_list",
    "mark my task as done": "hermes.kanban_complete",
    "leave a note on a task": "hermes.kanban_comment",
    "which files have I changed but not committed": "git.git_status",
    "review what is about to be committed": "git.git_diff_staged",
    "compare my work with the main branch": "git.git_diff",
    "stage these files": "git.git_add",
    "unstage everything": "git.git_reset",
    "history of the repository since Monday": "git.git_log",
    "start a feature branch": "git.git_create_branch",
    "switch to the release branch": "git.git_checkout",
    "what did that commit change": "git.git_show",
    "run a SQL select": "db.read_query",
    "insert a row": "db.write_query",
    "which columns does the orders table have": "db.describe_table",
    "what is in the database": "db.list_tables",
    "note a business finding": "db.append_insight",
    "load several documents at once": "files.read_multiple_files",
    "how large are the files in this directory": "files.list_directory_with_sizes",
    "where am I permitted to write": "files.list_allowed_directories",
    "remove the connection between two people": "memory.delete_relations",
    "retract an outdated fact": "memory.delete_observations",
    "fetch entities by their names": "memory.open_nodes",
}


def tokens(value):
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return round(len(text.encode()) / 4)


async def search(gateway, **arguments):
    return await gateway.call("search_tools", arguments, agent="seeker")


def names_in(found):
    return [tool["name"] for tool in found.structured["tools"]]


@asynccontextmanager
async def open_seeker(folder, servers, **settings):
    """Yield the gateway, and an async function that turns the model on and waits for it."""

    def config(**more):
        agents = {"seeker": {"discovery": "search"}}
        gateway = {"naming": "dotted", "agents": agents, "osv_url": "off", **settings, **more}
        return load_config({"mcp_servers": servers, "gateway": gateway})

    async def use(model):
        began = trio.current_time()
        await gateway.reload(config(search={"model": model}))
        with trio.fail_after(600):
            while (await search(gateway, query="x"))["_meta"]["hermes-actors/search"] == BY_WORDS:
                [model] = [it for it in gateway.statistics().children if it.name == "search"]
                assert not model.restarts, model.last_error
                await trio.sleep(0.1)
        return trio.current_time() - began

    async with open_gateway(config(), home=f"{folder}/home") as gateway:
        await gateway.wait_started()
        yield gateway, use


async def on_real_servers(folder, model):
    servers = {
        "files": peers.filesystem_server(folder),
        "memory": peers.memory_server(),
        "everything": peers.everything_server(),
        "time": peers.time_server(),
        "git": peers.git_server(),
        "db": peers.sqlite_server(f"{folder}/data.db"),
    }
    python = peers.PEERS / "hermes/bin/python"
    tools = [
        {"name": "chats", "type": "bridge", "home": folder},
        {"name": "hermes", "type": "hermes", "home": folder, "python": python},
    ]
    await trio.Path(folder, "config.yaml").write_text("toolsets: [kanban]\n")

    async def measure():
        found = {it: names_in(await search(gateway, query=query)) for query, it in QUERIES.items()}
        counts = (sum(it in names[:top] for it, names in found.items()) for top in (5, 1))
        return [f"{count} of {len(found)}" for count in counts]

    entries = {name: peers.entry(command) for name, command in servers.items()}
    async with open_seeker(folder, entries, tools=tools) as (gateway, use):
        every = gateway.tools()
        assert set(QUERIES.values()) <= {tool["name"] for tool in every}, gateway.sources()
        by_words = await measure()
        await use(model)
        labels = "The right tool is in the top 5", "The right tool is first"
        head = [f"{len(every)} tools of real servers", "Keywords", "With the model"]
        print_table(head, zip(labels, by_words, await measure(), strict=True))


async def on_the_public_set(folder, model, data):
    listed = defaultdict(list)
    for tool in data["tools"]:
        listed[tool["server"]].append({k: tool[k] for k in ("name", "description", "inputSchema")})
    servers = {name: FaultyServer(tools=it, builtin_tools=False) for name, it in listed.items()}

    def address(label):
        server, _, name = label.rpartition("/")
        return f"{server.replace('.', '_')}.{name}"

    async def recall(ask):
        shares = []
        for task in data["queries"]:
            top, relevant = names_in(await ask(task))[:5], set(map(address, task["relevant"]))
            shares.append(len(relevant.intersection(top)) / len(relevant))
        return f"{100 * statistics.mean(shares):.1f}"

    async def measure():
        began, spent = trio.current_time(), 0
        for task in data["queries"]:
            spent += tokens((await search(gateway, query=task["steps"][0])).structured)
        seconds, count = trio.current_time() - began, len(data["queries"])
        return [
            await recall(lambda task: search(gateway, queries=task["steps"])),
            await recall(lambda task: search(gateway, query=task["text"])),
            f"{1000 * seconds / count:.0f} ms",
            spent // count,
        ]

    entries = {name: server.entry() for name, server in servers.items()}
    async with open_seeker(folder, entries) as (gateway, use):
        every, three = gateway.tools(), gateway.tools(agent="seeker")
        lines = dict(it.split(": ", 1) for it in three[0]["description"].splitlines() if ": " in it)
        names = {server.strip('"'): shlex.split(line) for server, line in lines.items()}
        in_view = [
            name in names.get(server, ())
            for server, _, name in (tool["name"].partition(".") for tool in every)
        ]
        firsts = [await search(gateway, query=tool["name"], limit=1) for tool in every]
        signatures = [it.structured["tools"][0]["signature"] for it in firsts]
        whole = ["…" not in re.sub(r"/\*.*?\*/", "", it) for it in signatures]
        schemas = [tool["inputSchema"] for tool in every]
        rows = [
            ["Tokens to list all definitions", f"{tokens(every):,}"],
            ["Tokens to list the three tools, with the names", f"{tokens(three):,}"],
            ["Names in view", f"{sum(in_view)} of {len(data['tools'])}"],
            [
                "Signatures that leave out no argument and no choice",
                f"{sum(whole)} of {len(every)}",
            ],
            [
                "Tokens of all signatures; of all schemas",
                f"{tokens(signatures):,}; {tokens(schemas):,}",
            ],
        ]
        by_words, seconds = await measure(), await use(model)
        rows.append(["Until the model has loaded and has seen every tool", f"{seconds:.0f} s"])
        print_table(["LiveMCPBench (icip-cas, Apache-2.0)", ""], rows)
        labels = [
            "Recall in the top 5, with a query for each step",
            "The same, with the whole task as one query",
            "Time of one search",
            "Tokens of its answer",
        ]
        head = [f"{len(data['queries'])} tasks", "Keywords", "With the model"]
        print_table(head, zip(labels, by_words, await measure(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("livemcpbench", nargs="?", type=Path)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(on_real_servers, scratch, options.model)
    if options.livemcpbench:
        with tempfile.TemporaryDirectory() as scratch:
            public_set = json.loads(options.livemcpbench.read_bytes())
            trio.run(on_the_public_set, scratch, options.model, public_set)
