"""The list of commands, and the choice of one.

A command is a function in the module of its noun. Its parameters are its arguments and options,
and it may return an exit status. `_COMMANDS` lists them all, so that `--help` imports none of those
modules, and a command imports only its own.
"""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .._version import __version__

# Each command's function, and its line in the help.
_COMMANDS = {
    "run": ("run.run", "Run the gateway: by default on HTTP, at 127.0.0.1:8901."),
    "connect": (
        "connect.connect",
        "Link a client's stdio to the shared gateway, which is started if need be.",
    ),
    "status": ("status.status", "Say what needs attention, and which clients are connected."),
    "stop": ("gateway.stop", "End a running gateway, and wait until it is gone."),
    "demo": ("demo.demo", "Kill a server in the middle of a call, and watch the gateway carry on."),
    "bridge": ("hermes.bridge", "Serve Hermes's conversations on stdio."),
    "surface": ("hermes.surface", "Serve Hermes's stateless tools on stdio."),
    "import": (
        "servers.importing.import_servers",
        "Copy the servers of your editors and coding agents into the configuration.",
    ),
    "wire": (
        "servers.wiring.wire",
        "Point each host's servers at the gateway, under the same names.",
    ),
    "unwire": ("servers.wiring.unwire", "Put back the entries that `wire` replaced."),
    "add": ("servers.commands.add", "Try a server, and add it to the configuration."),
    "remove": ("servers.commands.remove", "Remove a server from the configuration."),
    "enable": ("servers.commands.enable", "Turn a source on in the configuration."),
    "disable": ("servers.commands.disable", "Turn a source off, and keep its entry."),
    "check": ("check.check", "Try every source, or those named. Exit 1 if any fails."),
    "chaos": (
        "chaos.chaos",
        "Examine a server, or run a command of yours under faults. Exit 1 on a finding.",
    ),
    "login": ("logins.login", "Log in to a server with OAuth."),
    "logout": ("logins.logout", "Revoke a server's login, and forget it."),
    "list-tools": ("tools.list_tools", "List the tools of every source."),
    "call": ("tools.call", "Call one tool. Exit 1 if the call fails."),
    "tree": (
        "tree.print_tree",
        "Show the supervision tree of the running gateway, and of its replicas.",
    ),
    "console": (
        "gateway.open_console",
        "Open the running gateway's web page, by a link that works once.",
    ),
    "restart": ("gateway.restart", "Restart one server now. Its calls in flight are cut off."),
    "reload": ("gateway.reload", "Apply the changes in the configuration, and say what they were."),
    "logs": ("logs.logs", "Show the end of a server's log."),
    "calls": (
        "calls.print_calls",
        "List the latest calls of all the gateways that share the store, oldest first.",
    ),
    "why": ("calls.why", "Tell the story of one call. The start of its id will do."),
    "audit": ("audit.print_audit", "List what has happened that is not a call."),
    "approvals": ("approvals.list_approvals", "List what waits for a person."),
    "approve": ("approvals.approve", "Let a held call go ahead."),
    "deny": ("approvals.deny", "Refuse a held call."),
    "pins": ("pins.review_pins", "Show the tools whose definitions have changed."),
    "agents list": ("agents.list_agents", "List the agents and people, with their tokens."),
    "agents add": ("agents.add", "Give an agent a token, and print that."),
    "agents rotate": ("agents.rotate", "Print a new token for an agent, and let its old ones end."),
    "agents revoke": ("agents.revoke", "End an agent's or a person's tokens, for good."),
    "agents suspend": ("agents.suspend", "Shut an agent or a person out, and end what they run."),
    "agents resume": ("agents.resume", "Let one that was suspended in again."),
    "config schema": ("config.schema", "Print the file's JSON Schema, for editors."),
    "config push": ("config.push", "Check a file, and make it the replicas' configuration."),
    "config history": (
        "config.history",
        "List the versions and where each is in force, or print one.",
    ),
    "config rollback": (
        "config.rollback",
        "Push an earlier version again: by default the one before.",
    ),
    "store copy": (
        "store.copy",
        "Copy the home's history, grants, tasks and pins to PostgreSQL, and move its logins there.",
    ),
}
_HERMES_SPELLINGS = {
    "gateway start": "run",
    "gateway list-tools": "list-tools",
    "gateway reload": "reload",
    "mcp serve": "bridge",
    "mcp list": "check",
    "mcp test": "check",
    "mcp login": "login",
    "mcp add": "add",
    "mcp remove": "remove",
}
_COMMANDS |= {theirs: _COMMANDS[ours] for theirs, ours in _HERMES_SPELLINGS.items()}
_GROUPS = {
    "agents": "Tokens and suspensions.",
    "config": "The file's schema; the replicas' versions.",
    "store": "Move to a store that replicas share.",
    "gateway": "Hermes's spellings: start, list-tools, reload.",
    "mcp": "Hermes's spellings: serve, list, test, login, add, remove.",
}


class _LazyGroup(TyperGroup):
    """Lists its commands by stand-ins, and imports the real one when it is chosen."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if (words := f"{self.name} {name}".lstrip()) in _COMMANDS:
            place, summary = _COMMANDS[words]
            module, _, function = place.rpartition(".")
            alone = typer.Typer(add_completion=False, rich_markup_mode=None)
            alone.command(name, help=summary)(
                getattr(import_module(f".{module}", __package__), function)
            )
            command = typer.main.get_command(alone)
        return name, command, rest


def _group(word: str, **settings: Any) -> typer.Typer:
    group = typer.Typer(cls=_LazyGroup, no_args_is_help=True, rich_markup_mode=None, **settings)
    for words, (_, summary) in _COMMANDS.items():
        parent, _, name = words.rpartition(" ")
        if parent == word:
            group.command(name, help=summary)(lambda: None)
    return group


def _exit_with(status: int | None, **options: object) -> None:
    raise typer.Exit(status or 0)


app = _group(
    "",
    result_callback=_exit_with,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _word, _summary in _GROUPS.items():
    app.add_typer(_group(_word), name=_word, help=_summary)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hermes-actors {__version__}")
        raise typer.Exit


@app.callback()
def hermes_actors(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A supervised MCP tool gateway: all your servers behind one endpoint that keeps working."""


def run_command() -> None:
    """Raises `SystemExit` or `GatewayError`."""
    # By default, the calls in flight alone set off a collection, which then finds nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # A last collection would take a fifth of a short command's time.
    arguments = sys.argv[1:]
    if arguments[:2] == ["mcp", "add"] and "--args" in arguments:  # Hermes's word for `--`.
        arguments[arguments.index("--args")] = "--"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal has every character.
        sys.stdout.reconfigure(errors="replace")
    app(arguments, prog_name="hermes-actors")
