"""People, their browsers, and the issuers at which they sign in."""

import hashlib
import json
import re
import subprocess
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from functools import cache
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from hermes_actors._http.connection import HttpRefusal
from hermes_actors._http.server import HttpServer, bind
from tests.oauth.world import consent
from tests.support import peers
from tests.support.client import MODERN, PREFIX, text_of
from tests.support.web import JSON, bearer, open_http

AUDIENCE = "https://mcp.example.com/mcp"
ENVELOPE = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}


@cache
def key_named(name):
    is_rsa = name.startswith("rsa")
    return (
        rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
    )


class Issuer:
    """It signs whatever a test asks it to."""

    def __init__(self):
        self.published, self.readings, self.is_down = ["rsa", "ec"], 0, False
        # What it adds to its metadata and to each client, and what clients have sent it.
        self.metadata, self.client, self.registrations, self.redeemed = {}, {}, [], []

    async def start(self, nursery):
        (listener,) = await bind("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"

        async def serve():
            with listener.socket:
                await HttpServer(self._answer, lambda: 100).serve([listener])

        nursery.start_soon(serve)
        return self

    def settings(self, **more):
        roles = {"engineer": {"groups": ["eng"], "allow": ["one"]}}
        return {"auth": {"issuer": self.url, "audience": AUDIENCE}, "roles": roles, **more}

    def token(self, name="ada", key="rsa", kid=None, **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": f"id-of-{name}", "groups": ["eng"]}
        claims |= {
            "email": f"{name}@example.com",
            "iat": int(time.time()),
            "exp": time.time() + 600,
        }
        claims = {k: v for k, v in (claims | changes).items() if v is not None}
        algorithm = "RS256" if key.startswith("rsa") else "ES256"
        return jwt.encode(claims, key_named(key), algorithm, {"kid": kid or key})

    async def _answer(self, exchange):
        if self.is_down:
            raise HttpRefusal(500, "down")
        if exchange.path == "/registration":
            self.registrations.append(json.loads(await exchange.read(10_000)))
            return await exchange.respond_json(201, {"client_id": "gateway", **self.client})
        if exchange.path == "/token":
            self.redeemed.append(dict(parse_qsl((await exchange.read(10_000)).decode())))
            return await exchange.respond_json(200, {"token_type": "Bearer"})
        if exchange.path != "/keys":
            kinds = ("authorization", "registration", "token")
            metadata = {f"{kind}_endpoint": f"{self.url}/{kind}" for kind in kinds}
            metadata |= {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **self.metadata}
            return await exchange.respond_json(200, metadata)
        self.readings += 1
        kinds = {name: "RS256" if name.startswith("rsa") else "ES256" for name in self.published}
        keys = [
            jwt.get_algorithm_by_name(kind).to_jwk(key_named(name).public_key(), True)
            | {"kid": name}
            for name, kind in kinds.items()
        ]
        return await exchange.respond_json(200, {"keys": keys})


@contextmanager
def running_provider():
    """Yield the address of the real one."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(peers.identity_provider(), **pipes) as process:
        yield process.stdout.readline().strip()


async def sign_in(http, provider, resource, login):
    """Return an access token from the real provider, as a client would get it."""
    back, verifier = "http://127.0.0.1:1/callback", "v" * 43
    wish = {"redirect_uris": [back], "token_endpoint_auth_method": "none"}
    client = (await http.post(f"{provider}/reg", json=wish)).json()["client_id"]
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    fields = {"client_id": client, "redirect_uri": back, "resource": resource}
    query = fields | {"response_type": "code", "scope": "mcp", "code_challenge": challenge}
    ended = await consent(f"{provider}/auth?{urlencode(query)}&code_challenge_method=S256", login)
    fields |= {"grant_type": "authorization_code", "code_verifier": verifier}
    fields["code"] = dict(parse_qsl(urlsplit(ended).query))["code"]
    return (await http.post(f"{provider}/token", data=fields)).json()["access_token"]


async def browse(url, logins, *, token=None, stop_at=None):
    """Open a link in a new browser, and return the last page. `logins` are by provider.

    A browser keeps cookies by host and not by port, so here each origin has a jar of its own.
    """
    jars, form = {}, None
    async with open_http() as browser:
        while not (stop_at and stop_at in urlsplit(url).path):
            origin = "{0.scheme}://{0.netloc}".format(urlsplit(url))
            browser.cookies = jars.get(origin)
            page = await browser.request("POST" if form else "GET", url, data=form)
            jars[origin], form = browser.cookies, None
            if page.is_redirect:
                url = str(page.url.join(page.headers["location"]))
            elif prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
                form = {"prompt": prompt[1], "login": logins[origin]}
            elif 'name="token"' in page.text:
                form = {"token": token}
            else:
                return page
    return url


def link_in(result):
    return re.search(r"opening this link: (\S+)", text_of(result))[1]


def post(http, url, token, method="tools/list", headers=None, **params):
    """One request of the modern era, which needs no session."""
    own = {"mcp-protocol-version": MODERN, "mcp-method": method}
    own |= {"mcp-name": params["name"]} if "name" in params else {}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": ENVELOPE}}
    return http.post(url, headers=JSON | bearer(token) | own | (headers or {}), json=message)


async def call(http, url, token, tool, /, **arguments):
    response = await post(http, url, token, "tools/call", name=tool, arguments=arguments)
    assert "result" in response.json(), response.text
    return response.json()["result"]
