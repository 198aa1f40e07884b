"""A version that a replica refuses."""

import pytest

from hermes_actors.testing import FaultyServer
from tests.operating.test_revoking import LEAVER, STAYER, admitted
from tests.replicas.cluster import open_replicas, push
from tests.support.gateway import run_command, write_config

pytestmark = pytest.mark.slow


async def test_a_push_or_a_rollback_fails_unless_every_replica_has_applied_it(url, tmp_path):
    async def status_of(*command):
        return (await run_command("config", *command, "--store", url)).returncode

    def needing(variable):
        return write_config(tmp_path, {"one": FaultyServer().entry(env={"A": variable})})

    assert await status_of("push", write_config(tmp_path)) == 0  # None is running.
    async with open_replicas(url, tmp_path, 2, ONLY_HERE="a value"):
        assert await status_of("push", needing("${NOWHERE}")) == 1
        assert await status_of("push", needing("${NOWHERE}"), "--json") == 1
        assert await status_of("push", needing("${ONLY_HERE}")) == 1
        assert await status_of("rollback", 1) == 0
        assert await status_of("rollback", 2) == 1


async def test_a_version_that_is_refused_still_revokes(url, tmp_path):
    stayer = {"stayer": {"token": STAYER}}
    await push(url, tmp_path, {}, agents=stayer | {"leaver": {"token": LEAVER}})
    async with open_replicas(url, tmp_path, 1) as (replica,):
        assert await admitted(replica) == {LEAVER, STAYER}
        config = write_config(tmp_path, agents=stayer, port="${NOWHERE}")
        assert (await run_command("config", "push", config, "--store", url)).returncode == 1
        assert await admitted(replica) == {STAYER}
        async with open_replicas(url, tmp_path / "later", 1) as (later,):
            assert await admitted(later) == {STAYER}
