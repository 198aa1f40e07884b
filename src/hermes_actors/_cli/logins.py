"""`login` and `logout`. They work on the store, so no gateway need be running."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import trio
import typer
from attrs import evolve

from .._addresses import source_name
from .._config.entries.remote import names_this_machine
from .._config.live import LiveConfig
from .._config.models import Agent, Config, OAuth, Server
from .._config.personal import for_agent
from .._errors import ConfigError, GatewayError, LoginFailed
from .._home import find_home
from .._observe.redaction import Redactor
from .._platform.process import cancel_at_signal
from .._platform.terminal import has_terminal
from .._sources.oauth.account import Account
from .._sources.oauth.adoption import ROTATION_WARNING, adopt
from .._sources.oauth.login import log_in
from .._sources.oauth.remedies import NO_REFRESH_TOKEN
from .._store.engines.connection import StoreError
from .._store.leases import Lease
from .._store.logins import Login, LoginFiles, Logins
from .._store.store import logins_in
from .._store.tables import agents, audit
from .control import ask_every_gateway
from .login_prompt import show_login
from .lookup import find_store, join_running_replica, load, load_live, open_database
from .options import ConfigOption, JsonOption, StoreOption
from .output import print_json, say, warn
from .servers.profiles import login_in_profile
from .stderr_log import logging_to_stderr

T = TypeVar("T")

_RECONNECT_SECONDS = 5

OwnLoginOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="This agent's own login.")
]


def login(
    name: str,
    adopting: Annotated[
        bool, typer.Option("--adopt", help="Take over Hermes's login. It may sign Hermes out.")
    ] = False,
    agent: OwnLoginOption = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    config, server = _own_server(path, name, agent) if agent else (_load(path), None)
    server = server or _find_server(config, name)
    assert server.oauth is not None
    if not (adopting or server.oauth.flow != "browser" or has_terminal()):
        raise LoginFailed(
            f"logging in to {name} takes a person at a terminal. Over SSH, use `ssh -t`, or "
            "set `oauth.flow: device`. To take over Hermes's login, use --adopt"
        )

    home, their_name = config.hermes_home, server.name
    if adopting and agent:
        home, their_name = login_in_profile(config, server, agent)

    async def work(account: Account) -> tuple[str, ...]:
        # Hermes keeps a login under its own name for the server. Ours is still saved in `stored`.
        account.server = evolve(server, name=their_name)
        await (adopt(account, home) if adopting else log_in(account, show_login))
        tokens = account.tokens
        if tokens and tokens.expires_at and not (tokens.refresh_token or account.is_machine):
            minutes = (tokens.expires_at - tokens.issued_at) / 60
            warning = f"warning: this login ends in {minutes:.0f} minutes. {NO_REFRESH_TOKEN}."
            print(warning, file=sys.stderr)
        return tokens.scopes if tokens else ()

    with _open_logins(config, path) as logins:
        stored = logins.of(server.name, server.url or "", server.login_holder)
        scopes = _on_account(config, server, stored, work, f"the login to {server.name} failed")
    told = f"Logged in to {server.name}{', with the login of Hermes' * adopting}."
    _audit(config, path, told, agent)
    if as_json:
        print_json({"server": server.name, "adopted": adopting, "scopes": scopes})
    elif adopting:
        say(f"Took over Hermes's login to {server.name}. {ROTATION_WARNING}")
    else:
        say(f"Logged in to {server.name}.")


def logout(
    name: str,
    agent: OwnLoginOption = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    config, server = _own_server(path, name, agent) if agent else (_load(path), None)
    with _open_logins(config, path) as logins:
        if server is None:
            server, outcomes, are_more = _log_out(config, logins, name)
        else:
            own, are_more = logins.of(server.name, server.url or "", server.login_holder), False
            outcomes = [_on_account(config, server, own, Account.log_out, "not logged out")]
    was_logged_in = any(had_login for had_login, _ in outcomes)
    failure = next((failure for _, failure in outcomes if failure), None)
    if was_logged_in:
        _audit(config, path, f"Logged out of {server.name}.", agent)
    if as_json:
        is_revoked = was_logged_in and failure is None
        print_json({"server": server.name, "forgotten": was_logged_in, "revoked": is_revoked})
        return
    if not was_logged_in:
        lines = [f"Nobody was logged in to {server.name}."]
    elif failure is None:
        lines = [f"Logged out of {server.name}. The login is revoked."]
    else:
        lines = [f"Logged out of {server.name}, but the login is not revoked. {failure}."]
    if are_more:
        lines.append("It has a login at another URL too. Run this again to end that one.")
    say("\n".join(lines))


def log_out_everywhere(live: LiveConfig, agent: str, path: Path | None) -> list[str]:
    """End an agent's own logins, also at servers that are gone. Return a line for each."""
    config, holder, lines = live.config, _holder(live, agent), []
    with _open_logins(config, path) as logins:
        servers = {}
        for server in config.servers:
            with suppress(ConfigError):
                own = for_agent(server, holder)
                servers[logins.of(own.name, own.url or "", holder.holder).key] = own
        for stored in trio.run(logins.all_held_by, holder.holder):
            name = stored.key.partition("-")[0]
            server = servers.get(stored.key) or Server(
                name=name, url="http://127.0.0.1", oauth=OAuth()
            )
            had_login, failure = _on_account(
                config, server, stored, Account.log_out, "not logged out"
            )
            if had_login:
                _audit(config, path, told := f"Logged out of {server.name}.", agent)
                lines.append(f"{told} The login is not revoked: {failure}." if failure else told)
    return lines


def _load(path: Path | None) -> Config:
    join_running_replica(path)
    return load(path, sources_alone=True).here()


def _own_server(path: Path | None, name: str, agent: str) -> tuple[Config, Server]:
    with load_live(path) as (live, _):
        config = live.config.here()
    server = for_agent(_find_server(config, name), _holder(live, agent))
    if server.login_holder is None:
        raise ConfigError(f"{name} has one login for all agents. It needs `oauth.per_agent: true`")
    return config, server


def _holder(live: LiveConfig, name: str) -> Agent:
    """An agent that is suspended or locked out still holds its logins, so it is found too."""
    member = live.roster.members.get(name)
    if found := live.config.agents.get(name) or (member and live.find(name)):
        return found
    if member is None and name not in live.config.locked_out:
        raise ConfigError(live.why_not(name))
    return Agent(name=name, person=member.person if member else None)


def _audit(config: Config, path: Path | None, detail: str, agent: str | None) -> None:
    try:
        with open_database(config.store or find_store(path)) as database:
            database.run_blocking(audit.note, audit.Event("login", detail, agent or ""))
            if agent is not None:
                database.run_blocking(agents.note_login, agent)
    except StoreError as error:
        warn(f"warning: `audit` will not list this: {error}")


def _log_out(
    config: Config, logins: Logins, name: str
) -> tuple[Server, list[tuple[bool, str | None]], bool]:
    """With no login at the entry's URL, those that it had at other URLs are meant."""
    try:
        server = _find_server(config, name)
    except ConfigError:
        if not trio.run(logins.all_of, name):
            raise
        server = Server(name=name, url="http://127.0.0.1", oauth=OAuth())
    own, every = logins.of(server.name, server.url or ""), trio.run(logins.all_of, server.name)
    meant = [own] if own.key in [each.key for each in every] else every
    # A secret of the entry's is for the server that it names now, and for no earlier one.
    bare = evolve(server, oauth=OAuth(), headers={})
    outcomes = [
        _on_account(config, server if it is own else bare, it, Account.log_out, "not logged out")
        for it in meant
    ]
    return server, outcomes, len(every) > len(meant)


@contextmanager
def _open_logins(config: Config, path: Path | None) -> Iterator[Logins]:
    if (store := config.store or find_store(path)) is None:
        yield LoginFiles(find_home())
        return
    with open_database(store) as database:
        yield logins_in(database, Lease().id, store.keys)


def _find_server(config: Config, name: str) -> Server:
    if name in config.refused:
        raise ConfigError(Redactor(config.secrets).text(config.refused[name]))
    for server in config.servers:
        if source_name(server.name) == source_name(name):
            if server.oauth is None:
                raise ConfigError(f"{name} has no login. {_why_no_login(server)}")
            return server
    known = ", ".join(server.name for server in config.servers if server.oauth) or "none"
    raise ConfigError(f"no server is named {name!r}. Those that can have a login: {known}")


def _why_no_login(server: Server) -> str:
    url = urlsplit(server.url or "")
    if url.scheme not in ("http", "https"):
        return "Only a server with an http:// or https:// `url` can have one"
    if url.scheme == "http" and not names_this_machine(url.hostname):
        return (
            "Its token would cross the network in the clear. Use https://, or set `auth: oauth` "
            "and `oauth.allow_insecure_http: true`"
        )
    return "Its entry has credentials of its own, or turns OAuth off. Give it `auth: oauth`"


def _on_account(
    config: Config,
    server: Server,
    stored: Login,
    work: Callable[[Account], Awaitable[T]],
    failing: str,
) -> T:
    async def main() -> T | GatewayError:
        outcome: T | GatewayError = LoginFailed("It was interrupted")
        async with trio.open_nursery() as nursery:
            await nursery.start(cancel_at_signal, working := trio.CancelScope())
            with working:  # Cancelling it puts the terminal back.
                try:
                    outcome = await work(Account(server, stored, redactor))
                except GatewayError as error:
                    outcome = error
            nursery.cancel_scope.cancel()
        return outcome

    with logging_to_stderr(redactor := Redactor(config.secrets)):
        outcome = trio.run(main)
    if isinstance(outcome, GatewayError):
        raise LoginFailed(redactor.text(f"{failing}. {outcome}"))
    # Running gateways would notice within a second, but the next command may come sooner.
    news = {"source": source_name(server.name), "wait": _RECONNECT_SECONDS}
    ask_every_gateway("logins changed", news, timeout=_RECONNECT_SECONDS + 1)
    return outcome
