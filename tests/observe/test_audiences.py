"""What a caller is shown of an error, what a record keeps, and what a server is sent."""

import json

import pytest

from hermes_actors import RpcError, ValidationError, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.relay.asking import PROMPT, REPLY, SAMPLE, answering
from tests.support.gateway import report

SECRET = "hunter2-of-the-gateway"
BODY = "a1B2c3D4e5" * 4
CODE = [
    "const token = response.access_token;",
    "password: string",
    "api_key = os.environ['API_KEY']",
    'headers = {"Authorization": f"Bearer {token}", "Cookie": cookie}',
    "Authorization: Bearer YOUR_API_KEY",
    "postgres://${user}:${password}@db or postgres://user:password@localhost",
    'if line == "-----BEGIN RSA PRIVATE KEY-----": ghp_token_name',
]
CREDENTIALS = {
    f"key {SECRET}": "key [REDACTED]",
    f"sent ghp_{BODY}": "sent [REDACTED]",
    f"Authorization: Bearer {BODY}": "Authorization: Bearer [REDACTED]",
    "postgres://app:correcthorse@db": "postgres://app:[REDACTED]@db",
}


def config(*tools, **keys):
    entry = FaultyServer(tools=list(tools)).entry(env={"API_KEY": SECRET}, **keys)
    return load_config({"mcp_servers": {"one": entry}})


async def test_a_callers_error_loses_only_our_secrets_and_unmistakable_credentials():
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    async with open_gateway(config({"name": "login", "inputSchema": schema})) as gateway:
        for text, shown in (dict(zip(CODE, CODE, strict=True)) | CREDENTIALS).items():
            assert (await gateway.call("one.fail", {"text": text})).text == shown
            error = {"code": 7, "message": text, "data": {"token": "USDC", "line": text}}
            with pytest.raises(RpcError) as caught:
                await gateway.call("one.rpc_error", error)
            assert caught.value.message == shown
            assert caught.value.data == {"token": "USDC", "line": shown}
        with pytest.raises(ValidationError) as invalid:
            await gateway.call("one.login", {"password": 5})
        assert "REDACTED" not in str(invalid.value)


async def test_a_url_that_a_person_must_open_keeps_its_token():
    url = f"https://example.com/consent?state=eyJ{BODY}.eyJ{BODY}.{BODY}"
    error = {"code": -32042, "message": "Open it", "data": {"elicitations": [{"url": url}]}}
    async with open_gateway(config(elicitation={"allow_url": True})) as gateway:
        with pytest.raises(RpcError) as caught:
            await gateway.call("one.rpc_error", error)
    assert caught.value.data == error["data"]


async def test_a_record_hides_a_credential_that_is_named_beside_it_or_nested():
    given = [
        {"name": "X-Api-Key", "value": "sesame"},
        {"value": "sesame", "enabled": True, "key": "Authorization"},
        {"credentials": {"user": 'a "}" \\', "pin": ["sesame"]}},
        {"secrets": [{"id": 1, "text": "sesame"}]},
        {"headers": [["Accept", "kept"], ["X-Auth-Token", "sesame"]]},
        {"argv": ["deploy", "--token", "sesame"]},
    ]
    given = [{"it": it, "other": {"name": "colour", "value": "kept"}} for it in given]
    cut_short = {"credentials": {"key": "sesame", "certificate": "x" * 10_000}}
    async with open_gateway(config({"name": "t", "inputSchema": {"type": "object"}})) as gateway:
        for arguments in [*given, cut_short]:
            assert "sesame" in (await gateway.call("one.t", arguments)).text
    records = await report("calls")
    assert len(records) == len(given) + 1
    assert "sesame" not in json.dumps(records)
    kept = [json.loads(it["arguments"]) for it in records if "other" in it["arguments"]]
    assert [it["other"]["value"] for it in kept] == ["kept"] * len(given)


@pytest.mark.parametrize("text", [*CODE[:2], SECRET])
async def test_a_models_reply_reaches_the_server_whole_or_not_at_all(text):
    reply = REPLY | {"content": {"type": "text", "text": text}}
    async with open_gateway(config(), on_sampling=answering(reply)) as gateway:
        got = (await gateway.call("one.ask", {"method": SAMPLE, "params": PROMPT})).structured
    if text == SECRET:
        assert "holds a secret" in got["error"]["message"]
    else:
        assert got == {"result": reply}
