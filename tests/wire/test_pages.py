import pytest
import trio

from hermes_actors import RpcError
from hermes_actors._protocol.pages import MAX_ITEMS, MAX_PAGES, read_pages
from hermes_actors._protocol.requests import ConnectionLost


async def read(make_page):
    asked = []

    async def request_page(params):
        asked.append(params)
        return make_page(len(asked) - 1)

    return await read_pages(request_page, "items", source="shop"), asked


@pytest.mark.parametrize("end", [{}, {"nextCursor": None}])
async def test_cursors_go_back_as_they_came_and_odd_pages_cost_nothing_else(end, caplog):
    pages = [
        {"items": [1, 2], "nextCursor": "a"},
        {"items": [], "nextCursor": 0},
        {"items": "oops", "nextCursor": {"at": 2}},
        {"items": [3], **end},
    ]
    items, asked = await read(pages.__getitem__)
    assert items == [1, 2, 3]
    assert asked == [{}, {"cursor": "a"}, {"cursor": 0}, {"cursor": {"at": 2}}]
    assert not caplog.text


@pytest.mark.parametrize(
    ("make_page", "item_count", "page_count"),
    [
        (lambda n: {"items": [n], "nextCursor": "ab"[n % 2]}, 3, 3),
        (lambda n: {"items": [n], "nextCursor": str(n)}, MAX_PAGES, MAX_PAGES),
        (lambda n: {"items": [n] * MAX_ITEMS, "nextCursor": str(n)}, MAX_ITEMS, 2),
        (lambda n: {"items": [n] * (MAX_ITEMS + 1)}, MAX_ITEMS, 1),
    ],
    ids=["cycle", "endless", "endless and large", "one huge page"],
)
async def test_a_list_without_bound_is_cut_off(make_page, item_count, page_count, caplog):
    items, asked = await read(make_page)
    assert (len(items), len(asked)) == (item_count, page_count)
    assert "shop: its list of items is cut off" in caplog.text


def refuse():
    raise RpcError(-32602, "Invalid cursor")


FIRST = {"items": [{"name": "a", "seen": 1}], "nextCursor": ""}


@pytest.mark.parametrize(
    ("second", "more"),
    [
        (lambda: {"items": [{"name": "b"}]}, [{"name": "b"}]),
        (lambda: {"items": [{"name": "b"}], "nextCursor": ""}, [{"name": "b"}]),
        (lambda: {"items": [{"name": "a", "seen": 2}], "nextCursor": ""}, []),
        (lambda: {"items": [], "nextCursor": ""}, []),
        (refuse, []),
    ],
    ids=["a page", "a page and no more", "the first again", "nothing", "an error"],
)
async def test_an_empty_cursor_is_tried_once(second, more, caplog):
    items, asked = await read(lambda number: second() if number else FIRST)
    assert items == FIRST["items"] + more
    assert asked == [{}, {"cursor": ""}]
    assert not caplog.text


async def test_an_empty_cursor_that_is_never_answered_ends_the_list(autojump_clock):
    async def request_page(params):
        return await trio.sleep_forever() if params else FIRST

    assert await read_pages(request_page, "items", source="shop") == FIRST["items"]


async def test_a_connection_lost_at_an_empty_cursor_is_no_end_of_the_list():
    async def request_page(params):
        if params:
            raise ConnectionLost("died")
        return FIRST

    with pytest.raises(ConnectionLost):
        await read_pages(request_page, "items", source="shop")
