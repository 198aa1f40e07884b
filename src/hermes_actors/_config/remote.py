"""How a remote server's entry reaches it: `url`, `headers` and TLS."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve

from .dialects import Entry
from .document import Node
from .models import ClientCertificate, Server
from .spelling import FALSE, TRUE, sort_keys
from .stdio import warn_of_bare_variables
from .structuring import Reader
from .variables import STAND_IN

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def with_address(server: Server, entry: Entry, reader: Reader) -> Server:
    url = read_url(entry["url"], reader, ("http", "https", "ws", "wss"))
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
        headers=read_headers(entry, reader),
        ssl_verify=read_ssl_verify(entry, reader),
        client_cert=read_client_certificate(entry, reader),
    )


def read_url(node: Node, reader: Reader, schemes: tuple[str, ...]) -> str:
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
        if not _HEADER_VALUE.fullmatch(headers[name]):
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
