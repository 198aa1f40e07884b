"""Reading a server's tools, at the start and whenever they may have changed."""

import logging

import trio

from ..._errors import RpcError
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.headers import argument_rules, marks_arguments
from ..._protocol.jsonrpc import METHOD_NOT_FOUND
from ..._protocol.pages import read_pages
from ..._protocol.requests import Looped, WireError
from .link import Link
from .session import Session

logger = logging.getLogger(__name__)

# A server that announces a change whenever it is listed must not keep us both spinning.
_RELIST_INTERVAL = 0.1


async def list_tools(link: Link, session: Session) -> list[object]:
    async def request_page(params: Json) -> Json:
        page = await session.request("tools/list", params)
        behind = as_object(page.get("_meta")).get(eras.GATEWAYS_KEY)
        link.owner.on_gateways(frozenset(map(str, behind) if isinstance(behind, list) else ()))
        return page

    if session.capabilities.get("tools") is None:
        return []
    try:
        tools = await read_pages(request_page, "tools", source=session.server.name)
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []
    if session.modern and session.transport == "http" and marks_arguments(tools):
        return await _without_bad_marks(session, tools)
    return tools


async def keep_tools_fresh(link: Link, session: Session) -> None:
    catalog, name = link.services.catalog, link.owner.name
    while True:
        await link.tools_are_stale.wait()
        link.tools_are_stale = trio.Event()
        announced = name in catalog.expected
        try:
            link.listed = await list_tools(link, session)
            if link.agent is None:
                link.owner.on_tools(session, link.listed, announced=announced)
        except Looped as error:
            session.close(str(error))
        except (RpcError, WireError) as error:
            if session.retired:
                return
            catalog.stop_expecting(name)
            logger.warning("%s: keeping its old list of tools: %s", name, session.clean(str(error)))
        await trio.sleep(_RELIST_INTERVAL)


async def _without_bad_marks(session: Session, tools: list[object]) -> list[object]:
    rules = await argument_rules()
    kept = []
    for tool in tools:
        if problem := rules.find_invalid_x_mcp_header(as_object(tool).get("inputSchema")):
            report = f"tool {as_object(tool).get('name')!r} is left out: {problem}"
            logger.warning("%s: %s", session.server.name, session.clean(report))
        else:
            kept.append(tool)
    return kept
