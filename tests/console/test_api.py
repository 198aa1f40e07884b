"""Who the console's API answers."""

import pytest

from tests.support.gateway import open_web_gateway, report
from tests.support.web import open_http

pytestmark = pytest.mark.slow

AGENTS = {"ann": {"token": "a" * 32, "can_approve": True}, "anyone": {"anonymous": True}}
FRIEND = "https://friend.example"


async def test_only_the_owner_is_answered_and_only_from_the_page_itself(tmp_path, home):
    async with (
        open_web_gateway(tmp_path, {}, agents=AGENTS, allowed_origins=[FRIEND]) as gateway,
        open_http() as http,
    ):
        base = gateway.url.removesuffix("/mcp")
        assert (await report("console"))["url"].startswith(f"{base}/#enter=")
        owner = {"authorization": f"Bearer {(home / 'owner-token').read_text().strip()}"}
        for path, headers, body, status in [
            ("api/tree", owner, "", 200),
            ("api/tree", {}, "", 401),
            ("api/tree", {"authorization": f"Bearer {'a' * 32}"}, "", 401),
            ("api/tree", owner | {"origin": FRIEND}, "", 403),
            ("api/tree", owner | {"origin": "https://other.example"}, "", 403),
            ("api/tree", owner | {"host": "other.example"}, "", 403),
            ("api/enter", {}, '{"ticket": "guess"}', 401),
            ("api/stop", owner, "", 404),
            ("api/restart", owner, "[", 400),
            ("api/restart", owner, '{"name": 1}', 400),
            ("api/restart", owner, '{"name": "nobody"}', 400),
            ("api/call", owner, '{"name": "nothing"}', 400),
            ("api/decide", owner, '{"id": "x", "decision": "once"}', 400),
            ("", {}, "", 405),
        ]:
            response = await http.post(f"{base}/{path}", headers=headers, content=body)
            assert response.status_code == status, (path, headers, response.text)
            assert "access-control-allow-origin" not in response.headers
        assert "default-src 'none'" in (await http.get(base)).headers["content-security-policy"]
        assert (await http.get(f"{base}/%2e%2e/guard.py")).status_code == 404
