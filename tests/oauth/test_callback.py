"""The limits of the listener at which a login's redirect arrives."""

from contextlib import AsyncExitStack

import trio
from trio.testing import wait_all_tasks_blocked

from tests.oauth.world import browse, redirect_of


async def test_a_visitor_past_the_64th_waits_its_turn(world):
    async def show(request):
        port = redirect_of(request.url).port
        async with AsyncExitStack() as stack:
            *silent, last = [
                await stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", port))
                for _ in range(65)
            ]
            await last.send_all(b"GET /callback?state=wrong HTTP/1.1\r\nhost: x\r\n\r\n")
            await wait_all_tasks_blocked(0.05)
            assert not last.socket.is_readable()
            await silent[0].aclose()
            assert b"".join([chunk async for chunk in last]).startswith(b"HTTP/1.1 404")
        await browse(request)

    world.configure()
    async with world.open() as gateway:
        await gateway.login("notes", show)
        assert (await gateway.call("notes.read")).text == "ada"
