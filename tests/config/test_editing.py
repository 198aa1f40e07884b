"""A change to a file's text changes those keys, and nothing else."""

import json
import tomllib
from pathlib import Path

import pytest
import tomlkit
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_actors._config.syntax.editing import edit

FORMATS = {
    "one line": ("c.json", json.dumps, json.loads),
    "tabs": ("c.json", lambda it: json.dumps(it, indent="\t", ensure_ascii=False), json.loads),
    "toml": ("c.toml", tomlkit.dumps, tomllib.loads),
    "block": ("c.yaml", yaml.safe_dump, yaml.safe_load),
    "flow": ("c.yaml", lambda it: yaml.safe_dump(it, default_flow_style=None), yaml.safe_load),
}
TEXTS = st.text("ab 1#/*,:{}[]\"'\\\n-$é", max_size=8)
NAMES = st.text("ab.-/ :#é", min_size=1, max_size=3)
VALUES = (
    TEXTS
    | st.booleans()
    | st.lists(TEXTS, max_size=3)
    | st.dictionaries(NAMES, TEXTS, min_size=1, max_size=2)
)


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=60)
@given(
    NAMES,
    st.dictionaries(NAMES, VALUES, max_size=3),
    st.dictionaries(NAMES, st.none() | VALUES, max_size=3),
)
def test_the_formats_own_parser_reads_what_was_meant(form, name, entry, changes):
    file, dump, load = FORMATS[form]
    entry, others = entry | {"kept": 1}, {"first": {"a": "}"}}
    text = dump({"servers": others | {name: entry}, "tail": {"b": [1]}})
    wanted = {key: value for key, value in (entry | changes).items() if value is not None}
    edited = edit(text, Path(file), (("servers", name), changes))
    assert load(edited) == {"servers": others | {name: wanted}, "tail": {"b": [1]}}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        *(
            ("c.yaml", it)
            for it in ["", "# Empty.", "mcp_servers: {}  # Empty.", "mcp_servers:", "model: x"]
        ),
        *(
            ("c.json", it)
            for it in ["", "{}", '{"mcp_servers": { // Empty.\n}}', '{"a": 1, // Empty.\n}']
        ),
        *(("c.toml", it) for it in ["", "# Empty.", "[mcp_servers]  # Empty.", "[other]\na = 1"]),
    ],
)
def test_the_first_server_can_be_added(loader, file, text):
    edited = edit(text, Path(file), (("mcp_servers",), {"new": {"command": "x"}}))
    assert [server.name for server in loader.file(edited, file).servers] == ["new"]
    assert ("Empty." in edited) == ("Empty." in text)
