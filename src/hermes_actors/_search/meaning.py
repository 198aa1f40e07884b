"""The actor that keeps an embedding model running, and the vectors of the tools.

Nothing depends on it. While the model loads, is down or has yet to see some tool, a search is told
so, and goes by keywords alone.
"""

import base64
import hashlib
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import trio
from attrs import frozen

from .._config.entries.context import how_to_install
from .._config.models import Search
from .._platform.environment import inherited
from .._platform.helpers import Helper, Helpers
from .._protocol.codec import encode
from .._store.engines.connection import StoreError
from .._store.engines.database import Database
from .._store.tables import vectors as table
from ..actors import ActorError, Backoff, Context, Outage, Ref, Reply

# With more tools than this, a search goes by keywords alone.
MAX_TEXTS = 20_000
_BATCH = 64
_PATIENCE_SECONDS = 2
# Loading may take a download.
_LOAD_SECONDS, _TEXT_SECONDS = 1800, 30
_BACKOFF = Backoff(initial=2, park_after=4, probe_interval=300)
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


@frozen
class Embed:
    reply: Reply[list[bytes]]
    texts: Sequence[str]


class Meaning:
    """One model, from the reload that names it until the one that names another."""

    def __init__(self, search: Search, database: Database, helpers: Helpers) -> None:
        self.search = search
        self._database, self._helpers = database, helpers
        # The least recently wanted comes first.
        self._vectors: OrderedDict[str, bytes] = OrderedDict()
        self._wanted: dict[str, None] = {}
        self._digest = b""
        self._is_ready = False
        self._changes = trio.lowlevel.ParkingLot()
        self._turn = trio.Lock()
        self.actor: Ref[Embed] = helpers.supervisor.spawn_nowait(
            self._run, name="search", backoff=_BACKOFF
        )

    def prepare(self, texts: Collection[str]) -> None:
        """Have their vectors made, in the background."""
        for text in texts if len(texts) <= MAX_TEXTS else ():
            if text in self._vectors:
                self._vectors.move_to_end(text)
            elif len(self._wanted) < MAX_TEXTS:
                self._wanted[text] = None
        self._changes.unpark_all()

    async def compare(
        self, queries: Sequence[str], texts: Sequence[str]
    ) -> list[list[float]] | None:
        """For each query, its cosine with each text. `None` if that cannot be had in a moment."""
        self.prepare(texts)
        with trio.move_on_after(_PATIENCE_SECONDS), suppress(ActorError):
            while self._is_ready and not self._wanted.keys().isdisjoint(texts):
                await self._changes.park()
            if self._is_ready and all(text in self._vectors for text in texts):
                known = [self._vectors[text] for text in texts]
                asked = await self.actor.ask(Embed, queries)
                return await trio.to_thread.run_sync(_cosines, asked, known, abandon_on_cancel=True)
        return None

    async def _run(self, ctx: Context[Embed]) -> None:
        ctx.ready()
        if advice := how_to_install("search"):
            raise Outage(f"search by meaning {advice}")
        env = inherited(self.search.environ, ["HF_*"]) | _NO_TELEMETRY
        script = Path(__file__).with_name("embedder.py")
        async with self._helpers.open("search", script, env) as helper:
            digest = await self._ask(helper, [self.search.model, self.search.file], _LOAD_SECONDS)
            if digest != self._digest:  # Its folder may hold another model by now.
                self._digest, self._vectors = digest, OrderedDict()
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._index, helper)
                    nursery.start_soon(self._answer, ctx, helper)
                    self._is_ready = True
                    raise await helper.wait_ended()
            finally:
                self._is_ready = False
                self._changes.unpark_all()

    async def _answer(self, ctx: Context[Embed], helper: Helper) -> None:
        async for request in ctx:
            vectors = [await self._ask(helper, text) for text in request.texts]
            request.reply.send(list(map(base64.b64decode, vectors)))

    async def _index(self, helper: Helper) -> None:
        while True:
            while not self._wanted:
                await self._changes.park()
            keys = {text: self._key_of(text) for text in islice(self._wanted, _BATCH)}
            stored: dict[str, str] = {}
            with suppress(StoreError):
                stored = await self._database.run(table.load, keys.values())
            made = {
                key: (await self._ask(helper, text)).decode()
                for text, key in keys.items()
                if key not in stored
            }
            with suppress(StoreError):
                if made:
                    await self._database.run(table.save, made)
            for text, key in keys.items():
                self._vectors[text] = base64.b64decode(stored.get(key) or made[key])
                del self._wanted[text]
            while len(self._vectors) > MAX_TEXTS:
                self._vectors.popitem(last=False)
            self._changes.unpark_all()

    def _key_of(self, text: str) -> str:
        return hashlib.sha256(self._digest + encode(text)).hexdigest()[:32]

    async def _ask(self, helper: Helper, value: object, seconds: float = _TEXT_SECONDS) -> bytes:
        async with self._turn:
            with trio.move_on_after(seconds):
                await helper.send(encode(value))
                return await helper.receive()
        raise Outage(f"its process has not answered in {seconds} s")


def _cosines(asked: list[bytes], known: list[bytes]) -> list[list[float]]:
    import numpy as np

    queries, tools = (
        np.frombuffer(b"".join(it), "<f2").reshape(len(it), -1).astype(np.float32)
        for it in (asked, known)
    )
    return list(np.einsum("qd,td->qt", queries, tools).tolist())
