"""Messages that are not UTF-8, from a client and from a server."""

import json
import socket
from contextlib import asynccontextmanager

import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.relay.asking import ELICIT, FORM
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import open_program, open_run, run_command, write_config
from tests.support.gateway import open_web_gateway as open_web
from tests.support.web import http_client, ws_client

pytestmark = pytest.mark.slow

PARSE_ERROR = -32700
CALL = b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":%s}'
ECHO = b'{"name":"one.echo","arguments":{"text":"caf%s"}}'
# Latin-1, a surrogate that is encoded and not escaped, and an overlong slash.
STRAYS = [b"\xe9", b"\xed\xa0\x80", b"\xc0\xaf"]


@pytest.fixture
def server(tmp_path):
    return FaultyServer(journal=tmp_path / "journal")


@asynccontextmanager
async def open_front(front, folder, server, **options):
    async with open_web(folder, {"one": server.entry()}) as gateway:
        if front == "websocket":
            async with ws_client(gateway, **options) as client:
                yield client
            return
        command = ["connect"] if front == "connect" else ["run", "--stdio"]
        async with open_program(*command, "--config", folder / "gateway.json") as program:
            await (client := program.stdio_client(**options)).shake_hands()
            yield client


@pytest.mark.parametrize("front", ["stdio", "connect", "websocket"])
async def test_a_request_or_an_answer_is_a_parse_error(tmp_path, server, front):
    async def answer_badly(params):
        question = next(it for it in client.received if it.get("method") == ELICIT)
        result = b'{"action":"accept","content":{"name":"Ren\xe9"}}'
        await client.send(b'{"id":%s,"result":%s}' % (json.dumps(question["id"]).encode(), result))
        await trio.sleep_forever()

    async with open_front(front, tmp_path, server, answers={ELICIT: answer_badly}) as client:
        for number, stray in enumerate(STRAYS):
            await client.send((CALL % (ECHO % stray)).replace(b'"x"', b'"%d"' % number))
            with pytest.raises(RpcFailure, match="not UTF-8") as failure:
                await client.finish(str(number))
            assert failure.value.code == PARSE_ERROR
        assert server.received("tools/call") == []

        # The escape of half a pair is valid JSON, so it is passed on as it came.
        await client.send(CALL % (ECHO % rb"\ud83d"))
        assert text_of(await client.finish("x")) == "caf\ud83d"

        asked = await client.call("one.ask", method=ELICIT, params=FORM)
        assert "Ren" not in str(asked["structuredContent"])  # It ends, and without the name.


async def test_a_link_with_no_gateway_answers_too(tmp_path):
    config = write_config(tmp_path)
    async with open_run(config, "--listen", "127.0.0.1:0") as gateway:
        await gateway.wait_listening()
        async with open_program("connect", "--config", config) as link:
            await (client := link.stdio_client()).shake_hands()
            gateway.process.terminate()
            await gateway.process.wait()
            await client.send(CALL % (ECHO % b"\xe9"))
            with trio.fail_after(20), pytest.raises(RpcFailure, match="not UTF-8"):
                await client.finish("x")


async def test_http_the_control_socket_and_the_command_line_refuse_it(tmp_path, home, server):
    async with open_web(tmp_path, {"one": server.entry()}) as gateway:
        async with http_client(gateway) as client:
            body = CALL % (ECHO % b"\xe9")
            response = await client.http.post(gateway.url, headers=client.headers, content=body)
            assert (response.status_code, response.json()["error"]["code"]) == (400, PARSE_ERROR)

        (tmp_path / "s").symlink_to(next(home.glob("run/*.sock")))
        with socket.socket(socket.AF_UNIX) as control, control.makefile("rb") as lines:
            control.connect(str(tmp_path / "s"))
            control.sendall(body.replace(b"tools/call", b"call") + b"\n")
            answer = json.loads(await trio.to_thread.run_sync(lines.readline))
            assert answer["error"]["code"] == PARSE_ERROR

        for arguments in ["-", '{"text": "caf\udce9"}']:
            done = await run_command("call", "one.echo", arguments, stdin=b'{"text": "caf\xe9"}')
            assert (done.returncode, "utf-8" in done.stderr) == (2, True)
    assert server.received("tools/call") == []


async def test_a_servers_result_is_kept_as_a_client_would_keep_it(home):
    """With every request's id answered, since the server is made to print the answer itself."""
    result = '{"content":[{"type":"text","text":"caf\udce9"}]}'
    lines = [f'{{"jsonrpc":"2.0","id":{number},"result":{result}}}' for number in range(20)]
    config = load_config({"mcp_servers": {"one": FaultyServer().entry()}})
    async with open_gateway(config) as gateway:
        await gateway.wait_started()
        assert (await gateway.call("one.print", {"text": "\n".join(lines)})).text == "caf\ufffd"
    assert "was not UTF-8" in (home / "logs/servers/one.log").read_text()
