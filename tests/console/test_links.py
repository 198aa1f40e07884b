"""The owner's link, on a machine that has other accounts."""

import json
import os
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from hermes_actors._platform.sockets import account_at
from tests.oauth.test_terminal import browser_script
from tests.oauth.world import in_terminal
from tests.support.gateway import open_web_gateway, report

pytestmark = [pytest.mark.skipif(not psutil.LINUX, reason="Only Linux tells whose a socket is")]

# Only root can give a socket away.
STRANGER = 54321 if os.getuid() == 0 else None


def connect(address, account=None):
    connection = socket.create_connection(address)
    if account is not None:
        os.fchown(connection.fileno(), account, account)
    return connection


def status_of_entry(link, *, host="127.0.0.1", account=None, headers=()):
    parts = urlsplit(link)
    http = HTTPConnection(parts.netloc)
    with connect((host, parts.port), account) as http.sock:
        body = json.dumps({"ticket": parts.fragment.removeprefix("enter=")})
        http.request("POST", "/api/enter", body, dict(headers))
        with http.getresponse() as response:
            return response.status


def loopbacks():
    known = {it.address for each in psutil.net_if_addrs().values() for it in each}
    return sorted(known & {"127.0.0.1", "::1"})


@pytest.mark.parametrize("host", loopbacks())
def test_the_system_tells_whose_a_connection_is(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as server:
        with connect(own := server.getsockname()[:2], STRANGER) as theirs:
            assert account_at(theirs.getsockname()[:2], own) == (STRANGER or os.getuid())
        assert account_at((host, 9), own) is None


@pytest.mark.slow
async def test_a_link_on_a_browsers_command_line_is_of_no_use_to_another_account(tmp_path):
    desktop = {"DISPLAY": ":0", "BROWSER": browser_script(tmp_path)}
    others = [{"headers": {"x-forwarded-for": "127.0.0.1"}}]
    others += [{"account": STRANGER, "host": it} for it in loopbacks() if STRANGER]
    async with open_web_gateway(tmp_path, {}):
        async with in_terminal("console", **desktop) as terminal:
            assert await terminal.exit_code() == 0
        link = (tmp_path / "opened").read_text().strip()
        assert {status_of_entry(link, **it) for it in others} == {401}
        assert status_of_entry(link.replace("hab_", "hal_"), **others[-1]) == 401
        assert status_of_entry(link) == 200

        # A link that is only printed can be taken through SSH or a proxy, under any account.
        for other in others:
            assert status_of_entry((await report("console"))["url"], **other) == 200


@pytest.mark.slow
@pytest.mark.parametrize("host", loopbacks())
async def test_the_console_moves_if_another_program_has_its_port_at_any_address(tmp_path, host):
    async with open_web_gateway(tmp_path, {}):
        port = urlsplit((await report("console"))["url"]).port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family):
        async with open_web_gateway(tmp_path, {}):
            link = (await report("console"))["url"]
            assert (urlsplit(link).port != port, status_of_entry(link, host=host)) == (True, 200)
