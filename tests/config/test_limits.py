"""Files that would cost too much are refused before they do."""

import time

import pytest

from hermes_actors import ConfigError

MEGABYTE = 1024 * 1024
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
NESTED_ALIASES = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("name", "start", "piece", "count", "message"),
    [
        ("c.yaml", "", "#", 5 * MEGABYTE + 1, "over the limit of 5 MB"),
        ("c.yaml", "a: ", "[", MEGABYTE, "more than 100 levels"),
        ("c.yaml", "", "- ", MEGABYTE, "more than 100 levels"),
        ("c.json", "", '{"a":', 100_000, "more than 100 levels"),
        ("c.toml", "a = ", "[", MEGABYTE, "more than 100 levels"),
        ("c.toml", "a", ".a", 100_000, "more than 100 levels"),
        pytest.param("c.yaml", BOMB, "", 0, "aliases expand to over 1,000,000", id="bomb"),
        pytest.param("c.yaml", NESTED_ALIASES, "", 0, "more than 100 levels", id="aliases"),
        ("c.yaml", "servers:\n", "- {}\n", 1001, "over 1,000 entries"),
    ],
)
def test_refused_quickly(loader, name, start, piece, count, message):
    text = start + piece * count + (" = 1" if piece == ".a" else "")
    began = time.process_time()
    with pytest.raises(ConfigError, match=message):
        loader.file(text, name)
    assert time.process_time() - began < 3


@pytest.mark.parametrize("template", ["a: %", '{"a": %}', "a = %"])
def test_100_levels_load_and_101_do_not(loader, template):
    assert loader.file(template.replace("%", "[" * 99 + "]" * 99), "config").servers == ()
    with pytest.raises(ConfigError, match="more than 100 levels"):
        loader.file(template.replace("%", "[" * 100 + "]" * 100), "config")


def test_a_file_of_5_mb_loads(loader):
    assert len(loader.file("servers: {a: {command: x}}\n".ljust(5 * MEGABYTE, "#")).servers) == 1


def test_a_mapping_that_holds_itself_is_refused(loader):
    document = {}
    document["a"] = document
    with pytest.raises(ConfigError, match="more than 100 levels"):
        loader.load(document)


def test_variables_cannot_multiply_without_bound(loader):
    assert "over 5 MB" in loader.refusal(f"command: x\ncwd: {'${A}' * 6}", A="a" * MEGABYTE)
    loader.write(".env", "A=aaaaaaaa\n" + "A=${A}${A}\n" * 60)
    with pytest.raises(ConfigError, match=r"\.env, line \d+: its values expand to over 5 MB"):
        loader.file("")


def test_warnings_are_capped(loader):
    warnings = loader.entry("command: x\n" + "".join(f"k{n}: 1\n" for n in range(205))).warnings
    assert (len(warnings), warnings[-1]) == (201, "and 5 more warnings")


def test_1000_servers_load(loader):
    servers = {f"s{n}": {"command": "x"} for n in range(1000)}
    assert len(loader.load({"servers": servers}).servers) == 1000


def test_aliases_may_expand_to_a_million_characters(loader):
    text = f"a: &a {'x' * 999}\nempty: &empty ''\nb: [{'*a, ' * 1000}%s]"
    assert loader.file(text % "").servers == ()
    with pytest.raises(ConfigError, match="aliases expand to over 1,000,000"):
        loader.file(text % "*empty")


def test_a_secret_has_6_characters(loader):
    config = loader.entry("command: x\nenv: {A_KEY: abc12, B_KEY: abc123}")
    assert config.secrets == {"abc123"}


def test_the_stores_key_has_32_characters(loader):
    document = {"gateway": {"store": "postgresql://store.invalid/db"}}
    assert loader.load(document, HERMES_ACTORS_STORE_KEY="k" * 32).store.keys == ("k" * 32,)
    with pytest.raises(ConfigError, match="at least 32 characters"):
        loader.load(document, HERMES_ACTORS_STORE_KEY="k" * 31)


@pytest.mark.parametrize("line", ["envFile: ${TOKEN}", "cwd: ${file:${TOKEN}}"])
def test_a_secret_in_place_of_a_path_is_not_shown(loader, line):
    assert "/...: cannot be read" in loader.refusal(f"command: x\n{line}")
