"""The gateway that `connect` starts. A client waits for it, so it does without Typer."""

import gc
import os
from functools import partial
from pathlib import Path

import trio

from .._home import find_home
from .._observe.logfile import RotatingFile, shared_log_path
from .._observe.redaction import Redactor
from .._observe.traces import export_if_asked
from .._platform.environment import shed_environment
from .._platform.process import detach_stdio
from .._program.serving import serve
from . import lookup
from .stderr_log import logging_to_stderr


def run_on_demand(config_path: str | None = None) -> None:
    """The link reads our output only to learn why we did not start."""
    lookup.inherit_store(path := None if config_path is None else Path(config_path))
    links_environ = shed_environment()
    config, home = lookup.load_to_start(path, links_environ), find_home()
    release_start_lock = partial(os.close, detach_stdio())
    load = partial(lookup.load, config.path, starter=links_environ)
    redactor = Redactor(config.secrets)
    with logging_to_stderr(redactor, instead=RotatingFile(shared_log_path(home))):
        prepare_process()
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


def prepare_process() -> None:
    """For any gateway that has a process of its own."""
    export_if_asked()
    gc.freeze()  # What is imported stays, so no collection need stop the loop to go through it.
    # A call's objects then die before a collection sees them. At Python's 700, most survive one.
    gc.set_threshold(20_000)
