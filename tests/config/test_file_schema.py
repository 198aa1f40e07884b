"""`config schema`."""

import json
import re

import jsonschema_rs
import pytest
import yaml

from hermes_actors._config.file_schema import file_schema
from tests.support.gateway import run_command
from tests.support.peers import ROOT


async def test_every_configuration_in_the_manual_and_the_examples_fits():
    validator = jsonschema_rs.validator_for(
        json.loads((await run_command("config", "schema")).stdout)
    )
    texts = [path.read_text() for path in ROOT.glob("examples/*.yaml")]
    for page in ROOT.glob("docs/*.md"):
        texts += re.findall(r"```yaml\n((?:mcp_servers|gateway):.*?)```", page.read_text(), re.S)
    texts.append((ROOT / "tests/fuzz/every_key.yaml").read_text())
    assert len(texts) > 5
    for text in texts:
        validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "gateway: {port: 70000}",
        "gateway: {limits: {max_tasks: many}}",
        "gateway: {policies: [{approval: required}]}",
        "gateway: {tools: {a: {type: magic}}}",
        "gateway: {tools: {a: {type: local, entry: [a.py]}}}",
        "gateway: {tools: {a: {type: local, isolation: {memory_mb: 1}}}}",
        "gateway: {tools: {a: {type: remote, max_response_bytes: 0}}}",
        "gateway: {tools: {a: {type: remote, auth: {type: magic}}}}",
        "gateway: {tools: {a: {type: openapi, auth: {jwt: {env: [A]}}}}}",
        "gateway: {tools: {a: {type: bridge, read_only: 7}}}",
        "gateway: {tools: {a: {type: hermes, trust: some}}}",
        "gateway: {agents: {a: {discovery: maybe}}}",
        "mcp_servers: {a: {retry: {max_retries: -1}}}",
        "mcp_servers: {a: {oauth: {flow: 1}}}",
    ],
)
def test_a_mistake_does_not_fit(text):
    assert not jsonschema_rs.is_valid(file_schema(), yaml.safe_load(text))
