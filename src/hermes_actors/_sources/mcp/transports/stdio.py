"""The stdio transport: a server that is our child."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from ...._config import child_mark
from ...._config.models import CHILD_MARK
from ...._processes.child import Child, describe_exit, open_child
from ...._processes.environment import child_environment, find_program
from ...._wire.framing import Fragment, LineSplitter
from ...._wire.outbox import Outbox
from ...._wire.pipes import drain_nowait, read_some, write_lines
from ....actors import Outage
from ..session import Session

# A pipe closes a moment before the exit status can be had.
_EXIT_STATUS_SECONDS = 0.25


@asynccontextmanager
async def open_stdio(session: Session) -> AsyncIterator[None]:
    server, services = session.server, session.services
    assert server.command is not None
    env = child_environment({**server.env, CHILD_MARK: child_mark(services.config)})
    async with AsyncExitStack() as stack:
        try:
            argv = [find_program(server.command, env), *server.args]
            child = await stack.enter_async_context(
                open_child(
                    argv, env=env, cwd=server.cwd, log=session.log, families=services.families
                )
            )
        except OSError as error:
            culprit = error.filename or server.command
            raise Outage(
                session.clean(f"could not be started: {culprit}: {error.strerror}")
            ) from None
        outbox = Outbox(session.max_message_bytes)
        session.attach(outbox, pid=child.process.pid)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_converse, session, child, outbox)
            yield
            nursery.cancel_scope.cancel()


async def _converse(session: Session, child: Child, outbox: Outbox) -> None:
    """Carry messages until the child exits or a pipe closes, and then close the session."""
    splitter = LineSplitter(session.max_message_bytes)
    ending = ""

    def receive(lines: list[bytes | Fragment], *, cut_off: bool = False) -> None:
        for line in lines:
            session.receive(line, cut_off=cut_off)

    async def read() -> None:
        while chunk := await read_some(child.stdout):
            receive(splitter.feed(chunk))
            await outbox.wait_for_room()
        give_up_soon("closed its stdout")

    async def write() -> None:
        await write_lines(outbox, child.stdin)
        give_up_soon("closed its stdin")

    def give_up_soon(why: str) -> None:
        nonlocal ending
        ending = why
        deadline = trio.current_time() + _EXIT_STATUS_SECONDS
        nursery.cancel_scope.deadline = min(nursery.cancel_scope.deadline, deadline)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        nursery.start_soon(write)
        # The end of stdout is not enough to go by, because a grandchild can hold it open.
        await child.process.wait()
        nursery.cancel_scope.cancel()
    if child.process.returncode is not None:
        ending = describe_exit(child.process.returncode)

    for chunk in drain_nowait(child.stdout):  # An answer that was written before the end counts.
        receive(splitter.feed(chunk))
    receive(splitter.flush(), cut_off=True)
    last_words = child.last_words()
    session.close(f"{ending}. Its last output:\n{last_words}" if last_words else ending)
