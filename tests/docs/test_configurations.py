"""Every configuration that the project shows loads with no warning, and no entry is refused."""

import json
import os
import re

import pytest

from hermes_actors import load_config
from tests.docs.manual import PAGES, ROOT, blocks

# What the examples take their reader to have.
FILES = [
    *("cert.pem", "key.pem", "company-ca.pem", "me.pem", "me.key", "convert.py"),
    *("plugins/orders.py", "plugins/calc.js", "notes/todo.md", "keys/search"),
]
EXAMPLES = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page, "yaml"), 1)
]


def assert_sound(config):
    assert (config.warnings, dict(config.refused)) == ((), {})
    assert config.entries


@pytest.mark.parametrize("text", EXAMPLES)
def test_a_yaml_block_loads(text, tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("stand-in")
    (tmp_path / "op").write_text("#!/bin/sh\necho FROM_THE_VAULT=s3cret-value\n")
    (tmp_path / "op").chmod(0o755)
    names = set(re.findall(r"(?:\$\{|env: )([A-Z_][A-Z0-9_]*)", text)) - {"FROM_THE_VAULT"}
    environ = {it: "https://" * it.endswith("ALERT_URL") + f"value-of-{it}" for it in names}
    environ |= {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    (tmp_path / "gateway.yaml").write_text(text)
    assert_sound(load_config(tmp_path / "gateway.yaml", environ=environ))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_an_example_file_loads(path):
    assert_sound(load_config(path))


def test_every_json_block_is_an_object():
    found = [json.loads(block) for page in PAGES for block in blocks(page, "json")]
    assert {type(each) for each in found} == {dict}
