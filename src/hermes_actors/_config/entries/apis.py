"""`type: remote` and `type: openapi`."""

import base64
import re
from pathlib import Path
from urllib.parse import urlsplit

from attrs import evolve

from ..hosts.dialects import Entry
from ..models import Api, Credential, HttpTool, OpenApi
from ..reader import Reader, missing, read_schema
from ..syntax.document import Node, Table
from ..syntax.spelling import put
from .remote import (
    HEADER_NAME,
    read_client_certificate,
    read_headers,
    read_network,
    read_ssl_verify,
    read_url,
)

_SHARED_KEYS = (
    *("auth", "headers", "ssl_verify", "client_cert", "client_key"),
    *("max_response_bytes", "idempotency_header"),
)
REMOTE_KEYS = (
    *_SHARED_KEYS,
    *("endpoint", "method", "query", "description", "params_schema", "output_schema"),
)
API_KEYS = (*_SHARED_KEYS, "spec", "base_url", "include", "exclude", "tools", "description")

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_SECRET_KEYS = ("value", "token", "key", "password")
AUTH_KEYS = (
    *("type", "header", "query", "prefix", "username", "username_env"),
    *("env", "password_env", *_SECRET_KEYS),
)


def read_http_tool(entry: Entry, table: Node, reader: Reader) -> HttpTool:
    if "endpoint" not in entry:
        raise missing(table, "endpoint")
    url = read_url(entry["endpoint"], reader)
    if "{" in urlsplit(url).netloc:
        raise entry["endpoint"].error("has a placeholder in its host, which no argument may choose")
    method = reader.word(entry["method"]).upper() if "method" in entry else "GET"
    if not re.fullmatch("[A-Z-]+", method) or method == "CONNECT":
        raise entry["method"].error("is not an HTTP method; use one such as GET or POST")
    tool = reader.build_from(HttpTool, entry, ("max_response_bytes", "query", "description"))
    api = _read_api(entry, reader)
    for name, credential in api.auth.items():
        if name or credential.lacks_a_place:
            raise entry["auth"].error("needs a `type`, and for `api-key` a `header` or a `query`")
    given = entry.get("params_schema") or table.holding(Table())
    placeholders = PLACEHOLDER.findall(url.partition("#")[0])
    return evolve(
        tool,
        api=api,
        idempotency_header=_read_idempotency_header(entry, api, reader),
        endpoint=url,
        method=method,
        params_schema=read_schema(given, placeholders, is_open=given.is_empty),
        output_schema=read_schema(entry["output_schema"], is_open=True)
        if "output_schema" in entry
        else None,
    )


def read_open_api(entry: Entry, table: Node, reader: Reader) -> OpenApi:
    if "spec" not in entry:
        raise missing(table, "spec")
    spec: str | Path
    if re.match(r"\w+://", reader.word(entry["spec"])):
        spec = read_url(entry["spec"], reader)
    else:
        spec = reader.file(entry["spec"], reader.path(entry["spec"]))
    if "tools" in entry:
        for key, node in reader.known_keys(entry["tools"], ("include", "exclude")).items():
            put(entry, key, node)
    return evolve(
        reader.build_from(OpenApi, entry, ("max_response_bytes", "include", "exclude")),
        api=(api := _read_api(entry, reader)),
        idempotency_header=_read_idempotency_header(entry, api, reader),
        spec=spec,
        base_url=read_url(entry["base_url"], reader) if "base_url" in entry else None,
    )


def _read_api(entry: Entry, reader: Reader) -> Api:
    with reader.variables.leaving_agents_own() as names:
        headers = read_headers(entry, reader)
    for name, value in headers.items():
        reader.secrets.add_named(name, value)
        reader.secrets.suspect(value)
    given = entry["auth"].entries() if "auth" in entry else {}
    is_by_scheme = all(node.is_table for node in given.values())
    tables = given if is_by_scheme else {"": entry["auth"]}
    return Api(
        auth={name: _credential(node, reader) for name, node in tables.items()},
        headers=headers,
        agent_variables=tuple(names),
        ssl_verify=read_ssl_verify(entry, reader),
        client_cert=read_client_certificate(entry, reader),
        network=read_network(reader),
    )


def _read_idempotency_header(entry: Entry, api: Api, reader: Reader) -> str | None:
    if (node := entry.get("idempotency_header")) is None:
        return None
    if not HEADER_NAME.fullmatch(name := reader.word(node)):
        raise node.error("is not a header's name; write one such as Idempotency-Key")
    if name.lower() in map(str.lower, api.headers):
        raise node.error("is in `headers` too, which would give all calls one key; keep it here")
    return name


def _credential(table: Node, reader: Reader) -> Credential:
    keys = {k: v for k, v in reader.known_keys(table, AUTH_KEYS).items() if not v.is_null}
    for key, ours in [("env", "secret"), ("password_env", "secret"), ("username_env", "username")]:
        if key in keys:
            if not re.fullmatch(r"[A-Za-z_]\w*", name := keys[key].text().strip()):
                raise keys[key].error("takes the name of a variable, such as API_KEY")
            put(keys, ours, keys[key].holding(f"${{{name}}}"))
    for key in keys.keys() & _SECRET_KEYS:
        put(keys, "secret", keys[key])
    if "secret" not in keys:
        raise missing(table, "env")
    credential = reader.build(Credential, keys)
    secret = credential.secret
    reader.secrets.add(secret)
    if credential.type == "basic" or credential.username is not None:
        pair = secret if credential.username is None else f"{credential.username}:{secret}"
        if ":" not in pair:
            raise missing(table, "username")
        secret = base64.b64encode(pair.encode(errors="surrogateescape")).decode()
        reader.secrets.add(secret)
        return Credential(type="basic", secret=secret)
    if not re.fullmatch(r"[ -~]+", f"{credential.prefix or ''}{secret}") or not secret:
        raise keys["secret"].error("is empty, or holds a control or a non-ASCII character")
    if credential.header and credential.query:
        raise table.error("has both a `header` and a `query`; keep one of the two")
    if credential.header and not HEADER_NAME.fullmatch(credential.header):
        raise keys["header"].error("is not a header's name")
    if credential.type is None and (credential.header or credential.query):
        return evolve(credential, type="api-key")
    return credential
