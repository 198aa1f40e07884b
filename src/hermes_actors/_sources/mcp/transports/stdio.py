"""The stdio transport: a server that is our child."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from ...._config.entries.screening import child_mark
from ...._config.models import CHILD_MARK, Isolation
from ...._errors import with_last_output
from ...._observe.source_log import SourceLog
from ...._platform.child import Child, describe_exit
from ...._platform.code_files import scripts_in
from ...._platform.environment import is_usual
from ...._platform.isolation import Launch, NotIsolated, open_isolated
from ...._platform.pipes import open_pump
from ...._protocol.outbox import Outbox
from ...._text import for_the_system
from ....actors import Outage
from ...services import Services
from ..malware import Screening
from ..session import Session

# A pipe closes a moment before the exit status can be had.
_EXIT_STATUS_SECONDS = 0.25


@asynccontextmanager
async def open_stdio(session: Session) -> AsyncIterator[None]:
    server = session.server
    assert server.command is not None
    environ, cwd = session.spec.environ, server.cwd or session.spec.folder
    asked_for = {name: value for name, value in environ.items() if not is_usual(name)}
    env, command = asked_for | dict(server.env), server.command
    # A relative folder on the PATH starts at the server's working directory, and not at ours.
    path = (dict(environ) | env).get("PATH", os.defpath).split(os.pathsep)
    path += [str(server.found_in)] if server.found_in else []
    folders = [os.path.join(cwd or "", for_the_system(it)) for it in path]
    is_contained = server.isolation.type == "container"  # Our folders mean nothing in there.
    if not is_contained and os.sep not in command:
        command = shutil.which(for_the_system(command), path=os.pathsep.join(folders)) or command
    if server.cwd is None and cwd and not await trio.Path(cwd).is_dir():
        raise Outage("could not be started: its client's folder is gone")  # That is never logged.
    launch = Launch(
        argv=[command, *server.args], env=env, base=environ, cwd=server.cwd if is_contained else cwd
    )
    if server.isolation.type == "sandbox":
        code = await trio.to_thread.run_sync(scripts_in, server.args, cwd)
        launch = evolve(launch, code=code, cwd=cwd or Path.cwd())
    await (screening := Screening(session)).admit(launch)
    async with (
        open_program(launch, server.isolation, session.log, session.services) as child,
        open_pipes(session, child),
    ):
        screening.note_running()
        yield


@asynccontextmanager
async def open_program(
    launch: Launch, isolation: Isolation, log: SourceLog, services: Services
) -> AsyncIterator[Child]:
    """Start a source's program. Raises `Outage`, with the reason, if it cannot be started."""
    if not isolation.confines:
        launch = evolve(launch, env={**launch.env, CHILD_MARK: child_mark(services.config)})
    async with AsyncExitStack() as stack:
        try:
            starting = open_isolated(launch, isolation, log=log, families=services.families)
            child = await stack.enter_async_context(starting)
        except NotIsolated as error:
            raise Outage(services.clean(f"is refused, and has not been run: {error}")) from None
        except OSError as error:
            why = f"{error.filename or launch.argv[0]}: {error.strerror}"
            if launch.cwd and str(error.filename) == str(launch.cwd):
                why = f"its working directory {why}"
            raise Outage(services.clean(f"could not be started: {why}")) from None
        yield child


@asynccontextmanager
async def open_pipes(session: Session, child: Child) -> AsyncIterator[None]:
    """Carry the session over the child's stdin and stdout."""
    session.attach(outbox := Outbox(session.max_message_bytes), pid=child.process.pid)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_converse, session, child, outbox)
        yield
        nursery.cancel_scope.cancel()


async def _converse(session: Session, child: Child, outbox: Outbox) -> None:
    """Carry messages until the child exits or a pipe closes, and then close the session."""
    ending, carrying = "", trio.CancelScope()

    def give_up_soon(why: str) -> None:
        nonlocal ending
        ending = why
        carrying.deadline = min(carrying.deadline, trio.current_time() + _EXIT_STATUS_SECONDS)

    async def read() -> None:
        await pump.read(session.receive)
        give_up_soon("closed its stdout")

    limit, on_broken = session.max_message_bytes, partial(give_up_soon, "closed its stdin")
    with carrying:
        async with (
            open_pump(child.stdout, child.stdin, outbox, limit, on_broken=on_broken) as pump,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(read)
            # The end of stdout is not enough to go by, because a grandchild can hold it open.
            await child.process.wait()
            carrying.cancel()
    if child.process.returncode is not None:
        ending = describe_exit(child.process.returncode)

    for line in pump.drain_nowait():  # An answer that was written before the end counts.
        session.receive(line)
    for line in pump.unfinished():
        session.receive(line, cut_off=True)
    last_words = child.last_words()
    session.close(with_last_output(ending, last_words))
