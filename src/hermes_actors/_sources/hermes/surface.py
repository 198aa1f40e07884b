"""Hermes's own stateless tools as a source, from a worker under Hermes's interpreter."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import evolve

from ..._catalog.calls import Call
from ..._catalog.source import EXPOSURE_REASONS, OfferedTool
from ..._config.models import Policy, Surface
from ..._platform.isolation import Launch
from ..._protocol.codec import Json, as_object, decode
from ...actors import Outage
from ..mcp.session import Session
from ..mcp.source import McpSource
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


class SurfaceSource(McpSource):
    server: Surface

    @property
    def withheld(self) -> Mapping[str, str]:
        never = {name: EXPOSURE_REASONS[k] for k, names in _NEVER_SERVED.items() for name in names}
        there = {tool["name"] for tool in self._listing.get("tools", ())}
        absent = [name for name in _STATELESS if name not in there]
        why = "not available in this Hermes: it lacks a key, a package or a setting"
        return {**super().withheld, **never, **dict.fromkeys(absent if self._listing else (), why)}

    @asynccontextmanager
    async def open_transport(self, session: Session) -> AsyncIterator[None]:
        try:
            launch = await trio.to_thread.run_sync(_launch, self.server)
        except (NotInstalled, OSError) as error:
            raise Outage(session.clean(f"could not be started: {error}")) from None
        async with (
            open_program(launch, self.server.isolation, session.log, self._services) as child,
            open_pipes(session, child),
        ):
            yield

    async def perform(self, call: Call) -> Json:
        result = await super().perform(call)
        text = as_object(result.get("structuredContent")).get("result")
        with suppress(ValueError):
            call.reports_failure = isinstance(text, str) and is_failure(as_object(decode(text)))
        return result

    def _adapt(self, tool: OfferedTool) -> OfferedTool:
        hints = {"annotations": {"readOnlyHint": tool.definition["name"] in _READERS}}
        policy = Policy(timeout=_CALL_SECONDS)
        return evolve(
            tool, definition=tool.definition | hints, coerce=_without_nulls, policy=policy
        )


def _launch(entry: Surface) -> Launch:
    env = hermes_environment(entry.home, entry.env)
    python = entry.python or find_python(find_command(entry.command, env), env)
    return Launch(argv=[python, "-P", str(_WORKER), json.dumps(_STATELESS)], env=env, cwd=entry.cwd)


def _without_nulls(arguments: Json) -> Json:
    return {name: value for name, value in arguments.items() if value is not None}
