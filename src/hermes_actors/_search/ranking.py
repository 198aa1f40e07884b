"""The best tools for a query: by keywords, and fused with their meaning where there is a model."""

import heapq
import math
from collections.abc import Sequence
from typing import Literal
from weakref import WeakKeyDictionary

import trio

from .._catalog.catalog import Catalog
from .._catalog.tools import Tool
from .._config.models import Search
from .._platform.helpers import Helpers
from .._store.engines.database import Database
from . import keywords
from .meaning import Meaning

# A tool that has none of the words must be at least this near in meaning.
_LEAST_COSINE = 0.2

Method = Literal["keywords", "keywords and meaning"]


class Ranking:
    """It owns each catalog's index of keywords and, if it has `helpers`, the model."""

    def __init__(self, database: Database, helpers: Helpers | None) -> None:
        self._database, self._helpers = database, helpers
        self._meaning: Meaning | None = None
        self._indexes: WeakKeyDictionary[Catalog, tuple[Sequence[Tool], bytes]]
        self._indexes = WeakKeyDictionary()
        self._indexing = trio.Lock()

    async def use(self, search: Search | None) -> None:
        """Take up the model of a new configuration."""
        if (old := self._meaning) is not None and old.search != search:
            self._meaning = None
            await old.actor.stop()
        if self._meaning is None and search is not None and self._helpers is not None:
            self._meaning = Meaning(search, self._database, self._helpers)

    def expect(self, tools: Sequence[Tool]) -> None:
        """Get ready for a search among these."""
        if self._meaning is not None:
            self._meaning.prepare(list(map(keywords.in_words, tools)))

    async def best(
        self, queries: Sequence[str], among: Sequence[Tool], catalog: Catalog, limit: int
    ) -> tuple[list[list[Tool]], Method]:
        """Return the best for each query. `among` are some of the catalog's present tools."""
        every, cosines = catalog.tools(), None
        async with self._indexing:
            indexed, index = self._indexes.get(catalog, ((), b""))
            if indexed is not every:
                index = await trio.to_thread.run_sync(keywords.build_index, every)
                self._indexes[catalog] = every, index
        if self._meaning is not None and among:
            cosines = await self._meaning.compare(queries, list(map(keywords.in_words, among)))

        def rank(number: int, query: str) -> list[Tool]:
            found = {every[place]: it for place, it in keywords.score(index, query).items()}
            scores = {tool: found[tool] for tool in among if tool in found}
            if cosines is None:
                scores = _with_their_topic(scores)
            else:
                scores = _fused(scores, dict(zip(among, cosines[number], strict=True)))
            scores |= {tool: math.inf for tool in among if query in _names_of(tool)}
            return heapq.nlargest(limit, scores, key=scores.__getitem__)

        ranked = [await trio.to_thread.run_sync(rank, *each) for each in enumerate(queries)]
        return ranked, "keywords" if cosines is None else "keywords and meaning"


def _names_of(tool: Tool) -> tuple[str, ...]:
    return tool.shown_name, tool.listed_name, tool.shown_address


def _with_their_topic(scores: dict[Tool, float]) -> dict[Tool, float]:
    """With no model, the best match among a server's tools tells whether it is about the query."""
    best: dict[str, float] = {}
    for tool, score in scores.items():
        best[tool.source] = max(score, best.get(tool.source, 0))
    return {tool: score + best[tool.source] / 2 for tool, score in scores.items()}


def _fused(by_words: dict[Tool, float], by_meaning: dict[Tool, float]) -> dict[Tool, float]:
    """Standard scores keep how far ahead a tool is by either measure, which ranks would lose."""
    words = _standardised([by_words.get(tool, 0) for tool in by_meaning])
    meanings = _standardised(list(by_meaning.values()))
    return {
        tool: one + other
        for (tool, cosine), one, other in zip(by_meaning.items(), words, meanings, strict=True)
        if tool in by_words or cosine >= _LEAST_COSINE
    }


def _standardised(scores: list[float]) -> list[float]:
    mean = sum(scores) / len(scores)
    spread = math.sqrt(sum((it - mean) ** 2 for it in scores) / len(scores)) or 1
    return [(it - mean) / spread for it in scores]
