"""`run`: a gateway in this process."""

from contextlib import nullcontext, suppress
from typing import Annotated

import trio
import typer

from .._config.models import Config
from .._gateway.core import Core, check_agent
from .._home import OWNER_TOKEN_FILE, find_home
from .._observe.redaction import Redactor
from .._observe.terminal import first_line
from .._platform.limits import raise_file_limit
from .._platform.pipes import claim_stdio
from .._platform.terminal import has_terminal
from .._program.fronts import at_address
from .._program.serving import serve
from . import lookup
from .login_prompt import show_login
from .on_demand import prepare_process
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
) -> None:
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
        prepare_process()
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
