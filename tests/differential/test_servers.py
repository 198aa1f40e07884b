"""Each real server as itself, under both official clients, beside the same server used directly."""

import os
import shlex

import pytest

from tests.differential.allowed import ALLOWED, judge
from tests.differential.comparison import differences, masked, subject_of
from tests.differential.driver import open_driver
from tests.differential.servers import SERVERS, Server, step, told
from tests.differential.sessions import Routes, has_failed
from tests.support import peers
from tests.support.peers import call_step

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SEED = os.environ.get("DIFFERENTIAL_SEED", "1")


@pytest.mark.parametrize(
    ("name", "front"), [*((name, "link") for name in SERVERS), ("conformance", "http")]
)
def test_a_server_differs_only_as_the_manual_says(name, front, tmp_path):
    server, found, transcripts = SERVERS[name], [], []
    with open_driver(tmp_path) as driver:
        routes = Routes(driver, server, SEED)
        for sdk in ("v1", "v2"):
            transcripts.append(direct := routes.direct(sdk))
            through = routes.through(sdk, direct, front)
            found += differences(masked(direct, server.varying), masked(through, server.varying))

    faults, used = judge(found)
    assert not faults, "\n".join(map(str, faults))
    needless = {title for title, it in ALLOWED.items() if it.witness == name} - used
    assert not needless, "Take these off the list, and out of the manual."
    for subjects, pattern in server.varying.items():
        assert any(masked(it, {subjects: pattern}) != it for it in transcripts), "A needless mask"
    # Two like errors would prove little, so each tool must also have worked.
    for direct in transcripts:
        worked = {subject_of(it["step"]) for it in direct.values() if not has_failed(it)}
        assert worked >= set(server.generated.split())


# Each is an edit of what the server sends, and the place in the transcript where it must show.
TAMPERING = {
    "s/Everything Reference/Another/": ("handshake", "serverInfo", "title"),
    's/"subscribe":true/"subscribe":false/': (
        "handshake",
        "capabilities",
        "resources",
        "subscribe",
    ),
    "s/Echoes back/Repeats/": ("listTools", "result", "tools", 0, "description"),
    "s/Echo: hi/Echo: ho/": ("echo", "result", "content", 0, "text"),
    "s/Resource absent/Nothing/": ("absent://absent", "error", "message"),
    '/"progress":2,/d': ("trigger-long-running-operation", "progress"),
    "s/Roots updated/Roots read/": ("notifications/message", "seen", 0, "data"),
    's/"maxTokens":100/"maxTokens":99/': ("sampling/createMessage", "seen", 0, "maxTokens"),
    # This is next to a time, which is masked.
    "s/Resource 3: This/Resource 3: That/": (
        *("demo://resource/dynamic/text/3", "result", "contents", 0, "text"),
    ),
}


def test_whatever_is_changed_on_the_way_is_found(tmp_path):
    steps = [
        told("message"),
        call_step("echo", message="hi"),
        call_step("trigger-long-running-operation", duration=0.03, steps=3),
        call_step("trigger-sampling-request", prompt="Hi"),
        step("readResource", {"uri": "demo://resource/dynamic/text/3"}),
    ]
    server = Server(command=peers.everything_server, steps=steps)
    varying = SERVERS["everything"].varying
    with open_driver(tmp_path) as driver:
        routes = Routes(driver, server, SEED)
        edits = shlex.join(["sed", "--unbuffered", ";".join(TAMPERING)])
        routes.entry = peers.entry(["sh", "-c", f"{shlex.join(server.command())} | {edits}"])
        direct = routes.direct("v1")
        through = routes.through("v1", direct, "link")
    faults, _ = judge(differences(*(masked(it, varying) for it in (direct, through))))
    assert {(subject_of(it.step), *it.path) for it in faults} >= set(TAMPERING.values())
