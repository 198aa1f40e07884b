"""Which file is loaded."""

import pytest

from hermes_actors import ConfigError

HERMES = "home/.hermes"


def save(loader, folder):
    return loader.write(f"{folder}/config.yaml", "mcp_servers: {a: {command: x}}")


def test_each_place_beats_the_ones_after_it(loader):
    theirs = save(loader, HERMES)
    assert loader.load().path == theirs
    moved = save(loader, "moved")
    assert loader.load(HERMES_HOME=f" {moved.parent} ").path == moved
    ours = save(loader, "home/.hermes-actors")
    assert loader.load(HERMES_HOME=str(moved.parent)).path == ours
    assert loader.load(HERMES_ACTORS_CONFIG="~/.hermes/config.yaml").path == theirs
    assert loader.load(moved.parent, HERMES_ACTORS_CONFIG=str(theirs)).path == moved


def test_the_working_directory_is_never_searched(loader, monkeypatch):
    monkeypatch.chdir(save(loader, "project").parent)
    with pytest.raises(ConfigError, match=r"no configuration found.*\.hermes-actors.*--config"):
        loader.load()


def test_a_file_that_was_meant_but_is_missing_does_not_fall_through(loader):
    save(loader, HERMES)
    with pytest.raises(ConfigError, match=r"HERMES_ACTORS_CONFIG names .*gone\.yaml"):
        loader.load(HERMES_ACTORS_CONFIG="~/gone.yaml")
    with pytest.raises(ConfigError, match=r"gone\.yaml: cannot be read: No such file"):
        loader.load("~/gone.yaml")
    (loader.home / ".hermes-actors").mkdir()
    (loader.home / ".hermes-actors/config.yaml").symlink_to("gone.yaml")
    with pytest.raises(ConfigError, match="cannot be read"):
        loader.load()


def test_profiles(loader):
    default = save(loader, HERMES)
    work, play = (save(loader, f"{HERMES}/profiles/{name}") for name in ("work", "play"))
    loader.write(f"{HERMES}/active_profile", "work\r\n")
    assert loader.load().path == work
    assert loader.load(HERMES_HOME=str(play.parent)).path == play
    assert loader.load(profile="Play").path == play
    assert loader.load(profile="default", HERMES_HOME=str(play.parent)).path == default
    for name in ("wrok", "../profiles/work"):
        with pytest.raises(ConfigError, match="choose from: default, play, work"):
            loader.load(profile=name)
    with pytest.raises(ConfigError, match="give one or the other"):
        loader.load(default, profile="work")


def test_safe_mode_loads_no_server(loader):
    config = loader.load(save(loader, HERMES), HERMES_SAFE_MODE="Yes")
    assert config.servers == ()
    assert "HERMES_SAFE_MODE is on" in config.warnings[0]
