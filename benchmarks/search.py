"""`discovery: search` on the tools of real servers. It needs `make peers`."""

import json
import tempfile
from pathlib import Path

import trio

from hermes_actors import load_config, open_gateway

PEERS = Path(__file__).parents[1] / ".peers"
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
}


def node_server(package, *arguments):
    script = PEERS / f"npm/node_modules/@modelcontextprotocol/{package}/dist/index.js"
    return {"command": PEERS / "bin/node", "args": [script, *arguments]}


def tokens(value):
    return round(len(json.dumps(value, separators=(",", ":"))) / 4)


async def main(folder):
    servers = {
        "files": node_server("server-filesystem", folder),
        "memory": node_server("server-memory"),
        "everything": node_server("server-everything", "stdio"),
        "time": {"command": PEERS / "python/bin/mcp-server-time"},
    }
    tools = [
        {"name": "chats", "type": "bridge", "home": folder},
        {"name": "hermes", "type": "hermes", "home": folder, "python": PEERS / "hermes/bin/python"},
    ]
    await trio.Path(folder, "config.yaml").write_text("toolsets: [kanban]\n")
    settings = {"naming": "dotted", "tools": tools, "agents": {"seeker": {"discovery": "search"}}}
    config = load_config({"mcp_servers": servers, "gateway": settings})
    async with open_gateway(config, home=f"{folder}/ours") as gateway:
        await gateway.wait_started()
        every = gateway.tools()
        assert set(QUERIES.values()) <= {tool["name"] for tool in every}, gateway.sources()
        places, spent = [], 0
        for query, wanted in QUERIES.items():
            found = await gateway.call("search_tools", {"query": query}, agent="seeker")
            described = await gateway.call("describe_tool", {"name": wanted}, agent="seeker")
            names = [tool["name"] for tool in found.structured["tools"]]
            places.append(names.index(wanted) if wanted in names else None)
            spent += tokens(found.structured) + tokens(described.structured)
        print("| Search | |\n|---|---|")
        print(f"| Tokens to list all {len(every)} tools | {tokens(every):,} |")
        print(f"| Tokens to list the three | {tokens(gateway.tools(agent='seeker')):,} |")
        print(f"| Tokens of one search and one description | {spent // len(places)} |")
        print(f"| Right tool in the top 5 | {len(places) - places.count(None)} of {len(places)} |")
        print(f"| Right tool first | {places.count(0)} of {len(places)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, scratch)
