"""What a response's headers say of its other pages. Without that, page one would look whole."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote_plus

import httpx2

from ..._http.client import origin_of
from .operation import Operation

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*)')
_IS_NEXT = re.compile(r';\s*rel\s*=\s*(?:next\b(?!-)|"(?:[^"]*\s)?next[\s"])', re.IGNORECASE)
_ABOUT_PAGES = re.compile(
    r"content-range|(x-)?(wp-|ms-|paging-)?("
    r"total(-?(count|pages|results|items|records|entries))?|(result|record|item|page)s?-count"
    r"|(next|per|current)-page(-token)?|page|pagination(-.+)?|(next-)?cursor|next-(token|offset)"
    r"|continuation(-?token)?|has-(more|next(-page)?))|x-count"
)


def paging_note(
    response: httpx2.Response, operation: Operation, redact: Callable[[str], str]
) -> str:
    """Return the words for the model, which are none if the headers do not speak of pages."""
    lines = [
        f"{name}: {it}" for name, it in response.headers.items() if _ABOUT_PAGES.fullmatch(name)
    ]
    if link := next(_next_links(response), None):
        lines = [*_directions(link, response.request.url, operation, redact), *lines]
    return redact("\n".join(["[Paging, from the response's headers]", *lines])) if lines else ""


def _next_links(response: httpx2.Response) -> Iterator[str]:
    for target, details in _LINK.findall(response.headers.get("link", "")):
        if _IS_NEXT.search(details):
            yield target


def _directions(
    link: str, sent: httpx2.URL, operation: Operation, redact: Callable[[str], str]
) -> Iterator[str]:
    """A model cannot open an address, so it is told which of its arguments to change."""
    try:
        url = sent.join(link).copy_with(userinfo=b"")
    except (httpx2.InvalidURL, ValueError):
        yield "This is not the last page."
        return
    # An API may repeat our key in its link, and escape it in a way of its own.
    pairs = url.query.decode().split("&")
    kept = [pair for pair in pairs if redact(text := unquote_plus(pair)) == text]
    url = url.copy_with(query="&".join(kept).encode() or None)
    yield f"This is not the last page. The next is at {url}"

    safe = {own: name for name, own in operation.own_names.items()}
    arguments = {it.name: it.argument for it in operation.parameters if it.place == "query"}
    changed = [key for key in url.params if url.params.get_list(key) != sent.params.get_list(key)]
    is_callable = operation.takes_any_query or arguments.keys() >= set(changed)
    if changed and is_callable and origin_of(url) == origin_of(sent):
        names = {key: arguments.get(key, key) for key in changed}
        changes = [f"{safe.get(name, name)} = {url.params[key]}" for key, name in names.items()]
        yield f"To get it, call again with {', '.join(changes)}"
