"""Ports, clients, scopes and the places that a token may go."""

import asyncio
import socket

import pytest
import trio

from hermes_actors import LoginFailed, NeedsLogin, Unavailable, aio, load_config
from hermes_actors._sources.oauth.login import read_query
from tests.chaos.conftest import rig  # noqa: F401
from tests.chaos.rig import until
from tests.oauth.world import browse, consent, is_free, redirect_of, visit
from tests.support.gateway import report
from tests.support.peers import free_port, serve_on_loopback

pytestmark = pytest.mark.slow

MACHINE = {"flow": "client_credentials", "client_id": "machine"}


async def redirect_used(gateway):
    async def show(request):
        redirects.append(redirect_of(request.url))
        await browse(request)

    redirects = []
    await gateway.login("notes", show)
    return redirects[0]


async def test_the_port_is_the_configured_one_then_the_registered_one_then_a_new_one(world):
    port = free_port()
    world.configure(oauth={"redirect_port": port, "redirect_host": "localhost"})
    async with world.open() as gateway:
        with socket.create_server(("127.0.0.1", port)), pytest.raises(LoginFailed, match="in use"):
            await gateway.login("notes", browse)
        assert (await redirect_used(gateway)).geturl() == f"http://localhost:{port}/callback"
    world.configure()
    async with world.open() as gateway:
        assert (await redirect_used(gateway)).port == port
        assert len((await world.control())["clients"]) == 1
        with socket.create_server(("127.0.0.1", port)):
            assert (await redirect_used(gateway)).port != port
        assert len((await world.control())["clients"]) == 2


async def test_a_registered_client_with_an_address_of_its_own(world):
    uri = f"http://127.0.0.1:{free_port()}/callback"
    client = {"client_id": "desk", "client_secret": "desk-secret-456", "redirect_uri": uri}
    world.configure(oauth=client | {"scope": "notes:write offline_access"})
    async with world.open() as gateway:
        assert (await redirect_used(gateway)).geturl() == uri
        await gateway.call("notes.write")
    assert world.stored()["tokens"]["requested_scopes"] == ["notes:write", "offline_access"]
    assert "desk-secret" not in world.file.read_text()
    assert (await world.control())["clients"] == []

    # A wrong secret is not mended by a login, so nothing is given up for it.
    world.age_tokens(4000)
    world.configure(oauth=client | {"client_secret": "mistyped-secret"})
    async with world.open() as gateway:
        with pytest.raises(Unavailable, match="invalid_client"):
            await gateway.call("notes.read")
    world.configure(oauth=client)
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"


async def test_a_machine_needs_no_person(world):
    world.configure(oauth=MACHINE | {"client_secret": "machine-secret-123"})
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "machine"
        with pytest.raises(Unavailable, match=r"more rights \(notes:write\)"):
            await gateway.call("notes.write")
        assert (await gateway.call("notes.read")).text == "machine"
    assert (await world.control())["grants"] == ["client_credentials"]
    assert "machine-secret" not in world.file.read_text()


async def test_a_dropped_client_is_set_aside_and_its_tokens_are_kept(world):
    await world.log_in()
    tokens = world.stored()["tokens"]
    world.age_tokens(4000)
    await world.control(forget_clients=True)
    async with world.open() as gateway:
        with pytest.raises(NeedsLogin, match="invalid_client"):
            await gateway.call("notes.read")
        assert world.stored()["tokens"]["refresh_token"] == tokens["refresh_token"]
        await gateway.login("notes", browse)
        assert (await gateway.call("notes.read")).text == "ada"
    assert len((await world.control())["clients"]) == 2


async def test_a_call_that_needs_more_scopes_fails_alone_until_the_next_login(world):
    world.configure(oauth={"scope": "notes:read"})
    await world.log_in()
    async with world.open() as gateway:
        with pytest.raises(NeedsLogin, match="notes:write") as refused:
            await gateway.call("notes.write")
        assert not refused.value.may_have_run
        await gateway.call("notes.read")
    await world.log_in()
    await world.log_in()
    async with world.open() as gateway:
        await gateway.call("notes.write")
    assert {"notes:read", "notes:write"} <= set(world.stored()["tokens"]["scopes"])


async def test_with_a_handler_the_call_waits_for_the_step_up(world):
    async with world.open(on_login=browse) as gateway:
        await gateway.wait_started()
        assert (await gateway.call("notes.write")).text == "ada"
    seen = await world.control()
    assert (seen["grants"], seen["runs"]) == (["authorization_code"] * 2, 1)


async def test_a_server_that_rejects_every_token_is_not_asked_for_ever(world):
    await world.control(reject_all=True)
    async with world.open(on_login=browse) as gateway:
        await gateway.wait_started()
        with pytest.raises(NeedsLogin, match="rejects even a new token"):
            await gateway.call("notes.read")
    assert (await world.control())["grants"] == ["authorization_code", "refresh_token"] * 3


async def test_each_way_that_a_login_fails_is_named(world, rig):  # noqa: F811
    async def deny(request):
        answer = await consent(request.url)
        ports.append(redirect_of(request.url).port)
        request.submit(answer.replace("code=", "error=access_denied&x="))

    async def break_down(request):
        raise RuntimeError("no display")

    async def ignore(request):
        rig.clock.jump(100)

    ports = []
    world.configure(oauth={"timeout": 100})
    async with world.open() as gateway:
        for show, why in [(deny, "access_denied"), (break_down, "no display"), (ignore, "100 s")]:
            with pytest.raises(LoginFailed, match=why):
                await gateway.login("notes", show)
            assert is_free(ports[0])
        await world.control(down=True)
        with pytest.raises(LoginFailed, match="connection refused"):
            await gateway.login("notes", browse)


async def test_a_redirect_address_does_not_outlive_its_key(world):
    async def skip(request):
        request.skip()

    world.configure(oauth={"redirect_uri": "https://proxy.test/callback"})
    async with world.open() as gateway:
        with pytest.raises(LoginFailed, match="skipped"):
            await gateway.login("notes", skip)
        world.configure()
        await gateway.reload(load_config(world.config))
        assert (await redirect_used(gateway)).hostname == "127.0.0.1"


async def test_a_silent_visitor_does_not_hold_up_the_login(world):
    async def show(request):
        async with await trio.open_tcp_stream("127.0.0.1", redirect_of(request.url).port):
            await visit(await consent(request.url))

    await world.control(form=True)
    world.configure(url=f"{world.origin}/sse", transport="sse")
    async with world.open() as gateway:
        await gateway.login("notes", show)
        assert (await gateway.call("notes.read")).text == "ada"
        await world.control(revoke="all")
        with pytest.raises(NeedsLogin, match="invalid_grant"):
            await gateway.call("notes.read")
        assert gateway.sources()["notes"].restarts == 0


async def test_a_token_does_not_follow_an_edited_url(world):
    await world.log_in()
    async with world.open() as gateway:
        world.configure(url=f"{world.origin}/other")
        assert await gateway.reload(load_config(world.config))
        with pytest.raises(NeedsLogin):
            await gateway.call("notes.read")
        (sources,) = (each for each in gateway.statistics().children if each.name == "sources")
        assert [child.name for child in sources.children] == ["notes"]
        world.configure()
        await gateway.reload(load_config(world.config))
        assert (await gateway.call("notes.read")).text == "ada"
    assert "/other" not in {request["path"] for request in (await world.control())["requests"]}

    world.configure(url=f"{world.origin}/other")
    assert (await report("logout", "notes", "--config", world.config))["revoked"]


async def test_a_token_does_not_follow_a_redirect_to_another_origin(world, nursery):
    async def elsewhere(stream):
        heard.append(await stream.receive_some())

    heard = []
    await world.control(moved_to=f"http://127.0.0.1:{await serve_on_loopback(nursery, elsewhere)}/")
    world.configure(url=f"{world.origin}/moved")
    async with world.open() as gateway:
        await gateway.login("notes", browse)
        await until(lambda: heard)
    assert (await world.control())["requests"][-1]["bearer"]
    assert b"authorization" not in b"".join(heard).lower()


@pytest.mark.parametrize(
    "pasted",
    [
        "http://127.0.0.1:1/callback?code=a&state=b",
        "  <http://localhost/callback?code=a&state=b#_=_>",
        'the page is "127.0.0.1:1/callback?code=a&amp;state=b".',
        r"http://127.0.0.1:1/callback\?code\=a\&state\=b",
        "?code=a&state=b",
        "code=a&state=b",
    ],
)
def test_pasted_addresses(pasted):
    assert read_query(pasted) == "code=a&state=b"


async def test_a_program_under_asyncio_logs_in_and_out(world):
    async def paste(request):
        request.submit(await asyncio.to_thread(trio.run, consent, request.url))

    async def skip(request):
        request.skip()

    async def main():
        async with aio.open_gateway(load_config(world.config), on_login=paste) as gateway:
            await gateway.wait_started()
            assert (await gateway.call("notes.read")).text == "ada"
            with pytest.raises(LoginFailed, match="skipped"):
                await gateway.login("notes", skip)
            return await gateway.logout("notes")

    assert await trio.to_thread.run_sync(asyncio.run, main())
