"""A real authorization server, a server that it protects, a browser and a terminal."""

import json
import os
import re
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

import trio

from hermes_actors import load_config, open_gateway
from tests.support.gateway import PROGRAM, write_config
from tests.support.web import open_http


class World:
    def __init__(self, folder, home, issuer, origin):
        self.folder, self.home, self.issuer, self.origin = folder, home, issuer, origin
        self.url = f"{origin}/mcp"
        self.configure()

    def configure(self, others=None, **keys):
        entry = {"url": self.url, "auth": "oauth", **keys}
        self.config = write_config(self.folder, {"notes": entry, **(others or {})})

    def open(self, **options):
        return open_gateway(load_config(self.config), **options)

    async def log_in(self):
        async with self.open() as gateway:
            await gateway.login("notes", browse)

    async def control(self, **changes):
        """Return what the servers have seen. peers/oauth.mjs has the keys."""
        async with open_http() as http:
            return (await http.post(f"{self.origin}/control", json=changes)).json()

    async def until(self, condition):
        with trio.fail_after(30):
            while True:
                if condition(seen := await self.control()):
                    return seen
                await trio.sleep(0.02)

    @property
    def file(self):
        (path,) = self.home.glob("logins/*.json")
        return path

    def stored(self):
        return json.loads(self.file.read_text())

    def age_tokens(self, seconds):
        record = self.stored()
        for key in ("issued_at", "expires_at"):
            record["tokens"][key] -= seconds
        (draft := self.folder / "draft").write_text(json.dumps(record))
        draft.replace(self.file)

    async def assert_nothing_leaked(self, *outputs):
        kept = [path for path in self.home.rglob("*") if path.is_file()]
        texts = [path.read_text("latin-1") for path in kept if path.parent.name != "logins"]
        secrets = (await self.control())["secrets"]
        assert secrets
        assert not [secret for secret in secrets for text in [*texts, *outputs] if secret in text]


def refreshes(seen):
    return seen["grants"].count("refresh_token")


async def consent(url, user="ada"):
    """Fill in the provider's pages, and return the address that they redirect to in the end."""
    issuer = urlsplit(url).netloc
    async with open_http() as browser:
        page = await browser.get(url)
        while True:
            if page.is_redirect:
                url = str(page.url.join(page.headers["location"]))
                if urlsplit(url).netloc != issuer:
                    return url
                page = await browser.get(url)
            else:
                prompt = re.search(r'name="prompt" value="(\w+)"', page.text)[1]
                page = await browser.post(url, data={"prompt": prompt, "login": user})


async def enter_code(url, code, user="ada", *, agrees=True):
    """Fill in the provider's pages for a device, as a person does on another machine."""
    async with open_http(follow_redirects=True) as browser:
        page = await browser.get(url.partition("?")[0])
        while action := re.search(r'<form[^>]* action="([^"]+)"', page.text):
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
            refuses = "confirm" in hidden and not agrees
            typed = {"user_code": code, "login": user} | ({"abort": "yes"} if refuses else {})
            page = await browser.post(page.url.join(action[1]), data=hidden | typed)
            if refuses:
                return


async def visit(url):
    async with open_http() as browser:
        return await browser.get(url)


async def browse(request):
    await visit(await consent(request.url))


def redirect_of(url):
    return urlsplit(dict(parse_qsl(urlsplit(url).query))["redirect_uri"])


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Terminal:
    def __init__(self, process, stream):
        self.process, self.screen = process, ""
        self._stream, self._seen = stream, 0

    async def expect(self, pattern):
        while not (match := re.compile(pattern).search(self.screen, self._seen)):
            assert await self._read(), f"it ended without saying {pattern!r}:\n{self.screen}"
        self._seen = match.end()
        return match

    async def login_url(self):
        return (await self.expect(r"(http\S+code_challenge\S+)\s"))[1]

    async def type(self, line):
        await self._stream.send_all(f"{line}\n".encode())

    async def exit_code(self):
        while await self._read():
            pass
        assert "Traceback" not in self.screen
        return await self.process.wait()

    async def _read(self):
        with suppress(trio.BrokenResourceError):
            self.screen += (data := await self._stream.receive_some()).decode()
            return data
        return b""


@asynccontextmanager
async def in_terminal(*arguments, **variables):
    ours, theirs = os.openpty()
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "SSH_CLIENT", "SSH_TTY", "SSH_CONNECTION")
    env = {name: value for name, value in os.environ.items() if name not in hidden} | variables
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = await trio.lowlevel.open_process([*PROGRAM, *map(str, arguments)], env=env, **pipes)
    os.close(theirs)
    async with trio.lowlevel.FdStream(ours) as stream:
        try:
            yield Terminal(process, stream)
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


def start_world(command, folder, home):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return process, World(folder, home, **json.loads(process.stdout.readline()))
