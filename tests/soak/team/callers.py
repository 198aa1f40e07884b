"""People, who sign in and call any replica, and editors, which call through a link."""

import itertools
import math
from contextlib import suppress

import h11
import trio

from tests.support.client import RpcFailure, text_of
from tests.support.gateway import PROGRAM
from tests.support.web import bearer, open_http
from tests.teams.people import browse, link_in, sign_in
from tests.writes.blind import dally, open_call, patience, read_response

from ..audit import HANG_SECONDS, until
from ..gateway import line_client
from ..processes import running
from .office import NO_PROJECT
from .wishes import Gone

_COMMON = ("write", "approval", "task", "script")
# A script costs a process, so most wishes are of other kinds.
_MORE = ("write", "write", "write", "approval", "task")


class Person:
    sort, project = "person", NO_PROJECT
    kinds = (*_COMMON, "own login")
    deck = (*kinds, *_MORE, "own login")

    def __init__(self, name, office, chance):
        self.name, self.agent = name, f"{name}@example.com"
        self._office, self._chance = office, chance
        self._login, self._token, self._is_logging_in = f"{name}+{name}", None, False

    def __str__(self):
        return self.name

    async def caller(self):
        return self

    async def sign_in(self):
        office = self._office
        async with open_http(trust_env=False) as http:
            self._token = await sign_in(http, office.provider, office.audience, self._login)

    async def log_in(self, refusal):
        """A replica that dies during a refresh costs the login, so this may come again."""
        if self._is_logging_in:
            return False
        self._is_logging_in, office = True, self._office
        try:
            logins = {office.provider: self._login, office.world.issuer: self.name}
            page = await browse(link_in(refusal), logins)
        finally:
            self._is_logging_in = False
        return page.is_success

    def choose_site(self, wanted=None):
        serving = [it for it in self._office.replicas if it.port]
        return wanted if wanted in serving else self._chance.choice(serving)

    async def send(self, site, params, hangs_up):
        chance = self._chance
        with suppress(OSError, trio.BrokenResourceError, h11.RemoteProtocolError):
            async with open_call(site.port, params, bearer(self._token)) as (http, stream):
                if hangs_up:
                    return await dally(stream, chance)
                if "result" not in (response := await read_response(http, stream)):
                    raise RpcFailure({"code": None, "response": response})
                return response["result"]
        return None


class Link:
    """One `connect` process, and so one client."""

    _numbers = itertools.count(1)

    def __init__(self, editor, process, client):
        self.name = self.agent = editor.agent
        self.sort, self.project, self.process = editor.sort, editor.project, process
        self._site, self._chance, self._client = editor.site, editor.chance, client
        self._number = next(self._numbers)

    def __str__(self):
        return f"{self.agent}'s link {self._number} in {self.project}"

    def choose_site(self, wanted=None):
        return self._site

    async def send(self, site, params, hangs_up):
        client, chance = self._client, self._chance
        try:
            request_id = await client.start("tools/call", **params)
            with trio.move_on_after(patience(chance) if hangs_up else math.inf):
                result = await client.finish(request_id)
            if hangs_up:  # An answer that has come already is thrown away, as if the two crossed.
                return await client.cancel(request_id)
        except (EOFError, trio.BrokenResourceError, trio.ClosedResourceError):
            raise Gone from None
        return None if "The gateway ended before it answered" in text_of(result) else result


class Editor:
    """It works in one project, and starts a new link whenever it is rid of the last."""

    kinds = (*_COMMON, "project's instance", "project's server")
    deck = (*kinds, *_MORE)

    def __init__(self, agent, project, site, office, chance):
        self.agent, self.project, self.site, self.chance = agent, project, site, chance
        self.sort = f"link to the {site.name}"
        self._folder, self._link, self._is_done = office.folder / project, None, False

    async def caller(self):
        await until(lambda: self._link)
        return self._link

    async def run(self):
        command = [*PROGRAM, "connect", *self.site.option, "--agent", self.agent]
        options = {"cwd": self._folder, "env": self.site.env | {"PROJECT": self.project}}
        while not self._is_done:
            async with running(command, **options) as it, line_client(it.process.stdio) as client:
                with trio.fail_after(HANG_SECONDS):
                    await client.shake_hands()
                self._link = Link(self, it.process, client)
                await it.process.wait()
                assert self._link is None, f"{self._link} has ended with {it.process.returncode}"
                client.end("the link has ended")

    async def drop_link(self, *, is_killed, for_good=False):
        process, self._link, self._is_done = (await self.caller()).process, None, for_good
        if is_killed:
            process.kill()
        else:
            await process.stdin.aclose()
        await process.wait()
