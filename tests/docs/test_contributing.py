"""The edits of CONTRIBUTING.md, made in a copy of the package."""

import json
import os
import re
import shutil

import trio

from hermes_actors._platform.sockets import short_path
from tests.docs.manual import ROOT, blocks
from tests.support.gateway import ANONYMOUS, open_run, write_config


def apply_edits(package):
    for block in blocks("CONTRIBUTING.md", "python"):
        (package / block.partition("\n")[0].removeprefix("# ")).write_text(block)
    diffs = "".join(blocks("CONTRIBUTING.md", "diff"))
    for name, hunks in re.findall(r"^--- (.*)\n((?:(?!--- ).*\n)*)", diffs, re.M):
        text = (package / name).read_text()
        for hunk in hunks.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(it[1:] for it in lines if it[0] != other) for other in "+-")
            assert text.count(f"\n{old}") == 1, f"CONTRIBUTING.md no longer fits {name}:\n{old}"
            text = text.replace(f"\n{old}", f"\n{new}")
        (package / name).write_text(text)


async def call(stream, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    await stream.send_all(json.dumps(request).encode() + b"\n")
    line = b""
    while not line.endswith(b"\n"):
        line += await anext(stream)
    answer = json.loads(line)
    return (
        answer["error"]["message"] if "error" in answer else answer["result"]["content"][0]["text"]
    )


async def test_the_new_step_source_and_front_work_together(tmp_path, home):
    apply_edits(shutil.copytree(ROOT / "src/hermes_actors", tmp_path / "src/hermes_actors"))
    config = write_config(
        tmp_path,
        tools={"clock": {"type": "clock", "format": "year %Y"}, "other": {"type": "clock"}},
        agents=ANONYMOUS | {"guest": {"allow": ["clock"]}},
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    async with open_run(config, "--listen", "127.0.0.1:0", env=env) as gateway:
        await gateway.wait_listening()
        with short_path(home / "guests.sock") as address:
            stream = await trio.open_unix_socket(address)
        async with stream:
            assert re.fullmatch(r"year \d{4}", await call(stream, "clock.now"))
            assert (await call(stream, "clock.now", note="x" * 20)).startswith("too_large")
            assert await call(stream, "other.now") == "Unknown tool: other.now"
