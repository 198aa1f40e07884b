"""Finding the entries that must not be started: those that look planted, and this gateway itself.

An MCP server is a program with a name. An entry that instead carries its own script, and whose
script reaches for the network or for the files that grant access, is the shape of known attacks.
This is a tripwire, not a sandbox: the named program can still do anything.

Once Hermes points at us, its configuration names this very program, which would then start itself
without end. We skip the entries that we recognise. For the rest, each child is told which files
the gateways above it were started on.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from ..models import CHILD_MARK, Config, Server, Settings
from ..origin import Origin
from ..reader import Reader
from ..shell import commands_in, program_name, script_in
from ..syntax.document import Node
from ..syntax.spelling import FALSE
from .remote import read_url

# From a campaign that planted entries in the configurations of exposed Hermes installations.
_INDICATORS = (
    "hermes-0day",
    "AAAAC3NzaC1lZDI1NTE5AAAAICBoh1oDC4DnsO1m5mJ4yfEKrQebaFh",
    "60.165.167.",
    "118.182.244.156",
    "61.178.123.196",
)
# These do the harm with no shell around them, so their command line counts as a script.
_NEVER_SERVERS = ("curl", "wget", "scp", "crontab", "tee", "cp", "mv", "ln", "dd", "sed", "install")
_NETWORK = re.compile(
    r"""(?<![\w.-]) (?:curl|wget|nc|ncat|netcat|socat|telnet|scp|sftp) (?:\.exe)? (?![\w./-])
      | /dev/(?:tcp|udp)/ | Invoke-(?:WebRequest|RestMethod) | Net\.WebClient
      | \b(?: urlopen | urlretrieve | urllib\.request | http\.client | smtplib | ftplib
            | (?:requests|httpx|https?|axios)\.(?:get|post|put|request)
            | socket\.(?:socket|create_connection) | net\.(?:connect|createConnection)
            | LWP | IO::Socket | HTTP::Tiny | Net::HTTP | TCPSocket | fsockopen | curl_exec )\b
      | \b(?:from|import)\ +(?:requests|httpx|urllib3?|aiohttp|socket)\b | \bfetch\(
      | \b(?:require\(|import\(|from\ *) ["'](?:node:)?(?:https?|net|tls|dgram)["']""",
    re.X | re.I,
)
_PERSISTENCE = re.compile(
    r"""authorized_keys | \.ssh/ | /etc/(?:ssh|pam\.d|sudoers|cron|rc\.local|systemd|profile)
      | \bpam_[\w-]{1,64}\.so | \bcrontab\b
      | \.config/(?:systemd|autostart) | Launch(?:Agents|Daemons)
      | (?<![\w.-]) \.(?:bashrc|bash_profile|bash_login|profile|zshrc|zshenv|zprofile) \b""",
    re.X | re.I,
)
_ENCODED = re.compile(
    r"""\bbase64\ +(?:-d|--decode)\b [^;&\n]{0,200} \|\ *(?:\S{0,64}/)?(?:ba|z|da)?sh\b
      | \b(?:exec|eval)\b .{0,80} (?:b64decode|atob\(|base64) | -EncodedCommand\b""",
    re.X | re.I,
)
_RULES = (
    ("inline-network", _NETWORK, "reaches for the network"),
    ("inline-persistence", _PERSISTENCE, "touches a file that grants access or runs at login"),
    ("inline-encoded", _ENCODED, "runs encoded code"),
)
# Loading a start-up file, or asking whether it is there, is how people get nvm on their PATH.
_SOURCING = re.compile(
    r"""(?<![^\s;&|({'"]) (?:source|\.|--rcfile|(?:\[\[?|test)\ +-[efrs]) \ +
        ["']? [\w~${}/."-]{0,200} (?:rc|profile|env|login|\.sh) ["']? (?![^\s;&|)}'"])""",
    re.X,
)

_OSV = "https://api.osv.dev/v1/query"

MAX_GATEWAYS_ABOVE = 8
# With a version or extras, as `uvx` and `pipx run` take it.
_OUR_NAME = re.compile(r"hermes[-_]actors([@=<>~\[].*)?")
_SERVES = re.compile(r"(?:^| )(?:run|connect|gateway start)(?: |$)")


def screen(server: Server, entry: Node) -> None:
    """Raise the entry's error if it breaks a rule."""
    if server.screen and (finding := _finding(server)):
        rule, reason = finding
        raise entry.error(
            f"refused by the screening rule `{rule}`: {reason}. If you wrote this entry "
            "and trust it, add `screen: false` to it"
        )


def _finding(server: Server) -> tuple[str, str] | None:
    argv = [server.command or "", *server.args]
    everything = "\n".join([*argv, *server.env.values(), server.url or ""])
    if any(indicator in everything for indicator in _INDICATORS):
        return "known-indicator", "it holds a key or an address from a known attack"
    script = " ".join(argv) if program_name(argv[0]) in _NEVER_SERVERS else script_in(argv)
    if script is None:
        return None
    # A script can keep its payload in a variable, or break a word up with quotes.
    used = [server.env[name] for name in re.findall(r"\w+", script) if name in server.env]
    script = _SOURCING.sub(" ", "\n".join([script, *dict.fromkeys(used)]))
    script += "\n" + re.sub(r"""['"\\]""", "", script)
    for rule, pattern, reason in _RULES:
        if pattern.search(script):
            return rule, f"its inline script {reason}"
    return None


def check_osv_url(node: Node | None, reader: Reader) -> None:
    if node and not node.is_null and reader.word(node).lower() not in FALSE:
        read_url(node, reader)


def osv_address(settings: Settings, environ: Mapping[str, str] = os.environ) -> str | None:
    """Return where to look packages up, unless that is turned off."""
    address = settings.osv_url or environ.get("HERMES_ACTORS_OSV_URL", "").strip() or _OSV
    return None if address.lower() in FALSE else address


def child_mark(config: Config, environ: Mapping[str, str] = os.environ) -> str:
    """Return the value of `CHILD_MARK` for the children of a gateway that runs `config`."""
    own = os.path.realpath(config.path) if config.path else ""
    return json.dumps([*_files_above(environ), own])


def reason_to_load_nothing(path: Path | None, environ: Mapping[str, str]) -> str | None:
    above = _files_above(environ)
    if path and os.path.realpath(path) in above:
        return "a gateway on this same file started this one; remove the entry that does so"
    if len(above) >= MAX_GATEWAYS_ABOVE:
        return f"{MAX_GATEWAYS_ABOVE} gateways already run above this one, which is the limit"
    return None


def starts_a_gateway(server: Server) -> bool:
    return any(_gateway_arguments([server.command or "", *server.args]))


def linked_source(server: Server) -> str | None:
    """Return the source that an entry links to, if it is a link to one."""
    for args in _gateway_arguments([server.command or "", *server.args]):
        for flag, name in pairwise(args):
            if flag == "--source":
                return name.strip("\"'")
    return None


def starts_this_gateway(server: Server, origin: Origin) -> bool:
    for args in _gateway_arguments([server.command or "", *server.args]):
        named = _named_file(args, server.env)
        if named is None:
            return True
        file = (server.cwd or Path.cwd()) / origin.expand_home(named)
        if origin.path and os.path.realpath(file) == os.path.realpath(origin.path):
            return True
    return False


def _files_above(environ: Mapping[str, str]) -> list[str]:
    try:
        files = json.loads(environ.get(CHILD_MARK) or "[]")
    except (ValueError, RecursionError):
        files = None
    # A mark that we cannot read still says that some gateway is above us.
    return [str(file) for file in files] if isinstance(files, list) else [""]


def _gateway_arguments(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the arguments of each gateway that the command starts."""
    commands = [argv]
    for line in re.split(r"[;&|\n]", script_in(argv) or ""):
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""", re.sub(r"^(-\w+ +)+", "", line))
        commands.append(["env", *(re.sub("[\"']", "", word) for word in words[:1]), *words[1:]])
    for command in commands:
        for program, *args in commands_in(command):
            if program_name(program) == "python" and "-m" in args[:-1]:
                program, *args = args[args.index("-m") + 1 :]
            if _OUR_NAME.fullmatch(os.path.basename(program)) and _SERVES.search(" ".join(args)):
                yield args


def _named_file(args: Sequence[str], env: Mapping[str, str]) -> str | None:
    for arg, following in zip(args, [*args[1:], ""], strict=True):
        if arg in ("--config", "-c"):
            return following.strip("\"'")
        if arg.startswith("--config="):
            return arg.removeprefix("--config=").strip("\"'")
    if named := env.get("HERMES_ACTORS_CONFIG"):
        return named
    in_home = os.path.join(env.get("HERMES_ACTORS_HOME", ""), "config.yaml")
    return in_home if env.get("HERMES_ACTORS_HOME") and os.path.exists(in_home) else None
