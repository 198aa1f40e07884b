"""The device flow, for machines with no browser."""

import re
from types import SimpleNamespace

import pytest
import trio

from hermes_actors import LoginFailed
from hermes_actors._sources.oauth.login import wait_for_device
from hermes_actors._sources.oauth.records import StepFailed
from tests.oauth.world import enter_code
from tests.support.gateway import open_program

DEVICE = "urn:ietf:params:oauth:grant-type:device_code"


async def agree(request):
    await enter_code(request.url, request.user_code)


async def test_the_command_needs_no_terminal(world):
    world.configure(oauth={"flow": "device"})
    async with open_program("login", "notes", "--config", world.config) as command:
        url, code = (await command.wait_stderr(r"(http\S+)\s+The code is (\S+)\n")).groups()
        await world.until(lambda seen: "authorization_pending" in seen["refusals"])
        await enter_code(url, code)
        assert await command.process.wait() == 0
    world.age_tokens(4000)
    world.configure()  # A login is the same whichever way it was made.
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
    seen = await world.control()
    assert seen["grants"] == [DEVICE, "refresh_token"]
    assert {form["resource"] for form in seen["forms"]} == {world.url}
    await world.assert_nothing_leaked(command.stderr)


async def test_a_registered_client_and_each_way_to_fail(world):
    async def refuse(request):
        await enter_code(request.url, request.user_code, agrees=False)

    async def skip(request):
        with pytest.raises(ValueError, match="not needed"):
            request.submit("code=a&state=")
        request.skip()

    client = {"client_id": "desk", "client_secret": "desk-secret-456"}
    world.configure(oauth=client | {"flow": "device", "authorization_params": {"audience": "a"}})
    async with world.open() as gateway:
        await gateway.login("notes", agree)
        elsewhere = {"device_authorization_endpoint": f"{world.origin}/device"}
        for rules, show, why in [
            ({}, refuse, "access_denied"),
            ({}, skip, "skipped"),
            ({"device": {"verification_uri_complete": "javascript:go()"}}, agree, "not an https"),
            ({"device": {"user_code": None}}, agree, "Asking for a code failed"),
            ({"metadata": elsewhere}, agree, "not at the origin"),
            ({"metadata": {"device_authorization_endpoint": None}}, agree, "`oauth.flow`"),
        ]:
            await world.control(**rules)
            with pytest.raises(LoginFailed, match=re.escape(why)):
                await gateway.login("notes", show)
        assert (await gateway.call("notes.read")).text == "ada"
    assert (await world.control())["forms"][0]["audience"] == "a"
    assert "desk-secret" not in world.file.read_text()


async def test_the_provider_sets_the_pace_until_the_code_expires(autojump_clock):
    async def redeem(code):
        times.append(trio.current_time())
        raise next(answers, pending)

    pending, times = StepFailed("", code="authorization_pending"), []
    answers = iter([pending, StepFailed("", code="slow_down"), StepFailed("", is_outage=True)])
    code = SimpleNamespace(interval=5, expires_in=60)
    with pytest.raises(LoginFailed, match="expired after 60 s"):
        await wait_for_device(SimpleNamespace(redeem=redeem), code)
    assert times == [5, 10, 20, 35, 50]
