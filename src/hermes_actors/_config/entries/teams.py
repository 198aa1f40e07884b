"""`public_url`, `auth` and `notify`."""

import binascii
import re
from base64 import b64decode
from typing import get_args
from urllib.parse import urlsplit

from attrs import evolve

from ..models import AlertKind, Auth, Notify
from ..reader import Reader, keys_of, missing
from ..shell import words_of
from ..syntax.document import Node
from .access import why_gone
from .remote import names_this_machine, read_network, read_url

# The Standard Webhooks specification writes a key in base64 after this.
SECRET_PREFIX = "whsec_"


def read_sign_in(gateway: dict[str, Node], reader: Reader) -> tuple[str | None, Auth | None]:
    """Return the public URL too, since it and the audience each follow from the other."""
    given = gateway.get("public_url")
    public_url = None if given is None or given.is_empty else _public_url(given, reader)
    if (table := gateway.get("auth")) is None or table.is_null:
        return public_url, None
    keys = reader.known_keys(table, keys_of(Auth))
    scopes = keys.pop("scopes", None)
    keys = {key: node for key, node in keys.items() if not node.is_empty}
    if "issuer" not in keys:
        raise missing(table, "issuer")
    issuer = urlsplit(read_url(keys["issuer"], reader))
    if issuer.scheme == "http" and not names_this_machine(issuer.hostname):
        raise keys["issuer"].error("needs https://, or anyone on the way could replace its keys")
    auth = reader.build(Auth, keys)
    if scopes is not None:
        auth = evolve(auth, scopes=tuple(" ".join(map(reader.word, scopes.items())).split()))
        if not all(re.fullmatch(r"[!#-\[\]-~]+", scope) for scope in auth.scopes):
            raise scopes.error("holds a quote, a backslash or a character that is not ASCII")
    reader.secrets.add(auth.client_secret)
    if auth.client_secret and not auth.client_id:
        raise keys["client_secret"].error("needs a `client_id` beside it")
    if public_url is None:
        if not (auth.audience.startswith(("http://", "https://")) or reader.origin.is_draft):
            raise table.error("needs `gateway.public_url`: the address at which people reach us")
        public_url = auth.audience.rstrip("/").removesuffix("/mcp")
    return public_url, evolve(
        auth,
        audience=auth.audience or f"{public_url}/mcp",
        network=read_network(reader),
    )


def read_notify(section: Node, reader: Reader) -> tuple[Notify, ...]:
    return tuple(filter(None, (_target(it, reader) for it in section.items())))


def _public_url(node: Node, reader: Reader) -> str:
    url = read_url(node, reader)
    if not url.isascii() or set('?#@"\\;') & set(url):
        raise node.error("expected a plain address in ASCII, such as https://mcp.example.com")
    return url.rstrip("/").removesuffix("/mcp")


def _target(table: Node, reader: Reader) -> Notify | None:
    """A target whose variable is not set is skipped with a warning, so the gateway still starts."""
    given = reader.known_keys(table, keys_of(Notify)) if table.is_table else {"url": table}
    keys = {key: it for key, it in given.items() if not it.is_null}
    if len(keys.keys() & {"url", "command"}) != 1:
        raise table.error("needs either a `url` to post to or a `command` to run")
    for key in keys.keys() & {"url", "secret"}:
        if why := why_gone(keys[key], reader):
            reader.warnings.append(f"{why}. Until then, no alert goes there")
            return None
    command, events = keys.pop("command", None), keys.pop("events", None)
    target = evolve(reader.build(Notify, keys), network=read_network(reader))
    if events is not None:
        kinds = [events.holding(it) for it in reader.words(events)]
        target = evolve(
            target, events=tuple(reader.choice(it, get_args(AlertKind)) for it in kinds)
        )
    if command is not None:
        if not (words := words_of(command)):
            raise command.error("names no program")
        program, *rest = map(reader.text, words)
        program = str(reader.origin.resolve(program)) if "/" in program else program
        return evolve(target, command=(program, *rest))
    # A webhook's address is its credential.
    reader.secrets.add(read_url(keys["url"], reader))
    reader.secrets.add(target.secret)
    if target.secret and target.secret.startswith(SECRET_PREFIX) and not reader.origin.is_draft:
        try:
            b64decode(target.secret.removeprefix(SECRET_PREFIX) + "==")
        except (binascii.Error, ValueError):
            raise keys["secret"].error(f"is not base64 after its {SECRET_PREFIX}") from None
    return target
