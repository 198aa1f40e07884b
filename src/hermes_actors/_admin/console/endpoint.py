"""The console's files at `/`, and its API at `/api`, which takes only the token of a tab."""

import os
import time
from functools import cache
from importlib.resources import files
from typing import Never

import trio

from ..._config.live import Principal, Proof
from ..._config.models import OWNER, Agent
from ..._errors import GatewayError
from ..._fronts.web.front import not_found
from ..._fronts.web.guard import Guard, bearer_in, is_loopback
from ..._gateway.core import Core
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange, HttpServer
from ..._protocol.codec import Json, decode
from ..._store.engines.connection import StoreError
from ..._store.engines.database import Database
from ..._store.tables.passes import Pass
from ...actors import Context, Supervisor
from . import approvals, history, logins, overview, tools, tree, trials
from .passes import TAB_SECONDS, TICKET_SECONDS, Passes, is_bound
from .port import OwnPort
from .visit import Route, Visit, follow

_FOR_APPROVERS: dict[str, Route] = {
    "pulse": overview.pulse,
    "approvals": approvals.questions,
    "decide": approvals.decide,
    "grants": approvals.grants,
    "revoke": approvals.revoke,
}
# What these say or do is one replica's own, so a tab must keep to one through a balancer.
_OF_ONE_REPLICA: dict[str, Route] = {
    "attention": overview.attention,
    "tree": tree.sources,
    "tools": tools.tools,
    "login": logins.begin,
    "login-answer": logins.answer,
    "call": trials.begin,
    "outcome": trials.outcome,
}
_FOR_THE_OWNER: dict[str, Route] = {
    **_FOR_APPROVERS,
    **_OF_ONE_REPLICA,
    "figures": overview.figures,
    "restart": tree.restart,
    "accept": tools.accept_change,
    "calls": history.calls,
    "callers": history.callers,
    "audit": history.audit_trail,
}

_REPLICA = "hermes-actors-replica"
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_ENTRY_BYTES = 16 * 1024
_QUERY_SECONDS = 30
_MEDIA_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    """Serves the console. Its logins, its calls and its own listener are children of `parent`."""

    def __init__(self, core: Core, guard: Guard, parent: Supervisor) -> None:
        # The gateway's listener, if that serves plain HTTP off loopback, as in a container.
        self.shared: trio.SocketListener | None = None
        self._own: OwnPort | None = None
        self._core, self._guard, self._parent = core, guard, parent
        self._passes = Passes(core.store)
        self._history = Database(core.home, core.store.lease.store, patience=_QUERY_SECONDS)
        self._logins, self._trials = logins.Logins(core, parent), trials.Trials(core, parent)

    def close(self) -> None:
        self._history.close()
        if self._own is not None:
            self._own.close()

    async def invite(self, *, opens_browser: bool) -> Json:
        """Return the owner's links.

        Every account can read the command line that starts a browser, so a link that is going
        there is bound to ours.
        """
        holder = Pass(OWNER.name, Proof(), time.time() + TAB_SECONDS)
        local = _url_of(self.shared) if self.shared and not opens_browser else self._own_port().url
        public = self._core.config.settings.public_url
        is_served = public and self._core.live.address
        return {
            "url": await self._link(local, holder, is_bound=opens_browser),
            "public_url": await self._link(str(public), holder) if is_served else None,
            "seconds": TICKET_SECONDS,
        }

    async def link_for(self, visitor: Principal) -> str:
        """Return the link of a person who has just signed in. Raises `HttpRefusal`."""
        return await self._link(str(self._core.live.public_url), _pass_of(visitor))

    async def _link(self, base: str, holder: Pass, *, is_bound: bool = False) -> str:
        """The ticket comes after the #, so it is in no request line and in no log."""
        is_public = base == self._core.config.settings.public_url
        ticket = await self._passes.issue_ticket(holder, is_public=is_public, is_bound=is_bound)
        return f"{base}/#enter={ticket}"

    def _own_port(self) -> OwnPort:
        """The port stays ours for as long as our passes are good, even if its actor crashes."""
        if self._own is None:
            self._own = OwnPort(self._core)
            self._parent.spawn_nowait(self._listen, self._own, name="console")
        return self._own

    async def _listen(self, ctx: Context[Never], port: OwnPort) -> None:
        async def app(exchange: Exchange) -> None:
            self._guard.check_host(exchange, "*.localhost")
            await self.serve(exchange)

        ctx.ready()
        await HttpServer(app, self._core.calls.shares.max_sockets).serve(port.listeners)

    async def serve(self, exchange: Exchange) -> None:
        exchange.response_headers |= _HEADERS | {_REPLICA: self._core.store.lease.id}
        name = exchange.path.removeprefix("/") or "index.html"
        if exchange.is_websocket or not (name.startswith("api/") or name in _page()):
            raise not_found()
        # A proxy may change Host, and then only the browser knows that the page is ours.
        is_own_page = exchange.headers.get("sec-fetch-site") == "same-origin"
        if self._guard.is_from_elsewhere(exchange) and not is_own_page:
            raise HttpRefusal(
                403, "The console answers only its own page. Behind a proxy, set gateway.public_url"
            )
        if exchange.method not in (methods := ("GET", "HEAD") if name in _page() else ("POST",)):
            method = ", ".join(methods)
            raise HttpRefusal(405, f"This takes {method}. MCP is at /mcp", {"allow": method})
        if name in _page():
            await exchange.respond(200, _page()[name], _MEDIA_TYPES[name.rpartition(".")[2]])
        else:
            await exchange.respond_json(200, await self._answer(exchange, name[len("api/") :]))

    async def _answer(self, exchange: Exchange, name: str) -> Json:
        config = self._core.config
        if name == "hello":
            return {
                "has_sign_in": config.auth is not None,
                "has_agents": bool(config.agents or config.roles),
            }
        if name == "enter":
            return await self._enter(exchange, await _read_object(exchange, _ENTRY_BYTES))
        if name == "leave":
            await self._passes.end(bearer_in(exchange))
            return {}
        visitor = await self._identify(exchange)
        routes = _FOR_THE_OWNER if visitor is OWNER else _FOR_APPROVERS
        if name not in routes:
            status = 403 if name in _FOR_THE_OWNER else 404
            raise HttpRefusal(status, f"You have only these routes: {', '.join(routes)}")
        # A balancer may take the page's next try to the replica that it asks for.
        wanted = exchange.headers.get(_REPLICA, own := self._core.store.lease.id)
        if name in _OF_ONE_REPLICA and self._core.presence and wanted != own:
            raise HttpRefusal(421, f"This is the replica {own}")
        params = await _read_object(exchange, config.settings.max_message_bytes)
        visit = Visit(self._core, visitor, self._history, self._logins, self._trials)
        try:
            return await follow(routes[name], visit, params)
        except GatewayError as error:
            raise HttpRefusal(400, str(error)) from None

    async def _enter(self, exchange: Exchange, params: Json) -> Json:
        """Give a tab its token, for a link's ticket or for an approver's own token."""
        ticket = str(params.get("ticket"))
        if is_bound(ticket) and not _is_from_our_account(exchange):
            self._guard.note_refusal(exchange, "It is a link for the owner's account alone")
            raise HttpRefusal(
                401,
                "This link works only for the account that asked for it, on the same machine. "
                "`hermes-actors console --json` prints one for any browser",
            )
        if "token" in params:
            holder = _pass_of(await self._guard.identify(exchange, str(params["token"]).strip()))
        elif found := await self._passes.redeem(ticket):
            holder = found
        else:
            raise HttpRefusal(401, "This link has been used, or is too old")
        who = "The owner" if holder.agent == OWNER.name else holder.agent
        self._core.calls.journal.audit("login", f"{who} entered the console.", holder.agent)
        is_public = self._guard.is_from_public_url(exchange)
        return {"token": await self._passes.issue_token(holder, is_public=is_public)}

    async def _identify(self, exchange: Exchange) -> Agent:
        """An approver's rights are those of the moment, and end with what they signed in with."""
        try:
            live, found = self._core.live, await self._passes.find(bearer_in(exchange))
        except StoreError:
            raise HttpRefusal(
                503,
                "The store does not answer, so this tab cannot be recognized. Wait, or run "
                "`hermes-actors console` for a new link",
            ) from None
        if found and found.proof.groups is not None and found.agent not in live.roster.members:
            await self._core.roster.look()  # The person may have just come, at another replica.
        agent = found and live.admit(found.agent, found.proof)
        if not (found and agent and Principal(live, agent, found.proof).seconds_left):
            self._guard.note_refusal(exchange, "")
            raise HttpRefusal(401, "This tab is not signed in", {"www-authenticate": "Bearer"})
        if not (agent is OWNER or agent.can_approve):
            raise HttpRefusal(401, _cannot_approve(agent), {"www-authenticate": "Bearer"})
        exchange.claim(self._core.calls.shares.connections, agent.name)
        return agent


def _url_of(listener: trio.SocketListener) -> str:
    host, port = listener.socket.getsockname()[:2]
    host = _LOOPBACK.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _is_from_our_account(exchange: Exchange) -> bool:
    """Root can read the home anyway. A proxy would pass on anyone's request under its own uid."""
    is_direct = is_loopback(exchange.peer_address()) and exchange.forwarding_header is None
    return is_direct and exchange.peer_account() in (os.getuid(), 0, None)


def _pass_of(visitor: Principal) -> Pass:
    if (agent := visitor.agent) is OWNER:
        raise HttpRefusal(
            403, "The owner's token stays out of browsers. Run `hermes-actors console`"
        )
    if not agent.can_approve or visitor.proof is None:
        raise HttpRefusal(403, _cannot_approve(agent))
    return Pass(agent.name, visitor.proof, time.time() + min(TAB_SECONDS, visitor.seconds_left))


def _cannot_approve(agent: Agent) -> str:
    return f"{agent.name} has no `can_approve`, and so nothing to do in the console"


async def _read_object(exchange: Exchange, limit: int) -> Json:
    try:
        params = decode(await exchange.read(limit) or b"{}")
    except ValueError as error:
        raise HttpRefusal(400, f"The body is not valid JSON: {error}") from None
    if not isinstance(params, dict):
        raise HttpRefusal(400, "The body must be a JSON object")
    return params


@cache
def _page() -> dict[str, bytes]:
    folder = files("hermes_actors._admin.console") / "page"
    return {file.name: file.read_bytes() for file in folder.iterdir()}
