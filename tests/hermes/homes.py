"""Copies of the recorded homes, and a bridge on one."""

import json
import shutil
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

from hermes_actors import load_config, open_gateway

RECORDED = Path(__file__).with_name("recorded")
PIP = "agent:main:telegram:dm:100000001"
CLUB = "agent:main:telegram:group:-1000000000002:17"
SLACK = "agent:main:slack:group:C0FIXTURE01:1784540000.000100"
SESSIONS = {
    PIP: "20260720_091114_c7e19cc3",
    CLUB: "20260720_094354_6a08733a",
    SLACK: "20260720_093310_5822bdcb",
}


def copy_home(folder, name="hermes-home"):
    return Path(shutil.copytree(RECORDED / name, folder / name))


def connect(home):
    return closing(sqlite3.connect(home / "state.db", isolation_level=None))


def say(db, text, key=PIP, *, at=None, role="user"):
    query = "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, ?, ?, ?)"
    db.execute(query, (SESSIONS.get(key, key), role, text, at or time.time()))


class Bridge:
    def __init__(self, gateway):
        self.gateway, self.cursor = gateway, 0

    async def __call__(self, tool, /, agent=None, **arguments):
        return json.loads((await self.gateway.call(f"chats.{tool}", arguments, agent=agent)).text)

    async def next_event(self):
        event = (await self("events_wait", after_cursor=self.cursor))["event"]
        self.cursor = event["cursor"]
        return event

    async def texts_until(self, last):
        texts = []
        while (text := (await self.next_event())["content"]) != last:
            texts.append(text)
        return texts


def bridge_config(home, settings=None, servers=None, **keys):
    entry = {"name": "chats", "type": "bridge", "home": home, **keys}
    return load_config({"mcp_servers": servers, "gateway": {"tools": [entry], **(settings or {})}})


@asynccontextmanager
async def open_bridge(*arguments, on_send=None, **keys):
    async with open_gateway(bridge_config(*arguments, **keys), on_send=on_send) as gateway:
        yield Bridge(gateway)
