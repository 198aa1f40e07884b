"""The real Containerfile, built and run by Podman with no network.

No image is pulled. The base is the tests' image of this Python with pip added, and the build gets
wheels of what is installed here. Only the build backend is downloaded, by this machine's pip.
"""

import json
import re
import resource
import secrets
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import pip
import pytest
import trustme
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import outside, peers
from tests.support.postgres import PASSWORD, find_programs, open_postgres

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

HOME = "/var/lib/hermes-actors"
TOKEN = "a-token-for-the-analyst"
SECRETS = [".env", "src/hermes_actors/.env", ".git/config", ".venv/pyvenv.cfg", ".peers/installed"]
# Wheels count on these, and the tests' image has only what Python itself needs.
LIBRARIES = ["libdl.so.2", "libgcc_s.so.1", "libpthread.so.0", "libresolv.so.2", "librt.so.1"]

BASE = """
FROM {image}
COPY root /
RUN ["python3", "-c", "import os; os.makedirs('/tmp', exist_ok=True); os.chmod('/tmp', 0o1777)"]
ENV PATH=/usr/local/sbin PYTHONPATH=/installer
"""
# To compile every module would take longer than all the rest of the build.
PIP_SETTINGS = """
[global]
no-index = true
find-links = /wheels
compile = false
"""

# Each of these runs in the container.
DESCRIBE = """
import importlib.metadata, json, os, pwd, sys
from hermes_actors.testing import FaultyServer
print(json.dumps({
    "uid": os.getuid(),
    "name": pwd.getpwuid(os.getuid()).pw_name,
    "owner": os.stat(os.environ["HERMES_ACTORS_HOME"]).st_uid,
    "can_change_code": os.access(sys.prefix, os.W_OK),
    "versions": {it.name: it.version for it in importlib.metadata.distributions()},
    "server": FaultyServer(grandchild="session").entry(),
}))
"""
# 127.0.0.2 reaches a gateway that listens on 0.0.0.0, and not one that listens on 127.0.0.1.
CALL = """
import http.client, json, sys
token, tool, arguments = sys.argv[1:]
connection = http.client.HTTPConnection("127.0.0.2", 8901)
headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
def ask(method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    connection.request("POST", "/mcp", json.dumps(request), headers)
    return connection.getresponse()
client = {"name": "test", "version": "1"}
hello = ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
assert hello.status == 200, hello.read()
hello.read()
headers |= {"Mcp-Session-Id": hello.headers["Mcp-Session-Id"], "Accept": "application/json"}
print(ask("tools/call", name=tool, arguments=json.loads(arguments)).read().decode())
"""
# A zombie keeps its place in /proc until its parent waits for it.
WAIT_REAPED = """
import os, sys, time
deadline = time.monotonic() + 30
while os.path.exists(f"/proc/{sys.argv[1]}"):
    assert time.monotonic() < deadline, open(f"/proc/{sys.argv[1]}/status").read()
    time.sleep(0.02)
"""
SIGNAL_GATEWAY = """
import os, signal, sys
os.kill(int(open("/proc/1/task/1/children").read().split()[0]), signal.Signals[sys.argv[1]])
"""


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def podman(*words):
    return output_of("podman", *words)


def confinement():
    """Podman's default limits can be over the hard ones, and then nothing starts."""
    words = ["--network", "none", "--security-opt", "label=disable"]
    for name, kind in [("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)]:
        hard = resource.getrlimit(kind)[1]
        limit = 4096 if hard == resource.RLIM_INFINITY else min(hard, 4096)
        words += ["--ulimit", f"{name}={limit}:{limit}"]
    return words


def build(name, context, *options):
    always = ["--pull=never", "--layers=false", "--force-rm", *confinement()]
    podman("build", *always, "--tag", name, *options, context)


def needed_by(name, extras):
    """The names of all that an installed distribution needs, however indirectly."""
    for need in map(Requirement, metadata.requires(name) or []):
        if not need.marker or any(need.marker.evaluate({"extra": it}) for it in {"", *extras}):
            yield canonicalize_name(need.name)
            yield from needed_by(need.name, need.extras)


def pack(name, folder):
    """Make a wheel of an installed distribution, which is far cheaper than a download."""
    installed = metadata.distribution(name)
    tag = re.findall(r"^Tag: (\S+)", installed.read_text("WHEEL"), re.M)[-1]
    path = folder / f"{name.replace('-', '_')}-{installed.version}-{tag}.whl"
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as wheel:
        for file in installed.files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                wheel.write(file.locate(), file)


def prepare_wheels(folder):
    backend = tomllib.loads((peers.ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    output_of(sys.executable, "-m", "pip", "download", "--dest", folder, *backend)
    for name in set(needed_by("hermes-actors", {"postgres"})):
        pack(name, folder)
    # A build that ignored the constraints would take this newer release.
    with zipfile.ZipFile(folder / "mdurl-0.999-py3-none-any.whl", "w") as wheel:
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: mdurl\nVersion: 0.999\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"mdurl-0.999.dist-info/{name}", text)


def build_base(name, parent, folder):
    shutil.copytree(Path(pip.__file__).parent, folder / "root/installer/pip")
    known = dict(re.findall(r"(\S+) \(.*=> (\S+)", output_of("/sbin/ldconfig", "-p"))[::-1])
    (folder / "root/usr/lib").mkdir(parents=True)
    for library in LIBRARIES:
        shutil.copy(known[library], folder / "root/usr/lib")
    (folder / "root/etc").mkdir()
    (folder / "root/etc/passwd").write_text("root:x:0:0::/root:\n")
    (folder / "root/etc/group").write_text("root:x:0:\n")
    (folder / "Containerfile").write_text(BASE.format(image=parent))
    build(name, folder)


def copy_checkout(folder):
    """A copy of the project, with the files that must not reach an image."""
    left_out = shutil.ignore_patterns(".git", ".venv", ".peers", ".*_cache", "tests", "__pycache__")
    shutil.copytree(peers.ROOT, folder, ignore=left_out)
    for path in SECRETS:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text("secret")


@pytest.fixture
def image(tmp_path):
    parent = peers.container_image()
    name = f"localhost/hermes-actors-{secrets.token_hex(6)}"
    base, wheels, checkout = f"{name}-base", tmp_path / "wheels", tmp_path / "checkout"
    prepare_wheels(wheels)
    copy_checkout(checkout)
    (settings := tmp_path / "pip.conf").write_text(PIP_SETTINGS)
    try:
        build_base(base, parent, tmp_path / "base")
        build(
            *(name, checkout, "--format", "docker", "--build-arg", f"BASE={base}"),
            *("--volume", f"{wheels}:/wheels:ro", "--volume", f"{settings}:/etc/pip.conf:ro"),
        )
        yield name
    finally:
        subprocess.run(["podman", "rmi", name, base], capture_output=True)


@pytest.fixture
def shared():
    """A folder that the container's user and PostgreSQL's can reach, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o1777)
        try:
            yield Path(folder)
        finally:
            podman("volume", "rm", "--force", volume_of(Path(folder)))


def volume_of(folder):
    return f"hermes-actors-{folder.name}"


class Container:
    def __init__(self, name, process):
        self.name, self.process = name, process

    def command(self, *words):
        return podman("exec", self.name, "hermes-actors", *words)

    def python(self, program, *arguments):
        return podman("exec", self.name, "python3", "-S", "-c", program, *arguments)

    def call(self, tool, **arguments):
        answer = json.loads(self.python(CALL, TOKEN, tool, json.dumps(arguments)))
        assert "result" in answer, answer
        return answer["result"]["content"][0]["text"]

    def health(self):
        """0 is healthy, 1 is unhealthy, and 125 is an image with no health check."""
        check = ["podman", "healthcheck", "run", self.name]
        return subprocess.run(check, capture_output=True).returncode

    def terminate(self):
        podman("kill", "--signal", "TERM", self.name)
        return self.process.wait()


@contextmanager
def running(image, *options):
    """The block begins when the gateway says where it listens."""
    name = f"hermes-actors-{secrets.token_hex(6)}"
    run = ["podman", "run", "--pull=never", "--name", name, *confinement(), *options, image]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(run, text=True, **pipes) as process:
        try:
            said = ""
            while ":8901" not in said:
                line = process.stdout.readline()
                assert line, said
                said += line
            yield Container(name, process)
        finally:
            podman("rm", "--force", "--ignore", "--volumes", "--time", "0", name)


def sharing(folder):
    """The containers share a home, and keep bytecode in it so that only the first compiles it."""
    mounts = ["--volume", f"{folder}:/shared:ro", "--volume", f"{volume_of(folder)}:{HOME}"]
    return [*mounts, "--env", f"PYTHONPYCACHEPREFIX={HOME}/bytecode"]


def check_contents(image):
    """Returns the entry of a faulty server in the image."""
    settings = json.loads(podman("image", "inspect", image))[0]["Config"]
    assert settings["Volumes"].keys() == {HOME}
    once = ["run", "--rm", "--pull=never", *confinement(), "--entrypoint", "python3", image]
    found = json.loads(podman(*once, "-I", "-c", DESCRIBE))
    assert found["uid"] == found["owner"] == int(settings["User"].split(":")[0]) != 0
    assert (found["name"], found["can_change_code"]) == ("gateway", False)

    lines = (peers.ROOT / "constraints.txt").read_text().splitlines()
    pins = [line.split("==") for line in lines if not line.startswith("#")]
    pinned = {canonicalize_name(name): version for name, version in pins}
    versions = {canonicalize_name(name): version for name, version in found["versions"].items()}
    assert versions.pop("hermes-actors")
    assert {"mdurl", "psycopg-binary"} <= versions.keys()
    assert versions == {name: pinned.get(name) for name in versions}
    return found["server"]


def check_with_a_file(image, shared, config):
    (shared / "gateway.yaml").write_text(json.dumps(config))
    (shared / "gateway.yaml").chmod(0o644)
    options = [*sharing(shared), "--env", "HERMES_ACTORS_CONFIG=/shared/gateway.yaml"]
    with running(image, *options) as container:
        assert container.call("one.echo", text="hello") == "hello"
        assert "analyst" in container.command("agents", "list")

        (orphan,) = json.loads(container.call("one.whoami"))["grandchildren"]
        container.call("one.crash")
        container.python(WAIT_REAPED, str(orphan))

        assert container.health() == 0
        container.python(SIGNAL_GATEWAY, "SIGSTOP")
        assert container.health() == 1
        container.python(SIGNAL_GATEWAY, "SIGCONT")
        assert container.terminate() == 0


def check_with_a_store_and_tls(image, shared, config):
    certificate = trustme.CA().issue_cert("mcp.example.com")
    certificate.private_key_and_cert_chain_pem.write_to_path(shared / "tls.pem")
    (shared / "tls.pem").chmod(0o644)
    config["gateway"]["tls"] = dict.fromkeys(["cert", "key"], "/shared/tls.pem")
    (shared / "stored.yaml").write_text(json.dumps(config))
    (shared / "stored.yaml").chmod(0o644)
    # The database is reached through its Unix socket, so the container needs no network.
    with open_postgres(peers.free_port(), fsync="off", unix_socket_directories=shared) as server:
        url = f"postgresql://gateway:{PASSWORD}@/postgres?host=/shared&port={server.port}"
        options = [*sharing(shared), "--env", f"HERMES_ACTORS_STORE={url}"]
        once = ["run", "--rm", "--pull=never", *confinement(), *options, image]
        podman(*once, "config", "push", "/shared/stored.yaml")
        with running(image, *options) as container:
            assert "stored" in container.command("call", "one.echo", '{"text": "stored"}')
            assert container.health() == 0
            assert container.terminate() == 0


def test_the_image_serves(image, shared):
    """This is one test, since each worker that had a part of it would build the image again."""
    outside.require(find_programs(), "PostgreSQL is not installed")
    config = {
        "mcp_servers": {"one": check_contents(image)},
        "gateway": {
            "agents": {"analyst": {"token": TOKEN, "allow": ["one.*"]}},
            "limits": {"shutdown_notice_ms": 100},
        },
    }
    check_with_a_file(image, shared, config)
    check_with_a_store_and_tls(image, shared, config)


def test_a_build_is_not_given_secrets(tmp_path):
    parent = peers.container_image()
    copy_checkout(checkout := tmp_path / "checkout")
    (recipe := tmp_path / "Containerfile").write_text(f"FROM {parent}\nCOPY . /context\n")
    name = f"localhost/hermes-actors-{secrets.token_hex(6)}"
    build(name, checkout, "--file", recipe)
    try:
        program = "import pathlib; print(*pathlib.Path('/context').rglob('*'), sep='\\n')"
        listing = podman("run", "--rm", *confinement(), name, "python3", "-c", program)
    finally:
        podman("rmi", name)
    given = {line.removeprefix("/context/") for line in listing.splitlines()}
    assert "src/hermes_actors/__main__.py" in given
    assert given.isdisjoint(SECRETS)
