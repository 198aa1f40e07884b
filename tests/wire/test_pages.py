import pytest

from hermes_actors._protocol.pages import MAX_ITEMS, MAX_PAGES, read_pages


async def read(make_page):
    asked = []

    async def request_page(params):
        asked.append(params)
        return make_page(len(asked) - 1)

    return await read_pages(request_page, "items", source="shop"), asked


@pytest.mark.parametrize("end", [{}, {"nextCursor": None}, {"nextCursor": ""}])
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
