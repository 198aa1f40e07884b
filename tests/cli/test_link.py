"""What a link says to a gateway, and passes on from it. The gateway here is a bare socket."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from hermes_actors._link import messages
from hermes_actors._link.command import read_options
from hermes_actors._link.memory import Memory
from hermes_actors._platform.sockets import listen_unix
from hermes_actors._protocol.codec import encode
from hermes_actors._protocol.jsonrpc import error_response, read_error, result_response
from hermes_actors._store.leases import Lease, Leases
from tests.support.gateway import PROGRAM

INITIALIZE = b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"n":1.50}}'
INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
ODD = b'{"a": 1.10, "b":1e400,"c":-0,"id":7,"d":"\\u00e9\xc3\xa9","e":%s}' % (b"9" * 5000)
CALL = b'{"method":"tools/call", "params":{"name":"t","arguments":%s}, "id":1}' % ODD
PING = b'{"jsonrpc":"2.0","id":"ping","method":"ping"}'
STATEFUL = b'{"jsonrpc":"2.0","method":"notifications/hermes-actors/stateful","params":%s}'


class End:
    """One side of a link."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    def send(self, *lines):
        self.write(b"".join(line + b"\n" for line in lines))

    def write(self, data):
        self._writer.write(data)
        self._writer.flush()

    def line(self):
        return self._reader.readline().removesuffix(b"\n")

    def message(self):
        return json.loads(self.line())

    def answer(self, request_id, **result):
        self.send(encode(result_response(request_id, result)))

    def close(self):
        self._reader.close()
        self._writer.close()


class Rig:
    """A lease and a socket, which stay when a connection is closed as if by a restart."""

    def __init__(self, stack, home, config):
        self._stack, self._config = stack, config
        leases, lease = Leases(home), Lease(config=str(config))
        stack.enter_context(leases.holding(lease))
        self._listener = stack.enter_context(listen_unix(leases.link_path(lease.id)))
        self._listener.settimeout(60)

    def start_link(self, *flags, program=PROGRAM, **options):
        command = [*program, "connect", "--config", self._config, *flags]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = self._stack.enter_context(subprocess.Popen(command, **pipes | options))
        self._stack.callback(self.process.kill)
        return End(self.process.stdout, self.process.stdin)

    def accept(self, answer=b"{}"):
        with self._listener.accept()[0] as connection:
            gateway = End(connection.makefile("rb"), connection.makefile("wb"))
        self._stack.callback(gateway.close)
        gateway.greeting = gateway.message()
        if answer is not None:
            gateway.send(answer)
        return gateway

    def shake_hands(self, *flags, capabilities=None):
        client, gateway = self.start_link(*flags), self.accept()
        client.send(INITIALIZE)
        assert gateway.line() == INITIALIZE
        gateway.answer(0, capabilities=capabilities or {})
        assert client.message()["id"] == 0
        client.send(INITIALIZED)
        assert gateway.line() == INITIALIZED
        return client, gateway


@pytest.fixture
def rig(home, tmp_path):
    with ExitStack() as stack:
        yield Rig(stack, home, tmp_path / "gateway.json")


@contextmanager
def between_gateways(rig, client, answer=b"{}"):
    """Hold the link in its greeting, where it has no gateway, and let it go on after the block."""
    gateway = rig.accept(answer=None)
    yield gateway
    for _ in range(2):  # The second refusal shows that the link is done with the earlier reads.
        client.send(b"no JSON")
        assert client.message()["error"]["code"] == -32700
    gateway.send(answer)


def until_answer(client):
    """Return the methods of the notifications that come before the next response."""
    methods = []
    while "method" in (message := client.message()):
        methods.append(message["method"])
    return methods


def test_the_greeting_describes_the_client(rig, tmp_path):
    (folder := tmp_path / "caf\xe9").mkdir()
    environment = {**os.environ, "ODD": "caf\udce9", "LARGE": "x" * 100_000, "LC_ALL": "C.UTF-8"}
    rig.start_link("--agent=ann", "--source", "shop", cwd=folder, env=environment)
    assert rig.accept().greeting == {
        "agent": "ann",
        "source": "shop",
        "folder": str(folder),
        "env": environment,
        "pid": os.getpid(),
        "stateful": [],
    }


def test_a_deleted_folder_is_taken_for_the_users_home(rig, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    program = ["sh", "-c", 'rmdir "$PWD" && exec "$@"', "sh", *PROGRAM]
    rig.start_link(program=program, cwd=folder, env={**os.environ, "HOME": str(tmp_path)})
    assert rig.accept().greeting["folder"] == str(tmp_path)


def test_a_refused_greeting_is_a_usage_error(rig):
    rig.start_link("--source", "nope")
    rig.accept(b'{"error":"No source is named nope.\\u001b[2J"}')
    assert rig.process.stderr.read() == b"hermes-actors: No source is named nope.\n"
    assert rig.process.wait() == 2


@pytest.mark.parametrize("flags", [[], ["--agent", "ann", "--"]], ids=["usual", "through Typer"])
def test_a_link_holds_only_the_standard_library(rig, tmp_path, flags):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    with open(log := tmp_path / "imports", "wb") as stderr:
        client, _ = rig.start_link(*flags, env=environment, stderr=stderr), rig.accept()
    client.close()
    assert rig.process.wait() == 0
    since_last_start = log.read_text().rpartition("| site\n")[2]
    names = {line.rpartition("|")[2].strip() for line in since_last_start.splitlines()}
    packages = {name.partition(".")[0] for name in names}
    assert packages - sys.stdlib_module_names == {"hermes_actors"}
    assert not names & {"hashlib", "inspect", "logging", "ssl", "subprocess", "tempfile"}


@pytest.mark.parametrize("words", ["--help", "-h", "--agent", "extra", "--store=", "-cfile"])
def test_help_mistakes_and_rare_forms_are_left_to_typer(words):
    assert read_options(["--source", "a", words]) is None


def test_lines_pass_as_they_came_even_right_behind_the_greeting(rig):
    notice = b'{"jsonrpc":"2.0","method":"notifications/message","params":%s}' % ODD
    client, gateway = rig.start_link(), rig.accept(b"{}\n" + notice)
    assert client.line() == notice
    client.send(b"", CALL)
    assert gateway.line() == CALL
    gateway.send(result := b'{"jsonrpc":"2.0","id":1,"result":%s}' % ODD)
    assert client.line() == result


def test_only_the_id_of_a_question_and_of_its_answer_is_changed(rig):
    question = b'{"jsonrpc":"2.0","method":"roots/list","params":%s,"id":%%s}' % ODD
    answer = b'\xef\xbb\xbf { "result" : %s , "id" : %%s }\r' % ODD
    client, gateway = rig.start_link(), rig.accept()
    gateway.send(question % b"1")
    assert client.line() == question % b'"0-1"'
    client.send(answer % b'"0-1"')
    assert gateway.line() == answer[3:] % b"1"

    gateway.send(question % b"2")
    client.line()
    gateway.close()
    assert client.message()["params"] == {"requestId": "0-2"}
    gateway = rig.accept()
    client.send(answer % b'"0-2"', PING)
    assert gateway.line() == PING


@pytest.mark.parametrize("request_id", [0, 12, "", 'a"\\é', "\ud83d"])
def test_the_gateways_responses_are_not_parsed(request_id, monkeypatch):
    monkeypatch.setattr(messages, "_DECODER", None)
    for response in (result_response(request_id, {}), error_response(request_id, read_error({}))):
        memory = Memory(is_for_one_source=False)
        memory.from_client(b"the line", {"id": request_id, "method": "tools/call"})
        assert memory.from_gateway(line := encode(response)) is line
        assert not memory.awaits_answers


@pytest.mark.parametrize(
    ("line", "request_id", "why"),
    [
        (b'{"id":3,"method":"ping",', 3, "Parse error"),
        (b'{"id":3,"method":"caf\xe9"}', 3, "offset 21 is not UTF-8"),
        (b'{"id":3,"params":%s}' % (b"[" * 300 + b"]" * 300), 3, "more than 200 deep"),
        (b"[" * 100_000, None, "more than 200 deep"),
        (b"[%s]" % b",".join([PING] * 1001), None, "may hold 1000"),
    ],
    ids=["cut off", "Latin-1", "deep", "very deep", "wide"],
)
def test_a_line_that_is_no_message_is_refused_by_the_link(rig, line, request_id, why):
    client, gateway = rig.start_link(), rig.accept()
    client.send(line, PING)
    refusal = client.message()
    assert (refusal["id"], why in refusal["error"]["message"]) == (request_id, True)
    assert gateway.line() == PING


def test_a_replay_opens_the_session_and_keeps_every_digit(rig):
    level = b'{"id":%s,"method":"logging/setLevel","params":{"level":"debug"}}'
    client, gateway = rig.shake_hands()
    client.send(level % b"5", PING)
    assert [gateway.line(), gateway.line()] == [level % b"5", PING]
    gateway.answer(5)
    client.line()
    gateway.close()
    with between_gateways(rig, client) as gateway:
        client.send(b"[ %s ]" % CALL)
    # All of it comes though nothing has been answered.
    first, second, third, *rest = [gateway.line() for _ in range(5)]
    own = [json.loads(line)["id"] for line in (first, third)]
    assert first == INITIALIZE.replace(b'"id":0', b'"id":%s' % encode(own[0]))
    assert (second, third, rest) == (INITIALIZED, level % encode(own[1]), [PING, CALL])
    for request_id in [*own, "ping"]:
        gateway.answer(request_id)
    assert [client.message().get("id") for _ in range(4)] == [None, None, None, "ping"]


@pytest.mark.parametrize("sent", [[INITIALIZE], [INITIALIZE, INITIALIZED]])
def test_a_handshake_that_was_cut_off_is_repeated_as_far_as_it_went(rig, sent):
    client, gateway = rig.start_link(), rig.accept()
    client.send(*sent, PING)
    assert [gateway.line() for _ in [*sent, PING]] == [*sent, PING]
    gateway.close()
    gateway = rig.accept()
    assert [gateway.line() for _ in [*sent, PING]] == [*sent, PING]


@pytest.mark.parametrize(
    ("flags", "kinds"),
    [([], ["tools", "prompts", "resources"]), (["--source", "shop"], ["tools", "resources"])],
)
def test_one_source_has_news_only_of_its_own_lists(rig, flags, kinds):
    client, gateway = rig.shake_hands(*flags, capabilities={"tools": {}, "resources": {}})
    client.send(PING)
    gateway.line()
    gateway.close()
    (gateway := rig.accept()).line()
    gateway.answer("ping")
    assert until_answer(client) == [f"notifications/{kind}/list_changed" for kind in kinds]


def test_the_next_gateway_hears_of_lost_state_unless_the_client_has(rig):
    client, gateway = rig.start_link(), rig.accept()
    client.send(b'{"id":2,"method":"resources/read"}')
    gateway.line()
    gateway.send(STATEFUL % b'{"sources":["a"]}', STATEFUL % b'{"sources":["a","b"]}')
    gateway.close()
    assert "outcome_unknown" in client.message()["error"]["message"]
    gateway = rig.accept()
    assert gateway.greeting["stateful"] == ["a", "b"]

    client.send(CALL)
    gateway.line()
    gateway.close()
    assert client.message()["result"]["content"][0]["text"].startswith("outcome_unknown: ")
    assert rig.accept().greeting["stateful"] == []


def test_a_call_that_no_gateway_takes_tells_of_the_lost_state_too(rig):
    client, gateway = rig.start_link(), rig.accept()
    gateway.send(STATEFUL % b'{"sources":["a"]}')
    gateway.close()
    with between_gateways(rig, client, answer=b'{"error":"Not now."}') as gateway:
        assert gateway.greeting["stateful"] == ["a"]
        client.send(CALL)
    assert client.message()["result"]["content"][0]["text"].startswith("unavailable: ")
    assert rig.accept().greeting["stateful"] == []


def test_a_line_that_the_gateway_did_not_finish_never_reaches_the_client(rig):
    client, gateway = rig.start_link(), rig.accept()
    client.send(CALL)
    gateway.line()
    gateway.write(b'{"jsonrpc":"2.0","id":1,"result":{"content":"' + b"x" * 1_000_000)
    gateway.close()
    assert client.message()["result"]["isError"]


def test_a_client_that_hangs_up_and_reads_slowly_gets_all_of_its_answer(rig):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, ours.makefile("rb") as answers:
        rig.start_link(stdin=theirs, stdout=theirs)
        gateway = rig.accept()
        ours.sendall(CALL)
        ours.shutdown(socket.SHUT_WR)
        assert gateway.line() == CALL
        gateway.send(result := encode(result_response(1, {"text": "x" * 5_000_000})))
        assert answers.readline() == result + b"\n"
        assert (rig.process.wait(), os.get_blocking(theirs.fileno())) == (0, False)


def test_a_client_that_hangs_up_and_never_reads_is_given_up_on(rig):
    hasty = (
        "from hermes_actors import __main__; from hermes_actors._link import link;"
        "link._LAST_WRITE_SECONDS = link._GRACE_AFTER_EOF = 0; __main__.main()"
    )
    rig.start_link(program=[sys.executable, "-c", hasty])
    rig.accept().answer(1, text="x" * 5_000_000)
    rig.process.stdout.read(1)
    rig.process.stdin.close()
    assert rig.process.wait() == 1
    assert b"the last answers were not read" in rig.process.stderr.read()


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_call_whose_answer_cannot_reach_the_client_is_cancelled(rig, is_answered):
    client, gateway = rig.shake_hands()
    for number in 1, 2:
        client.send(encode({"id": number, "method": "tools/call"}))
        assert gateway.message()["id"] == number
    gateway.answer(1)
    assert client.message()["id"] == 1
    gateway.send(b'{"method":"notifications/message"}')  # It shows that the link is done with 1.
    assert client.message()["method"]
    rig.process.stdout.close()
    if is_answered:
        gateway.answer(2)
    else:
        rig.process.stdin.close()
    cancellation = gateway.message()
    assert cancellation["method"] == "notifications/cancelled"
    assert (cancellation["params"], gateway.line()) == ({"requestId": 2}, b"")


def test_a_link_ends_when_nobody_reads_it(rig):
    rig.start_link()
    gateway = rig.accept()
    rig.process.stdout.close()
    gateway.answer(1)
    assert (rig.process.wait(), rig.process.stderr.read()) == (0, b"")
