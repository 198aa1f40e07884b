"""Telling systemd how the gateway is doing, where it asks to be told."""

import os
import socket
from contextlib import suppress


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            # A leading @ stands for Linux's abstract namespace.
            manager.sendto(state.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
