"""A real coding agent behind the gateway's search, handles and scripts.

    python -m tests.real.thrifty HOST

Run it only in `peers.namespace`. It leaves what its model was sent in `report.json`.
"""

import json
import re
import socket
import sys
from pathlib import Path

from hermes_actors.testing import FaultyServer
from tests.real.agents import HOSTS, run
from tests.real.model import Model, prompt_for, results_in
from tests.support import peers
from tests.support.gateway import PROGRAM, write_config
from tests.support.hosts import User

# With these, the names take more than either host lets a description or a schema have.
OTHERS = [f"do_the_chore_number_{number}" for number in range(500)]
SCRIPT = """
log = (await call("files.read_text_file", {"path": "build.log"}))["content"]
count = sum("ERROR" in line for line in log.splitlines())
await call("files.write_file", {"path": "count.txt", "content": str(count)})
f"{count} errors"
"""


def read_what_was_found(results):
    name = re.search(r"mcp__files__read_\w*file", results[0])[0]
    return "gateway", "call_tool", {"name": name, "arguments": {"path": "build.log"}}


def look_for_the_cause(results):
    handle = re.search(r"res_[0-9a-f]+", results[1])[0]
    return "gateway", "read_result", {"handle": handle, "pattern": "FATAL"}


def main(name):
    assert [it for _, it in socket.if_nameindex()] == ["lo"], "This needs `peers.namespace`."
    user, model = User(home := Path.home()), Model()
    lines = [f"{n} {'ERROR' if n % 100 == 0 else 'INFO'} compiling" for n in range(20_000)]
    lines[12_345] = "FATAL the disk is full"
    user.save("shop/build.log", "\n".join(lines))
    user.commit("shop")
    servers = {
        "files": peers.entry(peers.filesystem_server(home / "shop")),
        "more": FaultyServer(tools=[{"name": it} for it in OTHERS], builtin_tools=False).entry(),
    }
    agent = {"discovery": "search", "max_result_tokens": 1000, "scripts": True}
    config = write_config(home, servers, agents={"coder": agent}, osv_url="off")
    entry = peers.entry([*PROGRAM, "run", "--stdio", "--config", str(config), "--agent", "coder"])
    host = HOSTS[name](user, model.url, only={"gateway": entry})
    steps = [
        ("gateway", "search_tools", {"queries": ["read the text of a file"]}),
        read_what_was_found,
        look_for_the_cause,
        ("gateway", "run_script", {"code": SCRIPT}),
    ]
    model.begin({"shop": steps})
    run([*host.program(), *host.words, prompt_for("shop")], home / "shop", host.env)
    first, *_, last = model.requests["shop"]
    user.save("report.json", {"tools": json.dumps(first["tools"]), "results": results_in(last)})


if __name__ == "__main__":
    main(*sys.argv[1:])
