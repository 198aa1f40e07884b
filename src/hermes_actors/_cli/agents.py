"""`agents`: tokens and suspensions. They act on the store, which every gateway watches."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from .._config.live import LiveConfig
from .._config.models import OWNER
from .._config.roster import MAX_NAME_CHARACTERS, digest_of
from .._errors import ConfigError, GatewayError
from .._protocol.codec import Json
from .._store.engines.connection import Row
from .._store.engines.database import Database
from .._store.tables import agents as table
from .control import ask_every_gateway
from .history import duration, local_time
from .lookup import load_live
from .options import ConfigOption, JsonOption, StoreOption
from .output import counted, print_json, print_table, say, warn

_ID_CHARACTERS = 8

NameArgument = Annotated[str, typer.Argument(metavar="NAME")]
ExpiresOption = Annotated[
    float | None,
    typer.Option(metavar="TIME", parser=duration, help="Such as 12h or 90d. By default, never."),
]


def list_agents(
    config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    _tell_gateways()  # They store their tokens' last uses.
    with load_live(config) as (live, database):
        came_at, tokens = database.run_blocking(table.details)
    records = [_describe(name, live, came_at.get(name), tokens) for name in _names(live)]
    if as_json:
        print_json(records)
        return
    rows = [
        [
            *(it["name"], it["kind"], it["state"], ", ".join(it["roles"])),
            "\n".join(map(_token_line, it["tokens"])),
            _shown(it["last_used_at"]),
        ]
        for it in records
    ]
    headings = ["name", "kind", "state", "roles", "tokens", "last used"]
    print_table(headings, rows, if_empty="There are no agents.")


def add(
    name: NameArgument,
    roles: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="Its rights, if the configuration lacks it."),
    ] = None,
    expires: ExpiresOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    with _changing(config) as (live, database):
        if roles:
            _check_addition(name, roles, live)
        elif name not in _names(live):
            raise ConfigError(
                f"{live.why_not(name)} Add it under `gateway.agents`, or give it a --role."
            )
        _check_takes_tokens(name, live, is_new=bool(roles))
        token = database.run_blocking(table.issue, name, roles=roles or (), lifetime=expires)
    _hand_over(name, token, expires, as_json=as_json)


def rotate(
    name: NameArgument,
    overlap: Annotated[
        float,
        typer.Option(
            metavar="TIME", parser=duration, help="How long its old tokens go on working."
        ),
    ] = "1h",  # type: ignore[assignment]
    expires: ExpiresOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    with _changing(config, name) as (live, database):
        _check_takes_tokens(name, live, is_new=False)
        token = database.run_blocking(
            table.issue, name, lifetime=expires, overlap=overlap, configured=_configured(name, live)
        )
    _hand_over(name, token, expires, as_json=as_json)


def revoke(
    name: NameArgument,
    token: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this one, as `agents list` shows it.")
    ] = None,
    logins: Annotated[
        bool, typer.Option("--logins", help="Also end its own logins at every server.")
    ] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    if token is not None and len(token) < _ID_CHARACTERS:
        raise typer.BadParameter(f"a token's id has {_ID_CHARACTERS} characters")
    with _changing(config, name, is_urgent=not logins) as (live, database):
        count = database.run_blocking(table.revoke, name, _configured(name, live), token or "")
    if token is not None and not count:
        raise GatewayError(f"{name} has no such token that works; `agents list` shows its tokens")
    outcomes = []
    if logins:
        from .logins import log_out_everywhere  # It is slow to import.

        outcomes = log_out_everywhere(live, name, config)
    member = live.roster.members.get(name)
    if as_json:
        print_json({"agent": name, "revoked": count, "logins": len(outcomes)})
    elif member and member.person:
        still = "" if member.is_suspended else " They can sign in again, unless they are suspended."
        say(f"Revoked the tokens that {name} has been given so far.{still}", *outcomes)
    else:
        say(f"Revoked {counted(count, 'token')} of {name}.", *outcomes)


def suspend(
    name: NameArgument,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    _set_suspended(name, True, config, as_json=as_json)


def resume(
    name: NameArgument,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    _set_suspended(name, False, config, as_json=as_json)


def _set_suspended(name: str, is_suspended: bool, config: Path | None, *, as_json: bool) -> None:
    with _changing(config, name, is_urgent=True) as (_, database):
        database.run_blocking(table.suspend, name, is_suspended)
    if as_json:
        print_json({"agent": name, "suspended": is_suspended})
    else:
        say(f"{'Suspended' if is_suspended else 'Resumed'} {name}.")


@contextmanager
def _changing(
    config: Path | None, name: str | None = None, *, is_urgent: bool = False
) -> Iterator[tuple[LiveConfig, Database]]:
    with load_live(config, is_urgent=is_urgent) as (live, database):
        if name == OWNER.name:
            raise ConfigError(
                "the owner is no agent. Its token is the file owner-token in the home"
            )
        if name is not None and name not in (*_names(live), *database.run_blocking(table.names)):
            raise ConfigError(f"no agent or person is named {name!r}; `agents list` shows them")
        yield live, database
    _tell_gateways()


def _tell_gateways() -> None:
    """Gateways notice a change within a second, but the next command may come sooner."""
    ask_every_gateway("agents", {}, timeout=3)


def _names(live: LiveConfig) -> list[str]:
    config, members = live.config, live.roster.members.values()
    stored = sorted(it.name for it in members if it.person or it.groups or it.is_suspended)
    return list(dict.fromkeys([*config.agent_names, *stored]))


def _configured(name: str, live: LiveConfig) -> str | None:
    return live.config.agents[name].token if name in live.config.agents else None


def _check_addition(name: str, roles: list[str], live: LiveConfig) -> None:
    config = live.config
    if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable() and name == name.strip()):
        raise typer.BadParameter(f"a name has 1 to {MAX_NAME_CHARACTERS} printable characters")
    if name.casefold() == OWNER.name or name in (*config.agent_names, *config.roles):
        raise ConfigError(
            f"the configuration has {name!r}, with rights of its own; leave --role out"
        )
    for role in roles:
        if role not in config.roles:
            raise ConfigError(
                f"no role is named {role!r}. The roles: {', '.join(config.roles) or 'none'}"
            )


def _check_takes_tokens(name: str, live: LiveConfig, *, is_new: bool) -> None:
    member = live.roster.members.get(name)
    if name in live.config.agent_names:  # It may be locked out only in this shell.
        return
    if member and member.person:
        raise ConfigError(f"{name} is a person, whose tokens come from signing in")
    if not (is_new or (member and member.groups)):
        raise ConfigError(live.why_not(name))


def _hand_over(name: str, token: str, lifetime: float | None, *, as_json: bool) -> None:
    if as_json:
        record = {"agent": name, "token": token, "id": digest_of(token)[:_ID_CHARACTERS]}
        print_json(record | {"expires_at": _moment(lifetime and time.time() + lifetime)})
    else:
        print(token)
        warn(f"This is the token of {name}. Only its hash is kept, so it cannot be shown again.")


def _describe(name: str, live: LiveConfig, came_at: float | None, tokens: list[Row]) -> Json:
    config, member = live.config, live.roster.members.get(name)
    person = member.person if member and name not in config.agents else None
    is_configured = name in config.agent_names
    roles = () if is_configured or member is None else member.groups
    configured = digest_of(_configured(name, live) or "")
    own = [it for it in tokens if it["agent"] == name]
    shown = [it for it in own if it["is_issued"] or it["digest"] == configured]
    state = "active" if live.find(name) else "locked out" if is_configured else "no role"
    return {
        "name": name,
        "kind": "configured" if is_configured else "person" if person else "added",
        "state": "suspended" if member and member.is_suspended else state,
        "roles": live.roles_for(roles) if person else roles,
        "issuer": person and person[0],
        "subject": person and person[1],
        "last_used_at": _moment(max([came_at or 0, *(it["used_at"] or 0 for it in own)])),
        "tokens": list(map(_token, shown)),
    }


def _token(row: Row) -> Json:
    has_expired = (row["expires_at"] or math.inf) <= time.time()
    return {
        "id": row["digest"][:_ID_CHARACTERS],
        "state": "revoked" if row["revoked_at"] else "expired" if has_expired else "active",
        "is_configured": not row["is_issued"],
        "created_at": _moment(row["created_at"]),
        "expires_at": _moment(row["expires_at"]),
        "last_used_at": _moment(row["used_at"]),
    }


def _token_line(token: Json) -> str:
    is_ending = token["state"] == "active" and token["expires_at"]
    fate = f"until {_shown(token['expires_at'])}" if is_ending else token["state"]
    return f"{token['id']} {fate}{' (configured)' * token['is_configured']}"


def _moment(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None


def _shown(moment: str | None) -> str:
    return local_time(datetime.fromisoformat(moment)) if moment else "never"
