"""A login at the terminal: the URL, the browser, and the address that is pasted back."""

import sys
from contextlib import suppress

import trio

from .._observe.terminal import printable
from .._platform.terminal import (
    has_browser,
    has_terminal,
    keys_unechoed,
    open_browser,
    read_keys,
    show,
)
from .._sources.oauth.login import LoginRequest

_SKIP_WORDS = ("skip", "cancel", "s", "n", "no", "q", "quit")
_MAX_LINE_BYTES = 64 * 1024
_END_OF_FILE, _ERASE, _ERASE_LINE = 4, (8, 127), 21


async def show_login(request: LoginRequest) -> None:
    if request.user_code is not None:
        await _show_code(request)
        return
    if not has_terminal():
        request.skip()
        return
    with keys_unechoed():
        _say(
            f"To log in to {request.server}, open this address:\n\n  {request.url}\n\n"
            "If the browser is on another machine, it will end at a page that does not load.\n"
            "Paste that page's address here. To go on without this server, type skip."
        )
        async with trio.open_nursery() as nursery:
            if has_browser():
                nursery.start_soon(_open_browser, request.url)
            await _take_answers(request)


async def _show_code(request: LoginRequest) -> None:
    """Nothing need be typed here, so this works with no terminal too."""
    text = (
        f"To log in to {request.server}, open this address on any device:\n\n  {request.url}\n\n"
        f"The code is {request.user_code}"
    )
    if not has_terminal():
        print(printable(text), file=sys.stderr, flush=True)
        return
    with keys_unechoed():
        _say(f"{text}\nTo go on without this server, type skip.")
        await _take_answers(request)


async def _take_answers(request: LoginRequest) -> None:
    line = bytearray()
    while True:
        _echo(line)
        for key in await read_keys() or [_END_OF_FILE]:
            if key == _END_OF_FILE:
                request.skip()
                return
            if key in b"\r\n":
                if _answer(request, line.decode(errors="replace").strip()):
                    return
                line.clear()
            elif key in _ERASE:
                del line[-1:]
            elif key == _ERASE_LINE:
                line.clear()
            elif len(line) < _MAX_LINE_BYTES:
                line.append(key)


def _answer(request: LoginRequest, line: str) -> bool:
    """Return whether that was an answer."""
    if line.lower() in _SKIP_WORDS:
        request.skip()
        return True
    try:
        request.submit(line.replace("\x1b[200~", "").replace("\x1b[201~", ""))
    except ValueError as error:
        if line:
            _say(f"\n{error}")
        return False
    return True


def _echo(line: bytearray) -> None:
    """What is pasted holds a secret, so only a skip word is shown as it is typed."""
    typed = line.decode(errors="replace")
    is_word = any(word.startswith(typed.lower()) for word in _SKIP_WORDS)
    shown = typed if is_word else f"({len(line)} characters)"
    show(f"\r> {'':20}\r> {shown}")


async def _open_browser(url: str) -> None:
    with suppress(OSError):
        await open_browser(url)


def _say(text: str) -> None:
    show(f"{printable(text)}\n")
    if not sys.stderr.isatty():
        print(printable(text), file=sys.stderr, flush=True)
