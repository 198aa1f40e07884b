"""One server's entry, as a model."""

import re

from attrs import evolve

from ..hosts.dialects import Entry
from ..models import Policy, Root, Server
from ..reader import Reader, check_name, missing
from ..syntax.document import Node
from ..variables import literal
from .overrides import split_off_overrides
from .remote import read_oauth, with_address
from .stdio import read_isolation, with_program

_STDIO_KEYS = ("command", "args", "env", "inherit_env", "found_in", "cwd", "max_memory_mb")
_REMOTE_KEYS = (
    *("url", "headers", "ssl_verify", "client_cert", "client_key", "identity_header"),
    *("auth", "oauth"),
)
# These keys have more forms in a file than their fields' types describe.
_READ_BY_HAND = ("command", "args", "env", "inherit_env", "roots", "isolation", *_REMOTE_KEYS)

_LIKELY_MILLISECONDS = 10_000


def read_server(name: str, table: Node, entry: Entry, reader: Reader) -> Server:
    """Structure a normalised entry. The keys of the transport not chosen are removed from it."""
    check_name(name, table)
    is_stdio = _is_stdio(table, entry, reader)
    for key in _REMOTE_KEYS if is_stdio else _STDIO_KEYS:
        if (unused := entry.pop(key, None)) and not unused.is_empty:
            reader.warn(
                unused, f"ignored, since this server has a {'command' if is_stdio else 'URL'}"
            )
    plain, overrides = split_off_overrides(
        {key: node for key, node in entry.items() if key not in _READ_BY_HAND}, reader
    )
    server = evolve(
        reader.build(Server, plain | {"name": table.holding(literal(name))}),
        policy=reader.build(Policy, entry),
        overrides=overrides,
        roots=tuple(_root(item, reader) for item in entry["roots"].items())
        if "roots" in entry
        else (),
    )
    if (server.policy.timeout or 0) >= _LIKELY_MILLISECONDS:
        reader.warn(entry["timeout"], "is read as seconds; for milliseconds use `timeout_ms`")
    isolation = read_isolation(entry, reader, "process")
    if isolation.type == "inline" or (isolation.confines and not is_stdio):
        wanted = "a plugin" if isolation.type == "inline" else "a program that we start"
        raise (entry.get("isolation") or entry["image"]).error(
            f"`{isolation.type}` is for {wanted}"
        )
    if is_stdio:
        server = with_program(evolve(server, transport="stdio", isolation=isolation), entry, reader)
    else:
        server = with_address(server, entry, reader)
        server = evolve(server, oauth=read_oauth(entry, server, reader))
    if server.is_personal and server.connection in ("shared", "per_project"):
        raise entry["connection"].error(
            "would let agents use each other's credentials; use per_client or per_agent"
        )
    return server


def _is_stdio(table: Node, entry: Entry, reader: Reader) -> bool:
    if "transport" in entry:
        choices = ("stdio", "http", "sse", "websocket")
        is_stdio = reader.choice(entry["transport"], choices) == "stdio"
        if (needed := "command" if is_stdio else "url") not in entry:
            raise entry["transport"].error(f"this transport needs a `{needed}`; add one")
        return is_stdio
    if entry.keys().isdisjoint({"command", "url"}):
        raise table.error("needs a `command` to start or a `url` to reach, indented beneath it")
    return "url" not in entry


def _root(node: Node, reader: Reader) -> Root:
    keys = reader.known_keys(node, ("uri", "path", "name")) if node.is_table else {"uri": node}
    place = keys.get("uri") or keys.get("path")
    if place is None:
        raise missing(node, "uri")
    uri = reader.word(place)
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", uri):
        uri = reader.path(place).as_uri()
    name = keys.get("name")
    return Root(uri=uri, name=reader.word(name) if name and not name.is_null else None)
