"""Search by meaning. The slow tests download a model of 23 MB."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from hermes_actors import ConfigError, open_gateway
from hermes_actors.testing import FaultyServer, freeze, kill, wait_gone
from tests.context.conftest import as_ann, config_of
from tests.replicas.cluster import eventually
from tests.support.outside import require

MODEL = "Xenova/all-MiniLM-L6-v2"
TOOLS = [
    {"name": "forecast", "description": "Tells tomorrow's weather in a city"},
    {"name": "pay_invoice", "description": "Transfers money to a supplier"},
    {"name": "play_song", "description": "Starts a track on the speakers"},
    {"name": "secret_storms", "description": "Warns of rain and thunder"},
]


def config(**settings):
    servers = {"s": FaultyServer(tools=TOOLS, builtin_tools=False).entry()}
    return config_of(servers, {"discovery": "search", "deny": ["secret_*"]}, **settings)


async def search(gateway, query):
    result = await as_ann(gateway)("search_tools", query=query)
    names = [tool["name"].removeprefix("mcp__s__") for tool in result.structured["tools"]]
    return result["_meta"]["hermes-actors/search"]["by"], names


async def by_meaning(gateway, query):
    return (await eventually(lambda: search(gateway, query), lambda it: "meaning" in it[0]))[1]


def embedders():
    return [it.pid for it in psutil.Process().children() if "embedder" in " ".join(it.cmdline())]


@pytest.fixture(scope="module")
def folder():
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(MODEL, allow_patterns=["tokenizer.json", "*_quantized.onnx"]))
    except OSError as error:
        require(False, f"{MODEL} cannot be had: {error}")


@pytest.mark.slow
async def test_it_finds_what_shares_no_word_and_outlives_its_worker(folder):
    async with open_gateway(config()) as gateway:
        assert await search(gateway, "will it rain") == ("keywords", [])
        assert embedders() == []
        await gateway.reload(config(search={"model": MODEL}))
        assert await by_meaning(gateway, "will it rain") == ["forecast"]
        assert (await by_meaning(gateway, "put on some music"))[0] == "play_song"
        assert await by_meaning(gateway, "quantum chromodynamics \ud800") == []
        [first] = embedders()
        with freeze(first):
            assert await search(gateway, "weather") == ("keywords", ["forecast"])
            kill(first)
        assert await by_meaning(gateway, "will it rain") == ["forecast"]
        [second] = embedders()
        await gateway.reload(config())
        await wait_gone(second)


@pytest.mark.slow
async def test_the_next_gateway_uses_the_stored_vectors(folder, home):
    async with open_gateway(config(search=str(folder))) as gateway:
        assert await by_meaning(gateway, "will it rain") == ["forecast"]
    with closing(sqlite3.connect(home / "state.db")) as db, db:
        same = "UPDATE vectors SET vector = (SELECT min(vector) FROM vectors)"
        assert db.execute(same).rowcount == 3
    async with open_gateway(config(search=str(folder))) as gateway:
        assert len(await by_meaning(gateway, "will it rain")) in (0, 3)


async def test_keywords_serve_while_the_model_is_broken_and_the_tree_says_why(tmp_path):
    async with open_gateway(config(search={"model": str(tmp_path)})) as gateway:

        async def trouble():
            assert await search(gateway, "weather") == ("keywords", ["forecast"])
            return next(
                it.last_error for it in gateway.statistics().children if it.name == "search"
            )

        assert "has no onnx/model_quantized.onnx" in await eventually(trouble)


def test_mistakes_in_the_section():
    with pytest.raises(ConfigError, match="`model` is missing"):
        config(search={"file": "model.onnx"})
    [warning] = config(search="./no/such/folder").warnings
    assert "is no folder" in warning
