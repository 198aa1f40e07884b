"""`console`."""

import sys
import webbrowser
from contextlib import suppress
from pathlib import Path

from .._platform.terminal import has_browser
from .output import print_json
from .running import choose_gateway, request


def open_console(gateway: str | None, config: Path | None, *, as_json: bool) -> None:
    link = request(choose_gateway(gateway, config, may_guess=True), "console", {}, timeout=30)
    if as_json:
        print_json(link)
        return
    print(link["url"], flush=True)
    print(f"This link works once, within {link['seconds'] // 60} minutes.", file=sys.stderr)
    if sys.stdout.isatty() and has_browser():
        with suppress(webbrowser.Error, OSError):
            webbrowser.open(link["url"])
