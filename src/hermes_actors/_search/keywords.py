"""Ranking tools for a query, with SQLite's FTS5. Both functions block.

FTS5 knows neither `camelCase` nor scripts that have no spaces, so the words are cut here. A run of
such a script becomes its characters and each pair of neighbours, which needs no dictionary.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

from .._catalog.tools import Tool
from .._protocol.codec import as_object

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_RUN = re.compile(rf"(?P<unspaced>[{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLERS = frozenset(
    """a about all also an and any are as at be been by can could do each for from has have how i if
    in into is it its me my no not of on or our please should so some such than that the their them
    then there these they this to use used using was we were what when where which who will with
    would you your""".split()  # noqa: SIM905
)
_MAX_CHARACTERS = 4000
_MAX_TERMS = 64
_WEIGHTS = "6, 2, 1"


def build_index(tools: Sequence[Tool]) -> bytes:
    """The index is returned as bytes, so that any number of threads can search it at once."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(
            """CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, content='',
            tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
        )
        rows = ((place, *map(_spaced, _texts(tool))) for place, tool in enumerate(tools))
        db.executemany(
            "INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)", rows
        )
        db.commit()
        return db.serialize()


def score(index: bytes, query: str) -> dict[int, float]:
    """Score each tool that has any of the words, by its place in the index. More is better."""
    words = list(dict.fromkeys(_words(query)))
    terms = ([word for word in words if word not in _FILLERS] or words)[:_MAX_TERMS]
    if not terms:
        return {}
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(index)
        statement = f"SELECT rowid, -bm25(tools, {_WEIGHTS}) FROM tools(?)"
        # Each is quoted, and holds only letters and digits, so none is taken for syntax.
        rows = db.execute(statement, [" OR ".join(f'"{term}"' for term in terms)])
        return dict(rows)


def in_words(tool: Tool) -> str:
    """Return the text by which an embedding model knows a tool."""
    name = " ".join(_HUMP.split(re.sub(r"[\W_]+", " ", tool.shown_address)))
    return f"{name}: {tool.definition.get('description', '')}"[:_MAX_CHARACTERS]


def _texts(tool: Tool) -> tuple[str, str, str]:
    definition = tool.definition
    properties = as_object(definition["inputSchema"].get("properties"))
    parameters = (f"{key} {as_object(it).get('description', '')}" for key, it in properties.items())
    name = f"{tool.shown_address} {definition.get('title', '')}"
    return name, definition.get("description", ""), " ".join(parameters)


def _spaced(text: str) -> str:
    return " ".join(_words(text))


def _words(text: str) -> Iterator[str]:
    for match in _RUN.finditer(text[:_MAX_CHARACTERS]):
        if run := match["unspaced"]:
            yield from (*run, *(run[start : start + 2] for start in range(len(run) - 1)))
        else:
            parts = _HUMP.split(match[0])
            yield from map(str.lower, dict.fromkeys([*parts, match[0]]))
