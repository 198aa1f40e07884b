"""Real bubblewrap and real Podman. The files and the listener are the test's own."""

import os
import socket
import subprocess

import pytest

from hermes_actors import OutcomeUnknown, Unavailable
from hermes_actors.testing import kill
from tests.chaos.rig import until
from tests.sources.plugins import plugin
from tests.support import peers
from tests.support.gateway import open_stdio_gateway, write_config

pytestmark = pytest.mark.slow

PROBE = """
    import socket, neighbour
    from pathlib import Path

    @HermesTool
    def read(path: str):
        return Path(path).read_text()

    @HermesTool
    def write(path: str):
        return Path(path).write_text("written")

    @HermesTool
    def connect(port: int):
        socket.create_connection(("127.0.0.1", port)).close()

    @HermesTool
    def variables():
        return dict(os.environ)

    @HermesTool
    def allocate(megabytes: int):
        return len(b"x" * megabytes * 1024**2)

    @HermesTool
    def fork(count: int):
        for _ in range(count):
            if not os.fork():
                time.sleep(1000)

    @HermesTool
    async def wait(ctx):
        ctx.progress(1)
        await trio.sleep_forever()
"""


@pytest.fixture(params=["sandbox", "container"])
def confined(request):
    if request.param == "container":
        return {"type": "container", "image": peers.container_image()}
    peers.bubblewrap()
    return {"type": "sandbox"}


def probe(folder, isolation, **keys):
    (folder / "neighbour.py").touch()
    by_a_detour = {"entry": f"../{folder.name}/kit.py"}
    return plugin(folder, PROBE, isolation=isolation, **keys) | by_a_detour


def containers_of(folder):
    listing = ["podman", "ps", "--all", "--no-trunc", "--format", "{{.Command}}"]
    return subprocess.check_output(listing, text=True).count(str(folder))


@pytest.mark.parametrize("is_granted", [False, True])
async def test_a_plugin_reaches_only_what_it_is_granted(rig, confined, monkeypatch, is_granted):
    async def works(tool, **arguments):
        return not (await gateway.call(tool, arguments)).is_error

    canary, output, home = rig.folder / "canary", rig.folder / "out", rig.home / "state.db"
    canary.write_text("tweet")
    output.mkdir()
    monkeypatch.setenv("XDG_OURS", "private")
    grants = {"read": [canary], "write": [output], "network": confined["type"] == "sandbox"}
    isolation = confined | (grants if is_granted else {})
    tools = [probe(rig.folder, isolation, env={"GIVEN": "yes"})]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with rig.open({"tools": tools}) as gateway:
            await gateway.wait_started()
            assert await works("read", path=str(canary)) == is_granted
            await works("write", path=str(output / "made"))
            assert (output / "made").exists() == is_granted
            can_connect = await works("connect", port=listener.getsockname()[1])
            assert can_connect == (is_granted and grants["network"])

            await works("write", path=str(canary))
            assert canary.read_text() == "tweet"
            assert not await works("read", path=str(home))
            assert not await works("write", path=str(rig.folder / "kit.py"))
            assert await works("write", path=(private := f"/tmp/{rig.folder.name}-{os.getpid()}"))
            assert not os.access(private, os.F_OK)
            variables = (await gateway.call("variables")).structured
            assert (variables["GIVEN"], variables.get("XDG_OURS")) == ("yes", None)


async def test_limits_hold_and_a_kill_mid_call_leaves_nothing(rig, confined, monkeypatch):
    (ours := rig.folder / "ours").mkdir()
    monkeypatch.chdir(ours)
    tools = [probe(rig.folder, confined | {"memory_mb": 300, "max_processes": 30})]
    async with rig.open({"tools": tools}) as gateway:
        await gateway.wait_started()
        assert not (await gateway.call("allocate", {"megabytes": 50})).is_error
        outcome = await rig.start("allocate", megabytes=400).ended()
        assert isinstance(outcome, OutcomeUnknown) or outcome.text == "MemoryError"
        assert not (await gateway.call("fork", {"count": 5})).is_error
        waiting = await rig.start("wait").under_way()
        assert "BlockingIOError" in (await gateway.call("fork", {"count": 40})).text
        kill(gateway.sources()["kit"].pid)
        assert isinstance(await waiting.ended(), OutcomeUnknown)
        assert not (await gateway.call("fork", {"count": 5})).is_error
    assert rig.processes_naming(str(rig.folder)) == list(ours.iterdir()) == []
    assert confined["type"] == "sandbox" or containers_of(rig.folder) == 0


async def test_nothing_outlives_a_gateway_that_is_killed(rig, confined):
    config = write_config(rig.folder, tools=[probe(rig.folder, confined)])
    async with open_stdio_gateway(config) as (gateway, client):
        await client.call("fork", count=2)
        assert confined["type"] == "sandbox" or containers_of(rig.folder) == 1
        gateway.process.kill()
    await until(lambda: not rig.processes_naming(str(rig.folder)))
    await until(lambda: confined["type"] == "sandbox" or containers_of(rig.folder) == 0)


async def test_real_servers_and_a_node_plugin_run_in_a_sandbox(rig, monkeypatch):
    peers.bubblewrap()
    monkeypatch.setenv("PATH", f"{os.path.dirname(peers.node())}:{os.environ['PATH']}")
    (rig.folder / "shown").write_text("seen")
    (rig.folder / "canary").write_text("tweet")
    (rig.folder / "word.cjs").write_text("exports.word = 'hello';")
    node = plugin(rig.folder, "module.exports = () => require('./word.cjs').word;", "hi", "hi.js")
    sandbox = {"type": "sandbox", "read": ["shown"]}
    servers = {
        "files": peers.entry(peers.filesystem_server(rig.folder), isolation=sandbox),
        "clock": peers.entry(peers.time_server(), isolation="sandbox"),
    }
    async with rig.open({"tools": [node | {"isolation": "sandbox"}]}, **servers) as gateway:
        await gateway.wait_started()
        listing = await gateway.call("files.list_directory", {"path": str(rig.folder)})
        assert listing.text == "[FILE] shown"
        assert not (await gateway.call("clock.get_current_time", {"timezone": "UTC"})).is_error
        assert (await gateway.call("hi")).text == "hello"


async def test_a_server_runs_in_a_container(rig):
    code = """
        import json, sys
        for line in map(json.loads, sys.stdin):
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            result |= {"tools": [{"name": "ls"}], "content": [], "seen": os.listdir(".")}
            print(json.dumps({"id": line.get("id"), "result": result}), flush=True)
    """
    (rig.folder / "server.py").write_text("import os\n" + code.replace("\n        ", "\n"))
    (rig.folder / "canary").touch()
    container = {"image": peers.container_image(), "read": ["server.py"]}
    entry = {"command": "python3 server.py", "cwd": ".", "isolation": container}
    async with rig.open(boxed=entry | {"protocol": "legacy"}) as gateway:
        await gateway.wait_started()
        assert (await gateway.call("boxed.ls"))["seen"] == ["server.py"]


@pytest.mark.parametrize(
    ("isolation", "remedy"), [("sandbox", "bubblewrap"), ({"image": "any"}, "Podman or Docker")]
)
async def test_isolation_that_cannot_be_had_is_refused(rig, monkeypatch, isolation, remedy):
    monkeypatch.setenv("PATH", str(rig.folder))
    entry = plugin(rig.folder, f"open({str(rig.folder / 'ran')!r}, 'w')", isolation=isolation)
    async with rig.open({"tools": [entry]}) as gateway:
        with pytest.raises(Unavailable, match=f"is refused.*{remedy}"):
            await gateway.call("kit")
    assert not (rig.folder / "ran").exists()
