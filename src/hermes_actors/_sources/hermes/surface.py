"""Hermes's own stateless tools as a source, from a worker under Hermes's interpreter."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

import trio
from attrs import evolve

from ..._calls.call import Call
from ..._calls.destination import Attempt, Send
from ..._calls.outcome import Answered, Outcome
from ..._catalog.definitions import OfferedTool
from ..._catalog.tools import EXPOSURE_REASONS
from ..._config.models import Policy, Server, Surface
from ..._platform.isolation import Launch
from ..._protocol.codec import Json, as_object, decode
from ..._protocol.payloads import opened
from ...actors import Outage
from ..mcp.adapter import Adapter
from ..mcp.session import Session, Transport
from ..mcp.transports.stdio import open_pipes, open_program
from .bridge_tools import is_failure
from .installation import NotInstalled, find_command, find_python, hermes_environment

_READERS = (
    *("web_search", "web_extract", "vision_analyze", "skill_view", "skills_list"),
    *("browser_snapshot", "browser_get_images", "browser_vision", "kanban_show", "kanban_list"),
)
_STATELESS = (
    *_READERS,
    *("browser_navigate", "browser_click", "browser_type", "browser_press", "browser_scroll"),
    *("browser_back", "browser_console", "image_generate", "text_to_speech"),
    *("kanban_complete", "kanban_block", "kanban_comment", "kanban_heartbeat"),
    *("kanban_create", "kanban_link", "kanban_unblock"),
)
_NEVER_SERVED = {
    "host-owned": (
        *("terminal", "process", "execute_code", "clarify"),
        *("read_file", "write_file", "patch", "search_files"),
    ),
    "loop-bound": ("delegate_task", "memory", "session_search", "todo"),
}
_CALL_SECONDS = 600
_WORKER = Path(__file__).with_name("surface_worker.py")


class SurfaceAdapter(Adapter):
    """Runs the worker, and says of its tools what Hermes does not."""

    def transport(self, server: Server) -> Transport:
        return Transport(open=_open_worker)

    def withheld(self, listed: list[object]) -> Mapping[str, str]:
        never = {name: EXPOSURE_REASONS[k] for k, names in _NEVER_SERVED.items() for name in names}
        there = {as_object(tool).get("name") for tool in listed}
        why = "not available in this Hermes: it lacks a key, a package or a setting"
        return never | {name: why for name in _STATELESS if name not in there}

    async def send(self, send: Send, call: Call, attempt: Attempt) -> Outcome:
        outcome = await send(call, attempt)
        if isinstance(outcome, Answered) and isinstance(outcome.reply, dict):
            text = as_object(opened(outcome.reply.get("structuredContent"))).get("result")
            with suppress(ValueError):
                if isinstance(text, str) and is_failure(as_object(decode(text))):
                    return Answered(outcome.reply, is_failure=True)
        return outcome

    def adapt(self, tool: OfferedTool) -> OfferedTool:
        hints = {"annotations": {"readOnlyHint": tool.definition["name"] in _READERS}}
        policy = Policy(timeout=_CALL_SECONDS)
        return evolve(
            tool, definition=tool.definition | hints, coerce=_without_nulls, policy=policy
        )


@asynccontextmanager
async def _open_worker(session: Session) -> AsyncIterator[None]:
    entry = cast(Surface, session.server)
    try:
        launch = await trio.to_thread.run_sync(_launch, entry)
    except (NotInstalled, OSError) as error:
        raise Outage(session.clean(f"could not be started: {error}")) from None
    async with (
        open_program(launch, entry.isolation, session.log, session.services) as child,
        open_pipes(session, child),
    ):
        yield


def _launch(entry: Surface) -> Launch:
    env = hermes_environment(entry.home, entry.env)
    python = entry.python or find_python(find_command(entry.command, env), env)
    return Launch(argv=[python, "-P", str(_WORKER), json.dumps(_STATELESS)], env=env, cwd=entry.cwd)


def _without_nulls(arguments: Json) -> Json:
    return {name: value for name, value in arguments.items() if value is not None}
