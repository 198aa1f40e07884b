"""Starting a child in the isolation that its entry asks for, or not at all."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .._config.models import Isolation
from .child import Child, Log, open_child
from .container import in_container
from .environment import child_environment, find_program
from .launch import Launch, failure_of
from .reaper import Families
from .sandbox import in_sandbox


@asynccontextmanager
async def open_isolated(
    launch: Launch,
    isolation: Isolation,
    *,
    log: Log,
    families: Families,
) -> AsyncIterator[Child]:
    """Raises `NotIsolated`, or `OSError` if it cannot be started."""
    closing_seconds = launch.closing_seconds
    if isolation.type == "sandbox":
        launch = await in_sandbox(launch, isolation)
    elif isolation.type == "container":
        launch = await in_container(launch, isolation)
    else:
        env = child_environment(launch.env)
        argv = [find_program(launch.argv[0], env), *launch.argv[1:]]
        launch = Launch(argv=argv, env=env, cwd=launch.cwd)
    with families.leaving(launch.farewell):
        try:
            async with open_child(
                launch.argv,
                env=launch.env,
                cwd=launch.cwd,
                log=log,
                families=families,
                closing_seconds=closing_seconds,
            ) as child:
                yield child
        finally:
            if launch.farewell:
                with trio.CancelScope(shield=True):  # Nothing is left behind. It has a time limit.
                    await failure_of(launch.farewell)
