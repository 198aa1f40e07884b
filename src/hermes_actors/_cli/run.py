"""`run`: a gateway in this process."""

import gc
import os
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
import typer

from .._config.models import Config
from .._gateway.core import Core, check_agent
from .._home import OWNER_TOKEN_FILE, find_home
from .._observe.logfile import RotatingFile, shared_log_path
from .._observe.redaction import Redactor
from .._observe.terminal import first_line
from .._observe.traces import export_if_asked
from .._platform.environment import shed_environment
from .._platform.limits import raise_file_limit
from .._platform.pipes import claim_stdio
from .._platform.process import detach_stdio
from .._platform.terminal import has_terminal
from .._program.fronts import at_address
from .._program.serving import serve
from . import lookup
from .login_prompt import show_login
from .options import AgentOption, ConfigOption, StoreOption
from .stderr_log import logging_to_stderr


def run(
    path: ConfigOption = None,
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve MCP on stdin and stdout.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /mcp and /ws at this address.")
    ] = None,
    agent: AgentOption = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --stdio, serve this one as itself.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Reload when the file changes.")] = False,
    store: StoreOption = None,
    on_demand: Annotated[bool, typer.Option("--on-demand", hidden=True)] = False,
) -> None:
    if on_demand:
        _run_on_demand(path)
        return

    def as_asked(config: Config) -> Config:
        return at_address(config, listen, "--listen")

    if agent is not None and not stdio:
        raise typer.BadParameter("--agent goes with --stdio. On HTTP, a token names the agent")
    if source is not None and not stdio:
        raise typer.BadParameter("--source goes with --stdio. On HTTP, use the route /mcp/NAME")
    config = as_asked(lookup.load_to_start(path))
    check_agent(config, agent)
    redactor, listens = Redactor(config.secrets), listen is not None or not stdio
    if listens:
        # Otherwise a crowd of clients would leave no descriptor for restarting a server.
        raise_file_limit(1024 + 4 * config.settings.limits.max_connections)
    with logging_to_stderr(redactor), claim_stdio() if stdio else nullcontext() as pipes:
        _prepare_process()
        trio.run(
            lambda: serve(
                config,
                find_home(),
                redactor,
                load=lambda: as_asked(lookup.load(config.path)),
                watch=watch,
                stdio=pipes,
                agent=agent,
                source=source,
                on_listening=_report if listens else None,
                on_login=show_login if not stdio and has_terminal() else None,
            )
        )


def _run_on_demand(path: Path | None) -> None:
    """For `connect`, which reads our output only to learn why we did not start."""
    lookup.inherit_store(path)
    links_environ = shed_environment()
    config, home = lookup.load_to_start(path, links_environ), find_home()
    release_start_lock = partial(os.close, detach_stdio())
    load, redactor = (
        partial(lookup.load, config.path, starter=links_environ),
        Redactor(config.secrets),
    )
    with logging_to_stderr(redactor, instead=RotatingFile(shared_log_path(home))):
        _prepare_process()
        trio.run(
            lambda: serve(
                config,
                home,
                redactor,
                load=load,
                watch=True,
                is_on_demand=True,
                on_ready=release_start_lock,
            )
        )


def _prepare_process() -> None:
    export_if_asked()
    gc.freeze()  # What is imported stays, so no collection need stop the loop to go through it.
    # A call's objects then die before a collection sees them. At Python's 700, most survive one.
    gc.set_threshold(20_000)


async def _report(core: Core, port: int) -> None:
    from .output import console, print_table, state_text

    settings, out = core.config.settings, console()
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    place = f"{'s' * bool(settings.tls)}://{host}:{port}"
    with suppress(OSError):  # Nobody may be reading.
        out.print(f"Listening on http{place}/mcp and ws{place}/ws", soft_wrap=True)
        out.print(f"The owner's bearer token is in {core.home / OWNER_TOKEN_FILE}", soft_wrap=True)
        await core.catalog.wait_settled()
        rows = [
            (it.name, state_text(it.state), it.tools, it.protocol, first_line(it.last_error, 200))
            for it in core.sources.statuses()
        ]
        print_table(["server", "state", "tools", "protocol", "last error"], rows)
