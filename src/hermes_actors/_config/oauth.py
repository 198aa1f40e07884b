"""A server's `auth: oauth`, and the keys of its `oauth` table."""

import ipaddress
import re
from urllib.parse import urlsplit

from attrs import evolve

from .dialects import Entry
from .document import Node
from .models import OAuth
from .remote import read_url
from .spelling import FALSE, TRUE, fold
from .structuring import Reader, keys_of

_ALIASES = {
    "callback_port": "redirect_port",
    "scopes": "scope",
    "grant": "flow",
    "grant_type": "flow",
}
_FLOWS = {"authorizationcode": "browser", "code": "browser", "device": "browser"}
_HOST = re.compile(r"[A-Za-z0-9.-]+|\[?::1\]?")


def read_oauth(entry: Entry, url: str, reader: Reader) -> OAuth | None:
    cursors = entry["auth"] if "auth" in entry and entry["auth"].is_table else None
    keys = _keys(cursors, reader) | _keys(entry.get("oauth"), reader)
    switch = cursors or _switch(entry, reader)
    if switch is None:
        return None
    # Codex has these two beside the URL.
    for theirs, ours in [("scopes", "scope"), ("oauth_resource", "resource")]:
        if theirs in entry:
            keys.setdefault(ours, entry[theirs])
    keys = {key: node for key, node in keys.items() if not node.is_empty}
    if "cimd" in keys and not reader.boolean(keys["cimd"]):
        keys.pop("client_metadata_url", None)
    if flow := keys.get("flow"):
        word = fold(reader.word(flow))
        if word == "device":
            reader.warn(flow, "there is no device login; over SSH, paste the redirected address")
        keys["flow"] = flow.holding(_FLOWS.get(word, word))
    for key in keys.keys() & {"redirect_uri", "issuer", "client_metadata_url"}:
        read_url(
            keys[key], reader, ("https",) if key == "client_metadata_url" else ("http", "https")
        )

    scope = keys.pop("scope", None)
    scopes = scope and " ".join(reader.word(item) for item in scope.items()).split()
    oauth = evolve(reader.build(OAuth, keys), scope=tuple(scopes) if scopes else None)
    _check(oauth, keys, switch, url)
    return oauth


def names_this_machine(host: str | None) -> bool:
    """As a browser sees it, which is wider than what counts as loopback for a listener."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def _keys(table: Node | None, reader: Reader) -> Entry:
    if table is None or not table.is_table:
        return {}
    keys = reader.forgiving_keys(table, (*keys_of(OAuth), "cimd"), _ALIASES)
    if "client_secret" in keys and not keys["client_secret"].is_empty:
        reader.secrets.add(reader.text(keys["client_secret"]))
    return keys


def _switch(entry: Entry, reader: Reader) -> Node | None:
    """Return the key that turns OAuth on, if one does."""
    auth, table = entry.get("auth"), entry.get("oauth")
    if auth is not None:
        word = fold(reader.word(auth))
        if word not in ("oauth", "", "none", "header", *FALSE):
            reader.warn(auth, "ignored: the one value is `oauth`; put a token in `headers`")
        return auth if word == "oauth" else None
    if table is None or not (table.is_table or table.text().lower() in TRUE):
        return None
    if reader.origin.is_hermes:
        reader.warn(table, "has no effect without `auth: oauth`")
        return None
    return table  # Other hosts have no `auth` key.


def _check(oauth: OAuth, keys: Entry, switch: Node, url: str) -> None:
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
