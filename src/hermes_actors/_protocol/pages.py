"""Reading a list that comes in pages."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from .codec import Json

logger = logging.getLogger(__name__)

MAX_PAGES = 1000
MAX_ITEMS = 20_000


async def read_pages(
    request_page: Callable[[Json], Awaitable[Json]], key: str, *, source: str
) -> list[Any]:
    """Return the items under `key` from every page. A list that never ends is cut off."""
    items: list[Any] = []
    cursors: set[str] = set()
    params: Json = {}
    while True:
        page = await request_page(params)
        items += page[key] if isinstance(page.get(key), list) else []
        cursor = page.get("nextCursor")
        if cursor in (None, "") and len(items) <= MAX_ITEMS:
            return items
        if str(cursor) in cursors or len(cursors) + 1 >= MAX_PAGES or len(items) > MAX_ITEMS:
            logger.warning(
                "%s: its list of %s is cut off after %d pages: it repeats, or passes %d pages or "
                "%d items",
                *(source, key, len(cursors) + 1, MAX_PAGES, MAX_ITEMS),
            )
            return items[:MAX_ITEMS]
        cursors.add(str(cursor))
        params = {"cursor": cursor}
