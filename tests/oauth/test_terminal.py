"""`login`, `logout` and `run`, as a person uses them."""

import re
import signal
import stat

import pytest

from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.oauth.world import consent, in_terminal, is_free, redirect_of, visit
from tests.support.gateway import open_run, report, run_command

pytestmark = pytest.mark.slow


def browser_script(folder):
    script = folder / "browser"
    script.write_text(f'#!/bin/sh\necho "$1" > {folder}/new && mv {folder}/new {folder}/opened\n')
    script.chmod(0o755)
    return str(script)


async def test_a_login_by_callback_reaches_a_running_gateway_and_a_logout_ends_it(
    world, tmp_path, each_store
):
    world.configure({"plain": FaultyServer().entry()})
    async with open_run(world.config, "--listen", "127.0.0.1:0") as gateway:
        await gateway.wait_listening()
        await gateway.wait_stderr("notes +needs login[^$]*plain +running")
        refused = await run_command("call", "notes.read")
        assert refused.stderr.startswith("needs_login: ")
        assert f"hermes-actors login notes --config {world.config}`" in refused.stderr
        assert (await world.control())["requests"] == []

        desktop = {"DISPLAY": ":0", "BROWSER": browser_script(tmp_path)}
        async with in_terminal("login", "notes", "-c", world.config, **desktop) as terminal:
            url = await terminal.login_url()
            await until((tmp_path / "opened").exists)
            assert (tmp_path / "opened").read_text().strip() == url
            for stray in ("/favicon.ico", "/callback?code=x&state=guess"):
                assert (await visit(f"http://{redirect_of(url).netloc}{stray}")).status_code == 404
            assert "You are logged in to notes" in (await visit(await consent(url))).text
            assert await terminal.exit_code() == 0
        assert each_store or stat.S_IMODE(world.file.stat().st_mode) == 0o600
        assert each_store or stat.S_IMODE(world.file.parent.stat().st_mode) == 0o700

        assert (await report("call", "notes.read"))["content"][0]["text"] == "ada"
        leak = await run_command("call", "notes.leak")
        assert leak.stderr == "bad [REDACTED]\n"
        forgotten = await report("logout", "notes", "--config", world.config)
        assert forgotten == {"server": "notes", "forgotten": True, "revoked": True}
        assert (await run_command("call", "notes.read")).stderr.startswith("needs_login: ")
        status = (await report("tree"))["sources"][0]
        assert (status["state"], status["restarts"]) == ("needs login", 0)

    last_token = (await world.control())["requests"][-1]["bearer"]
    assert last_token is not None
    assert list(world.home.glob("logins/*.json")) == []
    await world.assert_nothing_leaked(terminal.screen, gateway.stderr)


async def test_a_login_by_paste_over_ssh(world, tmp_path):
    ssh = {"SSH_CLIENT": "a 1 22", "DISPLAY": ":0", "BROWSER": browser_script(tmp_path)}
    async with in_terminal("login", "notes", "-c", world.config, **ssh) as terminal:
        url = await terminal.login_url()
        redirected = await consent(url)
        for mistake, remark in [
            ("hello", "not the redirected address"),
            (url, "has no `code=`"),
            (re.sub("state=.", "state=", redirected), "another login"),
            (redirected.partition("&iss=")[0], "lacks the `iss=`"),
        ]:
            await terminal.type(mistake)
            await terminal.expect(remark)
        # Longer than a terminal takes in one line.
        await terminal.type(f" '{redirected}&padding={'x' * 5000}' ")
        assert await terminal.exit_code() == 0
    assert not (tmp_path / "opened").exists()
    assert (await report("call", "notes.read", "-c", world.config))["content"][0]["text"] == "ada"
    await world.assert_nothing_leaked(terminal.screen)


async def test_a_login_that_is_given_up_frees_the_port_and_keeps_the_old_one(world):
    await world.log_in()
    before = world.stored()
    for give_up in ("QUIT", signal.SIGINT):
        async with in_terminal("login", "notes", "-c", world.config) as terminal:
            redirect = redirect_of(await terminal.login_url())
            assert redirect.geturl() == before["registration"]["redirect_uri"]
            assert not is_free(redirect.port)
            if give_up == "QUIT":
                await terminal.type(give_up)
            else:
                terminal.process.send_signal(give_up)
            assert await terminal.exit_code() == 1
        assert is_free(redirect.port)
        assert world.stored()["tokens"] == before["tokens"]


async def test_with_no_terminal_login_says_so_and_asks_nobody(world):
    done = await run_command("login", "notes", "--config", world.config)
    assert done.returncode == 1
    assert "takes a person at a terminal" in done.stderr
    assert (await world.control())["requests"] == []


async def test_run_offers_each_login_in_turn_while_the_others_start(world):
    second = {"url": f"{world.origin}/other", "auth": "oauth"}
    world.configure({"second": second, "plain": FaultyServer().entry()})
    async with in_terminal("run", "-c", world.config, "--listen", "127.0.0.1:0") as terminal:
        skipped = (await terminal.expect(r"To log in to (\w+)"))[1]
        await terminal.login_url()
        await report("call", "plain.whoami")
        await terminal.type("skip")
        taken = (await terminal.expect(r"To log in to (\w+)"))[1]
        await visit(await consent(await terminal.login_url()))
        await terminal.expect(f"Logged in to {taken}")
        await report("call", f"{taken}.read")
        assert (await run_command("call", f"{skipped}.read")).stderr.startswith("needs_login: ")
        terminal.process.terminate()
        assert await terminal.exit_code() == 0
    assert terminal.screen.count("To log in to") == 2
