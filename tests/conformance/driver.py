"""The client that the conformance suite tests: a gateway with the suite's mock as its server."""

import json
from contextlib import suppress

import httpx2

from hermes_actors import NeedsLogin, load_config, open_gateway

ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "north"}}
UTILITIES = {"list_resources", "read_resource", "list_prompts", "get_prompt"}


async def fill_in(request):
    """Accept, as a person would who leaves every default as it is."""
    fields = request["requestedSchema"]["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": defaults or {"confirmed": True}}


async def browse(request):
    """The suite's authorization servers ask nothing, and redirect at once."""
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(request.url)


async def authorize(scenario, entry, context):
    """Whether a login should have been given up is for the suite to judge."""
    client = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if scenario == "auth/basic-cimd":
        client["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if scenario.startswith("auth/client-credentials"):
        client["flow"] = "client_credentials"
    config = load_config({"mcp_servers": {"mock": entry | {"auth": "oauth", "oauth": client}}})
    async with open_gateway(config, on_login=browse) as gateway:
        await gateway.wait_started()
        with suppress(NeedsLogin):
            for tool in gateway.tools():
                await gateway.call(tool["name"])


async def play(url, orders):
    scenario = orders["MCP_CONFORMANCE_SCENARIO"]
    era = "stateless" if orders["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026" else "legacy"
    # This one's mock is legacy in either revision, and can do nothing but list.
    only_lists = scenario == "json-schema-ref-no-deref"
    context = json.loads(orders.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    entry = {"url": url, "protocol": "auto" if only_lists else era, "roots": ["file:///notes"]}
    if scenario.startswith("auth/"):
        await authorize(scenario, entry, context)
        return
    config = load_config({"mcp_servers": {"mock": entry}, "gateway": {"naming": "bare"}})

    async with open_gateway(config) as gateway:
        await gateway.wait_started()
        assert gateway.sources()["mock"].state == "running", gateway.sources()
        names = [tool["name"] for tool in gateway.tools() if not only_lists]
        calls = [(call["name"], call["arguments"]) for call in context.get("toolCalls", [])]
        for name, arguments in calls or [
            (n, ARGUMENTS.get(n)) for n in names if n not in UTILITIES
        ]:
            await gateway.call(name, arguments, on_elicitation=fill_in)
        for kind, reader, handle in [
            ("resources", "read_resource", "uri"),
            ("prompts", "get_prompt", "name"),
        ]:
            if reader in names:
                for item in (await gateway.call(f"list_{kind}")).structured[kind]:
                    await gateway.call(reader, {handle: item[handle]})
