"""One person from joining to leaving, by docs/teams.md, with only real programs."""

import json
import re
import shlex
import subprocess
from contextlib import asynccontextmanager

import trio

from hermes_actors.testing import FaultyServer, kill
from tests.docs.manual import ROOT, blocks, text_of
from tests.oauth.world import consent
from tests.replicas.cluster import eventually, open_replicas
from tests.support import peers
from tests.support.gateway import report, run_command
from tests.support.web import open_http
from tests.teams.people import browse, link_in


@asynccontextmanager
async def open_client(url, login):
    """Yield a function that has the official client do one thing."""

    async def hear():
        while b"\n" not in heard:
            heard.extend(chunk := await process.stdout.receive_some())
            assert chunk, "the client has ended"
        line, _, heard[:] = heard.partition(b"\n")
        return json.loads(line)

    async def say(value):
        await process.stdin.send_all(f"{json.dumps(value)}\n".encode())

    async def do(method, **params):
        await say({"method": method, "params": params})
        return await hear()

    command, heard = [peers.node(), ROOT / "tests/peers/person.mjs", url], bytearray()
    process = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    async with process.stdin, process.stdout:
        try:
            await say(await consent((await hear())["open"], login))
            yield do
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


async def test_one_person_from_joining_to_leaving(tmp_path, url, world, provider, monkeypatch):
    async def run_step():
        """Run the guide's next block of commands, and return what they print."""
        printed = ""
        for line in next(steps).strip().splitlines():
            done = await run_command(*shlex.split(line)[1:], cwd=tmp_path)
            assert done.returncode == 0, done.stderr
            printed += done.stdout
        return printed

    steps = iter(re.findall(r"```sh\n(.*?)```", text_of("docs/teams.md"), re.DOTALL))
    base = f"http://127.0.0.1:{(port := peers.free_port())}/tools"
    (text,) = blocks("docs/teams.md", "yaml")
    for theirs, ours in {
        "https://mcp.example.com": base,
        "https://login.example.com": provider,
        "https://notes.example.com/mcp": world.url,
        "forge-server": json.dumps(FaultyServer().command),
    }.items():
        text = text.replace(theirs, ours)
    (tmp_path / "gateway.yaml").write_text(text)
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    monkeypatch.setenv("BUILDER_FORGE_TOKEN", "the-builders-own")
    await run_step()

    async with open_replicas(url, tmp_path, 2) as replicas:
        ports = [port, *(it.port for it in replicas)]
        proxy = re.sub(r":890(\d)", lambda it: f":{ports[int(it[1])]}", text_of("docs/nginx.conf"))
        async with (
            peers.serving(peers.nginx(tmp_path, proxy), port),
            open_client(f"{base}/mcp", "ada+eng") as ada,
        ):
            (tool,) = (await ada("listTools"))["result"]["tools"]
            assert re.search(r"ada@example.com +person +active +engineer", await run_step())

            link = link_in((await ada("callTool", name=tool["name"], arguments={}))["result"])
            page = await browse(link, {provider: "ada+eng", world.issuer: "ada at notes"})
            assert page.status_code == 200, page.text

            for is_first in (True, False):
                # The replica may die before it notes the answer, so an equal call may be a repeat.
                read = await ada("callTool", name="mcp__notes__read", arguments={"first": is_first})
                assert read["result"]["content"][0]["text"] == "ada at notes"
                if is_first:
                    async with open_http() as http:
                        serving = (await http.get(f"{base}/healthz")).headers[
                            "hermes-actors-replica"
                        ]
                    (victim,) = (it for it in replicas if it.id == serving)
                    kill(victim.pid)
                    await victim.process.wait()
            await eventually(lambda: report("calls", "--tool", "notes.read"))
            assert re.search(r"ada@example.com .*notes.read", await run_step())

            left = await run_step()
            for told in (
                "signed in for the first time",
                "logged in to notes",
                "was suspended",
                "Logged out of notes.\n",
            ):
                assert told in left
            assert (
                "suspended"
                in (await ada("callTool", name="mcp__notes__read", arguments={}))["error"]
            )
    assert next(steps, None) is None
