"""Arguments and results pass as the bytes that came."""

import json
import re
from pathlib import Path

import httpx2
import pytest

from tests.support import rows_server
from tests.support.client import MODERN, PREFIX
from tests.support.gateway import (
    open_program,
    open_web_gateway,
    run_command,
    write_config,
)
from tests.support.rows_server import NUMBERS

SERVERS = {"db": rows_server.entry()}


def call(name, arguments, more=b""):
    params = b'{"name":"%s","arguments":%s%s}' % (name, arguments, more)
    return b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}' % params


async def exchange(program, line):
    await program.process.stdin.send_all(line + b"\n")
    answer = bytearray()
    while not (answer.endswith(b"\n") and b'"result"' in answer[:1000]):
        answer += await anext(program.process.stdout)
    return bytes(answer.splitlines()[-1])


def assert_digits_kept(answer):
    assert NUMBERS in answer
    assert NUMBERS.decode() in json.loads(answer)["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    "way", [["run", "--stdio"], pytest.param(["connect"], marks=pytest.mark.slow)]
)
async def test_numbers_keep_their_digits_on_stdio(tmp_path, way):
    async with open_program(*way, "--config", write_config(tmp_path, SERVERS)) as program:
        assert_digits_kept(await exchange(program, call(b"db.numbers", NUMBERS)))
        if way == ["connect"]:
            assert (await run_command("stop")).returncode == 0


async def test_numbers_keep_their_digits_on_http(tmp_path):
    meta = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}
    body = call(b"db.numbers", NUMBERS, b',\r\n"_meta":' + json.dumps(meta, indent=1).encode())
    headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "db.numbers"}
    headers |= {"content-type": "application/json", "accept": "application/json"}
    async with open_web_gateway(tmp_path, SERVERS) as gateway, httpx2.AsyncClient() as http:
        assert_digits_kept((await http.post(gateway.url, content=body, headers=headers)).content)


@pytest.mark.slow
async def test_numbers_keep_their_digits_on_the_command_line(tmp_path):
    config = write_config(tmp_path, SERVERS)
    done = await run_command("call", "db.numbers", NUMBERS.decode(), "--json", "--config", config)
    assert NUMBERS.decode() in re.sub(r"\s", "", done.stdout)
    assert NUMBERS.decode() in json.loads(done.stdout)["content"][0]["text"]


@pytest.mark.parametrize("arguments", [b'{"a":1,"a":2}', b'{"x":[{"a":1,"\\u0061":2}]}'])
async def test_a_key_that_stands_twice_is_refused(tmp_path, arguments):
    config = write_config(tmp_path, SERVERS)
    async with open_program("run", "--stdio", "--config", config) as program:
        result = json.loads(await exchange(program, call(b"db.numbers", arguments)))["result"]
    assert result["_meta"]["hermes-actors/error"]["code"] == "validation_error"
    assert "'a' stands twice" in result["content"][0]["text"]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads Linux's peak memory")
async def test_a_large_result_costs_at_most_four_times_its_size(tmp_path, afresh):
    def peak():
        status = Path(f"/proc/{program.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    size, config = 57_000_000, write_config(tmp_path, SERVERS)
    async with open_program("run", "--stdio", "--config", config) as program:
        await exchange(program, call(b"db.numbers", b"{}"))
        before = peak()
        answer = await exchange(program, call(b"db.rows", b'{"bytes":%d}' % size))
        assert answer.count(rows_server.ROW) == size // (len(rows_server.ROW) + 1)
        assert size < peak() - before <= 4 * size
