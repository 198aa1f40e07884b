"""Whatever a file holds, it loads or gives a `ConfigError`, and no message shows a secret."""

import json
import re
import tomllib

import attrs
import json5
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import ConfigError
from hermes_actors._config import models
from hermes_actors._config.entries import tools
from hermes_actors._config.hosts import dialects
from hermes_actors._config.syntax.files import parse
from hermes_actors._config.variables import literal
from tests.config.conftest import Loader
from tests.fuzz.mutating import ODD_TEXTS, examples, joined, mutations, typos
from tests.support.peers import ROOT

pytestmark = pytest.mark.slow

READERS = {".yaml": yaml.safe_load, ".json": json5.loads, ".toml": tomllib.loads}
FILES = [*sorted(ROOT.glob("tests/config/samples/*")), ROOT / "tests/fuzz/every_key.yaml"]
TEXTS = [path.read_text() for path in FILES]
DOCUMENTS = [READERS[path.suffix](text) for path, text in zip(FILES, TEXTS, strict=True)]
EVERY_KEY = DOCUMENTS[-1]
# Each entry by itself as well, where a change is likelier to hit it.
DOCUMENTS += [{"mcp_servers": {"a": entry}} for entry in EVERY_KEY["mcp_servers"].values()]
DOCUMENTS += [{"gateway": {"tools": [entry]}} for entry in EVERY_KEY["gateway"]["tools"]]
TEAMS = ("policies", "agents", "roles", "auth", "public_url", "notify", "projects")
DOCUMENTS += [{"gateway": {key: EVERY_KEY["gateway"][key] for key in TEAMS}}] * 3

MODELS = filter(attrs.has, (getattr(models, name) for name in models.__all__))
KEYS = {field.name for model in MODELS for field in attrs.fields(model)}
KEYS |= {*dialects._TRANSLATED, *(key for kind in tools.KINDS.values() for key in kind.keys)}
KEYS -= {"secrets"}  # Its command would be run.
VALUES = [
    *("${TOKEN}", "${UNSET}", "${EMPTY}", "${file:key.pem}", "${file:\0}", "${", "$${", "${:-}"),
    *("http://[", "http://[::1", "http://a:b", "http://a:99999", "http://\xe9/", "http://a/{}"),
    *("http://u:p@a", "ws://a", "https://a/{x}?{y}", "file://[", "key.pem", "plugin.py", "A=1 b"),
    *({"$ref": "#"}, {"required": 1}, {"type": "object", "properties": 1}, {"pattern": "("}),
]
SYNTAX = [
    *"{}[]:,=\"'#\n\t -*&!|>%@`\\.?\r\0\x85\xa0\ufeff\u2028\ue000\ue001",
    *("\n---\n", "<<: ", "&a ", "*a", "!!int ", "//", "/*", '"""', "'''", "[[", "]]", "```\n"),
    *("\\u", "\\ud800", "\\U00110000", "\\x", "1e999", "0x", "9" * 5000, "%YAML 9.9\n", "!%ff "),
]


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    loader = Loader(tmp_path_factory.mktemp("configuration"))
    for name in ["key.pem", "plugin.py", "spec.json", "more.env"]:
        loader.write(name, "")
    return loader


def as_toml(document):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(pairs(value)) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps("" if value is None else value)

    def pairs(table):
        return [f"{json.dumps(key)} = {inline(value)}" for key, value in table.items()]

    return "\n".join(pairs(document))


WRITERS = {"c.yaml": yaml.safe_dump, "c.json": json.dumps, "c.toml": as_toml}


def check(loader, content, name):
    try:
        config = loader.file(content, name)
        messages = [*config.warnings, *config.refused.values()]
    except ConfigError as error:
        messages = [str(error)]
    for message in messages:
        assert message.startswith(str(loader.folder))
        assert message.isprintable()
        assert len(message) < 1500
        assert loader.environ["TOKEN"] not in message


def test_the_file_with_every_key_is_sound(loader):
    config = loader.file(TEXTS[-1])
    assert (config.refused, config.warnings, len(config.entries)) == ({}, (), 9)


@examples(220)
@given(mutations(DOCUMENTS, keys=KEYS, values=VALUES), st.sampled_from(list(WRITERS)))
def test_changed_keys_and_values(loader, document, name):
    check(loader, WRITERS[name](document), name)


@examples(150)
@given(
    typos(st.sampled_from(TEXTS[:-1]), SYNTAX) | joined(SYNTAX + ["a", "a: ", "a = "] * 5, 12),
    st.sampled_from(["c.json", "config"]),
    st.sampled_from(["utf-8", "utf-8", "utf-16", "utf-32-be"]),
)
def test_damaged_text(loader, text, name, encoding):
    check(loader, text.encode(encoding), name)


WORDS = joined(["a", *(piece for piece in SYNTAX if len(piece) < 9), "é", "1", "true", "${A}"], 5)
TREES = st.recursive(
    WORDS | st.booleans() | st.integers(-5, 10**20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@examples(100)
@given(TREES, st.sampled_from(list(WRITERS)))
def test_a_valid_file_is_read_as_its_own_formats_parser_would(loader, tree, name):
    document = {"top": tree}
    assert parse(WRITERS[name](document), loader.folder / name).value() == document


PLACEHOLDERS = ["${", "${", "}", "}", "{", "$", ":-", ":", "env:", "file:", "TOKEN", "EMPTY", "A"]


def argument(loader, text, **environ):
    """What the text becomes, or `None` if its server is refused."""
    config = loader.load({"servers": {"a": {"command": "x", "args": [f"<{text}>"]}}}, **environ)
    return None if "a" in config.refused else config.servers[0].args[0][1:-1]


@examples(150)
@given(joined(PLACEHOLDERS, 12), st.sampled_from(ODD_TEXTS))
def test_interpolation(loader, text, odd):
    assert argument(loader, literal(text)) == text
    assert argument(loader, "${A}${UNSET:-${A}}", A=text) == text * 2
    filled = argument(loader, text + odd)
    if "${" not in text + odd and not re.search("[\0\ud800]", odd):
        assert filled == text + odd


@examples(60)
@given(joined([*PLACEHOLDERS, *"=\n\"'\\# \0\xff", "A=", "export ", "\\u", "\\x"], 14))
def test_env_files(loader, text):
    loader.write("damaged.env", text.encode("latin-1"))
    check(loader, "servers: {a: {command: x, envFile: damaged.env, args: ['${A:-}']}}", "c.yaml")
