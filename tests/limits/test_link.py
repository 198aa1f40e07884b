"""The longest lines of a link."""

import json
import sys

import pytest
import trio

from hermes_actors import ConfigError
from hermes_actors._link import link
from hermes_actors._link.finding import Finder
from tests.cli.test_link import PING, rig  # noqa: F401
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_web_gateway

pytestmark = pytest.mark.slow

LIMIT = 100_000
PROGRAM = f"""
from hermes_actors.__main__ import main
from hermes_actors._link import link
link._MAX_LINE_BYTES = {LIMIT}
main()
"""
CALL = b'{"id":%d,"method":"tools/call","params":{"name":"t"}}'


def test_a_clients_line_has_1_gib_and_no_call_is_left_waiting(rig):  # noqa: F811
    """The link here has a smaller limit, since the real one takes 3 GB."""
    assert link._MAX_LINE_BYTES == 2**30
    client, gateway = rig.start_link(program=[sys.executable, "-c", PROGRAM]), rig.accept()

    client.send(fitting := (CALL % 1).rjust(LIMIT))
    assert gateway.line() == fitting
    client.send((CALL % 2).ljust(LIMIT + 1), PING)
    assert gateway.line() == PING
    gateway.answer("ping")
    refusal = client.message()
    assert (refusal["id"], failure_of(refusal["result"])["code"]) == (2, "too_large")
    assert "100,001 bytes, over a link's limit of 100,000" in text_of(refusal["result"])
    assert client.message()["id"] == "ping"

    gateway.send(b'{"id":7,"method":"roots/list"}')
    client.send(json.dumps({"id": client.message()["id"], "result": {"a": "x" * LIMIT}}).encode())
    stand_in = gateway.message()
    assert (stand_in["id"], stand_in["error"]["data"]["code"]) == (7, "too_large")
    assert client.message()["id"] is None

    gateway.answer(1, a="x" * LIMIT)
    assert client.message()["result"] == {"a": "x" * LIMIT}


async def test_a_links_first_line_has_8_mib(tmp_path, home):
    greeting = {"folder": str(tmp_path), "env": {"A": ""}}
    greeting["env"]["A"] = "x" * (8 * 2**20 - len(json.dumps(greeting)))
    async with open_web_gateway(tmp_path, {}):
        finder = Finder(home, tmp_path / "gateway.json", {})
        (await trio.to_thread.run_sync(finder.dial, greeting)).close()
        greeting["env"]["A"] += "x"
        with pytest.raises(ConfigError, match="environment is too large to pass on: 8,388,609"):
            await trio.to_thread.run_sync(finder.dial, greeting)
