"""How a remote server is reached: its `url`, `headers`, TLS and OAuth."""

import ipaddress
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve

from ..hosts.dialects import Entry
from ..models import ClientCertificate, Network, OAuth, Server
from ..reader import Reader, keys_of
from ..syntax.document import Node
from ..syntax.spelling import FALSE, TRUE, closest, fold, sort_keys
from ..variables import STAND_IN
from .stdio import warn_of_bare_variables

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")

_OAUTH_ALIASES = {
    "callback_port": "redirect_port",
    "scopes": "scope",
    "grant": "flow",
    "grant_type": "flow",
}
_FLOWS = {"authorizationcode": "browser", "code": "browser", "devicecode": "device"}
# The login itself sets these. Each is given with the key that changes it, if one does.
_OWN_PARAMETERS = {
    **dict.fromkeys(["response_type", "state", "code_challenge", "code_challenge_method"]),
    **{key: key for key in ("client_id", "client_secret", "redirect_uri", "scope", "resource")},
}
_HOST = re.compile(r"[A-Za-z0-9.-]+|\[?::1\]?")


def with_address(server: Server, entry: Entry, reader: Reader) -> Server:
    with reader.variables.leaving_agents_own() as names:
        url = read_url(entry["url"], reader, ("http", "https", "ws", "wss"))
        headers = read_headers(entry, reader)
    is_websocket = url.startswith("ws")
    if server.transport and is_websocket != (server.transport == "websocket"):
        raise entry["transport"].error(
            "does not fit the URL: `websocket` goes with ws:// and wss://, "
            "`http` and `sse` with http:// and https://"
        )
    return evolve(
        server,
        url=url,
        transport="websocket" if is_websocket else server.transport,
        headers=headers,
        agent_variables=tuple(names),
        ssl_verify=read_ssl_verify(entry, reader),
        client_cert=read_client_certificate(entry, reader),
        network=read_network(reader),
    )


def read_network(reader: Reader) -> Network:
    """A program's own proxy still applies if it gives `load_config` an `environ` without one."""
    network = Network.of(lambda name: reader.variables.peek(name) or os.environ.get(name))
    for _, value in network.proxies:
        reader.secrets.search(value)
    return network


def read_url(node: Node, reader: Reader, schemes: tuple[str, ...] = ("http", "https")) -> str:
    url = reader.word(node)
    if STAND_IN in url:
        return f"{'https' if 'https' in schemes else schemes[0]}://{STAND_IN}"
    reader.secrets.search(url)
    if " " in url or not url.isprintable():
        raise node.error("holds a space or a control character; write a space as %20")
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise node.error("is not a valid URL; check its host and port") from None
    if parts.scheme not in schemes or not has_host:
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise node.error(f"is not a valid URL; it must start with {starts} and a host")
    return parts.scheme + url[len(parts.scheme) :]


def read_headers(entry: Entry, reader: Reader) -> dict[str, str]:
    given = entry["headers"].entries() if "headers" in entry else {}
    if "identity_header" in entry:
        identity = _identity_header(entry["identity_header"], reader)
        taken = {name.lower() for name in given}
        given |= {name: node for name, node in identity.items() if name.lower() not in taken}
    headers: dict[str, str] = {}
    seen = set()
    for name, node in given.items():
        if not HEADER_NAME.fullmatch(name):
            raise node.error("is not a header's name; write `Name: value`")
        if name.lower() in seen:
            raise node.error("duplicate header; keep one of the two")
        seen.add(name.lower())
        if node.is_null:
            continue
        headers[name] = reader.word(node).replace("\xa0", " ")
        if not HEADER_VALUE.fullmatch(headers[name]):
            raise node.error("holds a line break, a control or a non-ASCII character; remove it")
    warn_of_bare_variables(list(given.values()), reader)
    return headers


def _identity_header(table: Node, reader: Reader) -> Entry:
    keys, _ = sort_keys(table, ("name", "value_from", "value")) if table.is_table else ({}, {})
    source = reader.word(keys["value_from"]).lower() if "value_from" in keys else "static"
    if "name" in keys and source == "profile":
        folder = reader.origin.folder
        in_profile = reader.origin.is_hermes and folder.parent.name == "profiles"
        return {reader.word(keys["name"]): table.holding(folder.name if in_profile else "default")}
    if "name" in keys and source == "static" and "value" in keys:
        return {reader.word(keys["name"]): keys["value"]}
    reader.warn(table, "ignored: it needs a `name`, and a `value` or `value_from: profile`")
    return {}


def read_ssl_verify(entry: Entry, reader: Reader) -> bool | Path:
    if (node := entry.get("ssl_verify")) is None:
        return True
    return (
        reader.boolean(node) if reader.word(node).lower() in TRUE | FALSE else _file(node, reader)
    )


def read_client_certificate(entry: Entry, reader: Reader) -> ClientCertificate | None:
    cert, key = entry.get("client_cert"), entry.get("client_key")
    if key and (cert is None or cert.is_list):
        raise key.error("goes with a `client_cert` that is a single path")
    if cert is None:
        return None
    parts = [cert, key] if key else cert.items()
    if not 1 <= len(parts) <= 3:
        raise cert.error("expected a path, [cert, key] or [cert, key, passphrase]")
    return ClientCertificate(
        cert=_file(parts[0], reader),
        key=_file(parts[1], reader) if len(parts) > 1 else None,
        passphrase=reader.text(parts[2]) if len(parts) > 2 else None,
    )


def _file(node: Node, reader: Reader) -> Path:
    return reader.file(node, reader.path(node), os.path.exists)


def read_oauth(entry: Entry, server: Server, reader: Reader) -> OAuth | None:
    """An entry that does not mention OAuth can still log in if its server asks, where safe."""
    # Cursor has the settings under `auth`.
    cursors = entry["auth"] if "auth" in entry and entry["auth"].is_table else None
    keys = _oauth_keys(cursors, reader) | _oauth_keys(entry.get("oauth"), reader)
    switch = cursors or _oauth_switch(entry, reader)
    if "enabled" in keys and not reader.boolean(keys.pop("enabled")):
        return None
    if switch is None:
        if _is_turned_off(entry, reader) or not _could_log_in(server):
            return None
        keys = {}
    # Codex has these two beside the URL.
    for theirs, ours in [("scopes", "scope"), ("oauth_resource", "resource")]:
        if theirs in entry:
            keys.setdefault(ours, entry[theirs])
    keys = {key: node for key, node in keys.items() if not node.is_empty}
    if "cimd" in keys and not reader.boolean(keys["cimd"]):
        keys.pop("client_metadata_url", None)
    if flow := keys.get("flow"):
        word = fold(reader.word(flow))
        keys["flow"] = flow.holding(_FLOWS.get(word, word))
    for key in keys.keys() & {"redirect_uri", "issuer"}:
        read_url(keys[key], reader)
    if "client_metadata_url" in keys:
        read_url(keys["client_metadata_url"], reader, ("https",))

    scope, resource, params = (
        keys.pop(key, None) for key in ("scope", "resource", "authorization_params")
    )
    scopes = scope and " ".join(reader.word(item) for item in scope.items()).split()
    oauth = evolve(
        reader.build(OAuth, keys),
        is_on_demand=switch is None,
        scope=tuple(scopes) if scopes else None,
        resource=_resource(resource, reader) if resource else None,
        authorization_params=_authorization_params(params, reader) if params else {},
    )
    if switch is None:  # Where an agent's own key is refused, nobody else's login may step in.
        return evolve(oauth, per_agent=bool(server.agent_variables))
    _check_oauth(oauth, keys, switch, server.url or "")
    return oauth


def names_this_machine(host: str | None) -> bool:
    """Whether a browser takes `host` for this machine. A listener's test is stricter."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def _oauth_keys(table: Node | None, reader: Reader) -> Entry:
    if table is None or not table.is_table:
        return {}
    known = (*keys_of(OAuth), "cimd", "enabled")
    for key, node in sort_keys(table, known, _OAUTH_ALIASES)[1].items():
        if closest(key, known) == "per_agent":  # To ignore it would give all agents one login.
            raise node.error("unknown key; did you mean `per_agent`?")
    keys = reader.forgiving_keys(table, known, _OAUTH_ALIASES)
    if "client_secret" in keys and not keys["client_secret"].is_empty:
        reader.secrets.add(reader.text(keys["client_secret"]))
    # This spelling is Claude Code's, whose clients are registered with `localhost`.
    if table.has("callbackPort") and keys.keys().isdisjoint({"redirect_host", "redirect_uri"}):
        keys["redirect_host"] = table.holding("localhost")
    return keys


def _resource(node: Node, reader: Reader) -> str | bool | None:
    word = reader.word(node)
    return False if word.lower() in FALSE else None if word.lower() in TRUE else word


def _authorization_params(table: Node, reader: Reader) -> dict[str, str | None]:
    """An empty value removes a parameter as null does, since TOML has no null."""
    params = {}
    for name, node in table.entries().items():
        if name in _OWN_PARAMETERS and not (name == "resource" and node.is_empty):
            remedy = f"use `oauth.{name}`" if _OWN_PARAMETERS[name] else "remove it"
            raise node.error(f"is set by the login itself; {remedy}")
        params[name] = None if node.is_null else reader.word(node) or None
        reader.secrets.add_named(name, params[name] or "")
    return params


def _is_turned_off(entry: Entry, reader: Reader) -> bool:
    switches = [entry[key] for key in ("auth", "oauth") if key in entry and not entry[key].is_table]
    return any(fold(reader.word(it)) in ("none", "header", *FALSE) for it in switches)


def _could_log_in(server: Server) -> bool:
    """Whether a token would displace no credential of the entry's, and could not be overheard."""
    parts = urlsplit(server.url or "")
    if "@" in parts.netloc or "authorization" in map(str.lower, server.headers):
        return False
    return parts.scheme == "https" or (
        parts.scheme == "http" and names_this_machine(parts.hostname)
    )


def _oauth_switch(entry: Entry, reader: Reader) -> Node | None:
    """Return the key that turns OAuth on, if one does."""
    auth, table = entry.get("auth"), entry.get("oauth")
    if auth is not None:
        word = fold(reader.word(auth))
        if word not in ("oauth", "", "none", "header", *FALSE):
            reader.warn(auth, "ignored: the one value is `oauth`; put a token in `headers`")
        return auth if word == "oauth" else None
    if table is None or not (table.is_table or table.text().lower() in TRUE):
        return None
    if reader.origin.is_hermes and not table.has("per_agent"):
        reader.warn(table, "has no effect without `auth: oauth`")
        return None
    return table  # Other hosts have no `auth` key.


def _check_oauth(oauth: OAuth, keys: Entry, switch: Node, url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme.startswith("ws"):
        raise switch.error("OAuth goes with HTTP and SSE; for a WebSocket put a token in `headers`")
    if parts.scheme == "http" and not (
        names_this_machine(parts.hostname) or oauth.allow_insecure_http
    ):
        raise switch.error(
            "the token would cross the network in the clear; use https://, or set "
            "`oauth: {allow_insecure_http: true}`"
        )
    if oauth.flow == "client_credentials" and not (oauth.client_id and oauth.client_secret):
        raise keys["flow"].error("needs a `client_id` and a `client_secret` beside it")
    if oauth.per_agent and oauth.flow != "browser":
        raise keys["per_agent"].error("goes with logins in a browser; remove `flow`")
    if oauth.client_secret and not oauth.client_id:
        raise keys["client_secret"].error("needs a `client_id` beside it")
    if oauth.redirect_host and not _HOST.fullmatch(oauth.redirect_host):
        raise keys["redirect_host"].error("expected a host alone, such as localhost")
    given = urlsplit(oauth.redirect_uri or f"http://{oauth.redirect_host or 'localhost'}")
    is_local = names_this_machine(given.hostname) or given.netloc == "::1"
    if given.scheme == "http" and not (is_local or oauth.allow_insecure_http):
        raise keys["redirect_uri" if oauth.redirect_uri else "redirect_host"].error(
            "is neither on this machine nor https; use localhost or 127.0.0.1"
        )
    if oauth.user_agent and not (oauth.user_agent.isascii() and oauth.user_agent.isprintable()):
        raise keys["user_agent"].error("holds a control or a non-ASCII character; remove it")
