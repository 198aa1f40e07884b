"""The calls of an App's page, which knows a tool only by the name that its own server gives it."""

from collections.abc import Awaitable, Iterable, Sequence
from weakref import WeakKeyDictionary

from ..._catalog.names import Rank
from ..._catalog.rights import why_withheld
from ..._catalog.tools import Tool
from ..._errors import UnknownTool
from ..._protocol import apps
from ..._protocol.codec import Json
from ..call import TOOLS_CALL, Call, Caller, Proceed
from ..client import Client
from ..outcome import Outcome


class Apps:
    """The step that notes which Apps a client has opened, and keeps their own tools from scripts.

    Nothing says which page a call comes from. If several Apps have the name, it goes to the one
    that its client has opened, and is refused if that could be more than one.
    """

    def __init__(self) -> None:
        # The sources whose App a client has called, and those whose page it has read.
        self._called: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
        self._read: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if call.caller.script is not None and not call.tool.is_for_models:
            raise UnknownTool(f"Unknown tool: {call.asked_for[:200]}")
        if call.tool.page is not None and call.method == TOOLS_CALL:
            self._called.setdefault(call.caller.client, set()).add(call.tool.source)
        return proceed(call)

    def note_read(self, caller: Caller, source: str, uri: str) -> None:
        if uri.startswith("ui://"):
            self._read.setdefault(caller.client, set()).add(source)

    def meant_by(self, name: str, caller: Caller) -> Tool | None:
        """Return the tool that a page would mean by a name which the catalog lacks."""
        named = [it for it in _of_apps(caller.catalog.tools()) if it.name == name]
        # A host may read every page in advance, so a read says less than a call does.
        for opened in self._called.get(caller.client, ()), self._read.get(caller.client, ()):
            if among := [it for it in named if it.source in opened]:
                named = among
                break
        # Only now do rights count, or a call that is denied would go to another server instead.
        if not (permitted := [it for it in named if not why_withheld(caller.agent, it)]):
            return None
        if len(named) > 1:
            choices = " or ".join(it.listed_name for it in permitted)
            raise UnknownTool(
                f"Several Apps have a tool named {name}, so it was not called. Call {choices}, or "
                "connect each server as itself, with --source."
            )
        return named[0]


def may_be_for_a_page(call: Call) -> bool:
    """Whether an App's page may be what reads the call's result."""
    tool, catalog = call.tool, call.caller.catalog
    if not tool.is_for_models:
        return True
    if not apps.shows_apps(call.caller.capabilities):
        return False
    return tool.page is not None or (
        call.asked_for == tool.name and tool in _of_apps(catalog.tools())
    )


def names_for_pages(caller: Caller, listed: Iterable[Tool]) -> dict[str, Json]:
    """Hosts let a page call only what is listed, so its tools are, a second time, for it alone."""
    catalog, shown = caller.catalog, set(listed)
    return {
        it.name: apps.for_pages_alone(it.definition | {"name": it.name})
        for it in _of_apps(catalog.tools())
        if it in shown and catalog.find(it.name) is None
    }


def _of_apps(tools: Sequence[Tool]) -> list[Tool]:
    sources = {it.source for it in tools if it.page is not None}
    return [
        it
        for it in tools
        if it.source in sources
        and it.offered.rank is not Rank.UTILITY
        and apps.is_for(it.definition, "app")
    ]
