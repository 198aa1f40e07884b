"""Reading a list that comes in pages."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from .codec import Json, as_object
from .requests import ConnectionLost

logger = logging.getLogger(__name__)

MAX_PAGES = 1000
MAX_ITEMS = 20_000
_EMPTY_CURSOR_SECONDS = 10
_HANDLES = ("name", "uri", "uriTemplate")


async def read_pages(
    request_page: Callable[[Json], Awaitable[Json]], key: str, *, source: str
) -> list[Any]:
    """Return the items under `key` from every page. A list that never ends is cut off."""
    items: list[Any] = []
    cursors: set[str] = set()
    page = await request_page({})
    while True:
        items += _items(page, key)
        cursor = page.get("nextCursor")
        if (cursor is None or (cursor == "" and "" in cursors)) and len(items) <= MAX_ITEMS:
            return items
        if str(cursor) in cursors or len(cursors) + 1 >= MAX_PAGES or len(items) > MAX_ITEMS:
            logger.warning(
                "%s: its list of %s is cut off after %d pages: it repeats, or passes %d pages or "
                "%d items",
                *(source, key, len(cursors) + 1, MAX_PAGES, MAX_ITEMS),
            )
            return items[:MAX_ITEMS]
        cursors.add(str(cursor))
        if cursor != "":
            page = await request_page({"cursor": cursor})
        elif starts_over(page := await _try_empty_cursor(request_page), key, items):
            return items


def starts_over(page: Json, key: str, earlier: list[Any]) -> bool:
    """Whether the page repeats an item, as it does if its server took the cursor for none."""
    return not set(map(_handle, earlier)).isdisjoint(map(_handle, _items(page, key)))


async def _try_empty_cursor(request_page: Callable[[Json], Awaitable[Json]]) -> Json:
    """An empty cursor is a cursor, but some servers mean "no more" by it, and may refuse it."""
    with trio.move_on_after(_EMPTY_CURSOR_SECONDS):
        try:
            return await request_page({"cursor": ""})
        except ConnectionLost:
            raise
        except Exception as error:  # Each of our callers reports a refusal in its own way.
            logger.debug("An empty cursor was refused, and so ends its list: %r", type(error))
    return {}


def _items(page: Json, key: str) -> list[Any]:
    return page[key] if isinstance(page.get(key), list) else []


def _handle(item: object) -> str:
    """What a request names it by. The rest of it may differ from one reading to the next."""
    return str([as_object(item).get(key) for key in _HANDLES] if as_object(item) else item)
