"""The top of a document: where its servers are, and what else is ours."""

from collections.abc import Iterator

from attrs import frozen

from ..models import Settings
from ..reader import Reader, keys_of
from ..syntax.document import Fault, Node, Table
from ..syntax.spelling import closest, fold, sort_keys

MAX_ENTRIES = 1000

_SERVER_SECTIONS = ("mcp_servers", "servers", "mcp.servers")
_TOP_KEYS = (*_SERVER_SECTIONS, "gateway", "mcp", "auxiliary", "projects")
_RULES = ("policies", "agents")
_GATEWAY_KEYS = (
    *keys_of(Settings),
    *_RULES,
    *("roles", "auth", "notify", "search", "middleware"),
    "mcp_servers",
    "projects",
    "tools",
    "resources",
    "store",
    "secrets",
)
_RESTRICTING = (*_RULES, "roles", "tls", "allowed_hosts", "allowed_origins", "limits", "journal")
_NOT_GATEWAY_WIDE = ("allow", "deny", "approval", "trust", "token")
_RULE_KEYS = frozenset({"match", "token", "allow", "deny", "anonymous", "approval"})


@frozen
class Sections:
    """The parts of a document that concern us."""

    servers: list[tuple[str, Node]]
    gateway: dict[str, Node]
    model_endpoint: Node | None


def find_sections(root: Node, reader: Reader, *, is_hosts: bool = False) -> Sections:
    """With `is_hosts`, the host's module finds the servers, and the other keys are the host's."""
    top, others = _top_keys(root)
    gateway = _gateway_keys(top["gateway"], reader) if "gateway" in top else {}
    if is_hosts:
        top = {key: node for key, node in top.items() if key in ("gateway", "auxiliary")}
        others = {key: node for key, node in others.items() if fold(key) == "policies"}
    sections = [top.get(key) for key in _SERVER_SECTIONS]
    sections += [_descend(top.get("mcp"), "servers"), gateway.get("mcp_servers")]
    if others and not top and all(map(_is_server, others.values())):
        # A Claude Code plugin's .mcp.json, or a snippet from a README.
        sections, others = [root], {}
    present = [section for section in sections if section]
    for key, node in others.items():
        _check_foreign_key(key, node, reader, has_servers=bool(present))
    servers = [entry for section in present for entry in _servers_in(section, reader)]
    for name, node in servers:
        if closest(name, _RULES) and _holds_rules(node) and not _is_server(node):
            raise node.error("stands among the servers; move it directly under `gateway:`")
    if not (servers or is_hosts) and gateway.keys().isdisjoint({"tools", "projects"}):
        reader.warn(root, "no servers are configured; list them under `mcp_servers`")
    return Sections(servers, gateway, _descend(top.get("auxiliary"), "mcp"))


def find_gateway(root: Node) -> dict[str, Node]:
    """The known keys of the `gateway:` section, with nothing checked."""
    top, _ = _top_keys(root)
    return sort_keys(top["gateway"], _GATEWAY_KEYS)[0] if "gateway" in top else {}


def named_entries(section: Node) -> list[tuple[str, Node]]:
    """Read a mapping of names to entries, or a list of entries that have a `name`."""
    entries = list(_listed(section) if section.is_list else section.entries().items())
    if len(entries) > MAX_ENTRIES:
        raise section.error(f"has over {MAX_ENTRIES:,} entries; split it among several gateways")
    return [(name.strip(), node) for name, node in entries]


def _top_keys(root: Node) -> tuple[dict[str, Node], dict[str, Node]]:
    if not (root.is_table or root.is_null):
        raise root.error("is not a configuration; it should be a mapping with `mcp_servers`")
    return sort_keys(root, _TOP_KEYS)


def _servers_in(section: Node, reader: Reader) -> list[tuple[str, Node]]:
    if isinstance(section.data, str):  # To Hermes, that means no servers.
        reader.warn(section, "ignored: expected a mapping of names to servers")
        return []
    entries = named_entries(section)
    stray = Fault("belongs to no server; indent the server's keys beneath a name for it")
    return [
        (name, node.holding(stray) if name in ("command", "url") and not node.is_table else node)
        for name, node in entries
    ]


def _listed(section: Node) -> Iterator[tuple[str, Node]]:
    for item in section.items():
        keys = item.entries() if item.is_table else {}
        name = next((node for key, node in keys.items() if fold(key) == "name"), None)
        if name and isinstance(name.data, str):
            yield name.data, item
        elif len(keys) == 1 and all(node.is_table for node in keys.values()):
            yield from keys.items()
        else:
            yield "", item


def _gateway_keys(section: Node, reader: Reader) -> dict[str, Node]:
    entries, unknown = sort_keys(section, _GATEWAY_KEYS, {"servers": "mcp_servers"})
    for key, node in unknown.items():
        guess = closest(key, [*_GATEWAY_KEYS, "policy"])
        guess = "policies" if guess == "policy" else guess
        if guess in _RESTRICTING:
            raise node.error(f"unknown key; did you mean `{guess}`?")
        if fold(key) in _NOT_GATEWAY_WIDE or (_holds_rules(node) and not reader.origin.is_hermes):
            raise node.error("unknown key; rules belong in `gateway.agents` or `gateway.policies`")
        if guess:
            reader.warn(node, f"unknown key, ignored; did you mean `{guess}`?")
        elif not reader.origin.is_hermes:  # Hermes has a `gateway:` section of its own.
            reader.warn(node, "unknown key, ignored")
    return entries


def _check_foreign_key(key: str, node: Node, reader: Reader, *, has_servers: bool) -> None:
    """Most such keys are the host's own business. Catch the ones that were meant for us."""
    guess = closest(key, [*_RULES, "policy", "gateway", "mcp_servers"])
    if guess == "gateway" and node.is_table:
        raise node.error("unknown key; did you mean `gateway`?")
    if guess == "mcp_servers" and not node.is_empty and (node.is_table or node.is_list):
        if not has_servers:
            raise node.error("unknown key; did you mean `mcp_servers`?")
        reader.warn(node, "unknown key, ignored; did you mean `mcp_servers`?")
    elif guess in (*_RULES, "policy"):
        # Hermes has its own `agent`, and Codex its own `agents`.
        is_toml = node.file.lower().endswith(".toml")
        if _holds_rules(node) or fold(key) == "policies" or (fold(key) == "agents" and not is_toml):
            section = "agents" if guess == "agents" else "policies"
            raise node.error(f"has no effect here; move it under `gateway:`, as `{section}`")
    elif key.startswith("gateway."):
        raise node.error("has no effect here; write it as a key indented under `gateway:`")
    elif key in (*keys_of(Settings), "roles") and not reader.origin.is_hermes:
        reader.warn(node, "has no effect here; move it under `gateway:`")


def _descend(table: Node | None, key: str) -> Node | None:
    if table is None or not isinstance(table.data, Table) or key not in table.data:
        return None
    return table.entries()[key]


def _is_server(node: Node) -> bool:
    return isinstance(node.data, Table) and not node.data.keys().isdisjoint({"command", "url"})


def _holds_rules(node: Node) -> bool:
    if isinstance(node.data, Table):
        candidates = [node.data, *node.data.values()]
    else:
        candidates = node.data if isinstance(node.data, list) else []
    return any(isinstance(item, Table) and not _RULE_KEYS.isdisjoint(item) for item in candidates)
