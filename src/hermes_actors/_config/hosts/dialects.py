"""One server's entry, from any host's spelling into ours."""

import re
from collections.abc import Callable

from ..._errors import ConfigError
from ..models import Policy, Server
from ..reader import Reader, keys_of
from ..syntax.document import Node, Table, table_of
from ..syntax.spelling import FALSE, TRUE, closest, fold, put, sort_keys
from ..variables import literal

Entry = dict[str, Node]

_OURS = (
    *(key for key in keys_of(Server) if key != "policy"),
    *keys_of(Policy),
    *("auth", "scopes", "oauth_resource", "client_key", "identity_header", "image"),
)
_TRANSLATED = (
    *("enabled", "disabled", "lifecycle", "env_file", "env_vars", "env_http_headers"),
    *("bearer_token", "bearer_token_env_var", "startup_timeout_ms"),
    *("enabled_tools", "disabled_tools", "default_tools_approval_mode"),
)
_ALIASES = (
    ("type", "transport"),
    ("transport_type", "transport"),
    ("server_url", "url"),
    ("http_url", "url"),
    ("http_headers", "headers"),
    ("environment", "env"),
    ("startup_timeout_sec", "connect_timeout"),
    ("tool_timeout_sec", "timeout"),
    ("include_tools", "enabled_tools"),
    ("exclude_tools", "disabled_tools"),
    ("sandbox_enabled", "isolation"),
)
# Notes, and keys that only matter to the host that wrote them.
_IGNORED = (
    *("skip_preflight", "strict_redirect_headers", "description", "comment", "title", "icon"),
    *("version", "gallery", "dev", "required", "auto_approve", "always_allow"),
)
# Forms and templates leave these as "", [] or {}.
_BLANK_IS_UNSET = (
    *("command", "args", "cwd", "url", "transport", "protocol", "env_file"),
    *("timeout", "connect_timeout", "keepalive_interval"),
)
# Ignoring a slip for one of these would allow what the owner meant to forbid.
_RESTRICTING = (
    *("enabled", "disabled", "trust", "tools", "enabled_tools", "disabled_tools", "include_tools"),
    *("exclude_tools", "approval", "pin", "isolation", "image", "connection", "max_concurrency"),
    *("sampling", "elicitation", "supports_parallel_tool_calls", "retryable", "exposure", "roots"),
)
# Keys that plainly restrict, but not in a server's entry: what to write instead.
_MISPLACED = (
    (("include", "allow", "allowed_tools", "allowlist", "whitelist"), "use `tools.include`"),
    (("exclude", "deny", "denied_tools", "blocked_tools", "denylist"), "use `tools.exclude`"),
    (("blacklist", "blocklist", "disallowed_tools"), "use `tools.exclude`"),
    (("read_only", "permissions"), "name the permitted tools in `tools.include`"),
    (("require_approval", "approval_mode", "untrusted"), "use `approval` or `trust`"),
    (("sandbox",), "use `isolation`"),
    (("headers_helper", "http_headers_helper"), "put its output in `headers`, as ${file:PATH}"),
    (("agents", "policies", "policy"), "rules belong in `gateway.agents` or `gateway.policies`"),
)
_SEVERAL_PAIRS = re.compile(r"""(?m)^[^=\n]*+=(?:"[^"\n]*+"|'[^'\n]*+')?+.*[ ,][A-Za-z_]\w*+=""")


def is_enabled(table: Node, reader: Reader) -> bool:
    """Ask this first, since nothing else in an entry that is switched off can be an error."""
    switches, _ = sort_keys(table, ("enabled", "disabled"))
    return all(
        node.is_null or reader.boolean(node) == (key == "enabled") for key, node in switches.items()
    )


def normalise(table: Node, reader: Reader) -> Entry:
    """Return the entry under our keys, with `env`, `headers` and `tools` as mappings."""
    entry, unknown = sort_keys(table, (*_OURS, *_TRANSLATED, *_IGNORED), dict(_ALIASES))
    if "cwd" in entry and entry["cwd"].is_null and entry["cwd"].text() == "~":
        entry["cwd"] = entry["cwd"].holding("~")
    entry = {key: node for key, node in entry.items() if not node.is_null and key not in _IGNORED}
    for key in _BLANK_IS_UNSET:
        if key in entry and entry[key].is_empty:
            del entry[key]
    for key, node in unknown.items():
        _report_unknown(key, node, entry, reader)
    for step in (_spellings, _lifecycle, _environment, _headers, _tools, _switches):
        step(entry, table, reader)
    return {key: node for key, node in entry.items() if key not in _TRANSLATED}


def normalise_tool(known: Entry, table: Node, reader: Reader) -> Entry:
    """Normalise an entry of `tools`, whose keys have been sorted already."""
    entry = {key: node for key, node in known.items() if not node.is_null and key != "type"}
    for step in (_spellings, _environment, _headers, _tools):
        step(entry, table, reader)
    return entry


def _report_unknown(key: str, node: Node, entry: Entry, reader: Reader) -> None:
    if key.startswith(("//", "#", "$", "x-")):
        return
    remedies = {word: remedy for words, remedy in _MISPLACED for word in words}
    head, dot, _ = key.partition(".")
    guess = closest(head, [*_OURS, *_TRANSLATED, *dict(_ALIASES), *remedies])
    if guess in remedies:
        raise node.error(f"is not a key of a server; {remedies[guess]}")
    hint = f"; did you mean `{guess}`{', with its keys indented beneath it' * bool(dot)}?"
    is_essential = guess in ("command", "url") and entry.keys().isdisjoint({"command", "url"})
    if guess in _RESTRICTING or is_essential:
        raise node.error(f"unknown key{hint}")
    reader.warn(node, f"unknown key, ignored{hint if guess else ''}")


def _spellings(entry: Entry, table: Node, reader: Reader) -> None:
    def respell(key: str, spellings: dict[str, str]) -> None:
        if key in entry and (ours := spellings.get(fold(reader.word(entry[key])))):
            entry[key] = entry[key].holding(ours)

    def for_booleans(true: str, false: str) -> dict[str, str]:
        return dict.fromkeys(TRUE, true) | dict.fromkeys(FALSE, false)

    if node := entry.get("default_tools_approval_mode"):
        asks = asks_first(node.holding(reader.word(node)))
        put(entry, "approval", node.holding("required" if asks else "none"))
    if node := entry.get("startup_timeout_ms"):
        entry.setdefault("connect_timeout", node.holding(str(reader.number(node) / 1000)))
    http = dict.fromkeys(("streamablehttp", "httpstream", "streamable", "https"), "http")
    respell("transport", http | {"ws": "websocket", "wss": "websocket", "local": "stdio"})
    respell("trust", for_booleans("full", "untrusted") | {"trusted": "full"})
    respell("approval", for_booleans("required", "none"))


def asks_first(approval_mode: Node) -> bool:
    return not approval_mode.is_null and fold(approval_mode.text()) not in ("auto", "approve")


def _lifecycle(entry: Entry, table: Node, reader: Reader) -> None:
    keys = ("idle_timeout_seconds", "max_lifetime_seconds")
    if "lifecycle" in entry:
        for key, node in reader.forgiving_keys(entry["lifecycle"], keys).items():
            entry.setdefault(key, node)
    for key in keys:
        if key in entry and (_number_or_none(entry[key], reader, "it is off") or 0) <= 0:
            del entry[key]


def _environment(entry: Entry, table: Node, reader: Reader) -> None:
    env: Entry = {}
    for item in entry["env_file"].items() if "env_file" in entry else []:
        path = reader.path(item)
        try:
            values = reader.variables.read_env_file(path)
        except ConfigError as error:
            raise item.error(reader.secrets.hidden_in(str(error))) from None
        for name, value in values.items():
            reader.secrets.suspect(value)
            env[name] = item.holding(literal(value))
    if node := entry.get("env_vars"):
        passed = [name for name in reader.words(variable_names(node)) if name in reader.variables]
        env |= {name: node.holding(f"${{{name}}}") for name in passed}
    if "env" in entry:
        if isinstance(typed := entry["env"].data, str) and _SEVERAL_PAIRS.search(typed):
            raise entry["env"].error("could be one variable or several; give each its own line")
        env |= _pairs(entry["env"], _env_line)
    if env or "env" in entry:
        entry["env"] = entry.get("env", table).holding(table_of(env))


def variable_names(env_vars: Node) -> Node:
    """Codex takes `{name = "X"}` as well as `"X"`."""
    if not env_vars.is_list:
        return env_vars
    return env_vars.holding([it.at("name") if it.is_table else it for it in env_vars.items()])


def _headers(entry: Entry, table: Node, reader: Reader) -> None:
    headers = _pairs(entry["headers"], _header_line) if "headers" in entry else {}
    if "env_http_headers" in entry:
        for name, variable in entry["env_http_headers"].entries().items():
            if reader.word(variable) in reader.variables:
                put(headers, name, variable.holding(f"${{{reader.word(variable)}}}"))
    if node := entry.get("bearer_token_env_var"):
        put(headers, "Authorization", node.holding(f"Bearer ${{{reader.word(node)}}}"))
    if node := entry.get("bearer_token"):
        put(headers, "Authorization", node.holding(f"Bearer {node.text()}"))
    if headers or "headers" in entry:
        entry["headers"] = entry.get("headers", table).holding(table_of(headers))


def _tools(entry: Entry, table: Node, reader: Reader) -> None:
    tools: Entry = {}
    if node := entry.get("tools"):
        if isinstance(node.data, str) and node.data.lower() in TRUE | FALSE:
            raise node.error("expected a mapping; `tools: {include: []}` admits no tool")
        tools = node.entries() if node.is_table else {"include": node}
    for name, settings in list(tools.items()):
        if settings.is_table and settings.has("approval_mode"):  # Codex's settings for one tool.
            del tools[name]
            if asks_first(settings.at("approval_mode")):
                reader.warn(settings, "every tool of this server will need approval")
                entry["approval"] = settings.holding("required")
    for theirs, ours in [("enabled_tools", "include"), ("disabled_tools", "exclude")]:
        if theirs in entry:
            put(tools, ours, entry[theirs])
    given, _ = sort_keys(table.holding(table_of(tools)), ("include",))
    if (include := given.get("include")) and include.is_null:
        reader.warn(include, "has no value, so every tool is admitted; write [] to admit none")
    if tools or "tools" in entry:
        entry["tools"] = entry.get("tools", table).holding(table_of(tools))


def _switches(entry: Entry, table: Node, reader: Reader) -> None:
    """`sampling: false` is short for `sampling: {enabled: false}`."""
    for key in ("sampling", "elicitation"):
        if (node := entry.get(key)) is None:
            continue
        settings = {"enabled": node} if isinstance(node.data, str) else node.entries()
        for name in ("max_rpm", "max_tokens_cap", "timeout", "max_tool_rounds"):
            value = settings.get(name)
            if value and _number_or_none(value, reader, "its default is used") is None:
                del settings[name]
        entry[key] = node.holding(table_of(settings))


def _number_or_none(node: Node, reader: Reader, consequence: str) -> float | None:
    """Hermes forgives junk in a few numbers, so its files may hold some."""
    word = reader.word(node)
    try:
        return reader.number(node)
    except ConfigError:
        if not node.is_null and word.lower() not in ("", "never", "none", *FALSE):
            reader.warn(node, f"is not a plain number, so {consequence}")
        return None


def _pairs(node: Node, split: Callable[[str, Node], tuple[str, str]]) -> Entry:
    """Read a mapping that may be typed as a list of pairs, or as lines of text."""
    if node.is_table:
        return node.entries()
    pairs = Table()
    for item in node.items():
        if item.is_table:
            found = item.entries()
            if found.keys() == {"name", "value"}:
                found = {found["name"].text(): found["value"]}
        else:
            lines = filter(str.strip, [item.text()] if node.is_list else item.text().split("\n"))
            for name, value in (split(line.strip(), item) for line in lines):
                pairs.add(name, item.holding(value))
            continue
        for name, child in found.items():
            pairs.add(name, child)
    return node.holding(pairs).entries()


def _env_line(line: str, node: Node) -> tuple[str, str]:
    name, equals, value = line.removeprefix("export ").partition("=")
    if not equals and not name.isidentifier():
        raise node.error("expected NAME=value")
    if not equals:  # As in Docker, a name by itself passes our own value on.
        return name, f"${{{name}}}"
    value = value.strip()
    if (
        len(value) > 1
        and value[0] == value[-1]
        and value[0] in "\"'"
        and value[0] not in value[1:-1]
    ):
        value = value[1:-1]
    return name.strip(), value


def _header_line(line: str, node: Node) -> tuple[str, str]:
    cuts = [line.index(mark) for mark in ":=" if mark in line]
    if not cuts:
        raise node.error("expected `Name: value`")
    return line[: min(cuts)].strip(), line[min(cuts) + 1 :].strip()
