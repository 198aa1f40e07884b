"""`gateway.search`, and the extras that it and scripts need."""

import os
import re
from importlib.util import find_spec

from attrs import evolve

from ..models import Search
from ..reader import Reader, keys_of, missing
from ..syntax.document import Node

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MODULES = {"search": "onnxruntime", "scripts": "pydantic_monty"}


def read_search(section: Node | None, reader: Reader) -> Search | None:
    if section is None or section.is_empty:
        return None
    entry = reader.known_keys(section, keys_of(Search)) if section.is_table else {"model": section}
    if "model" not in entry or entry["model"].is_empty:
        raise missing(section, "model")
    search, folder = reader.build(Search, entry), reader.path(entry["model"])
    if os.path.isdir(folder) or not _HUB_NAME.fullmatch(search.model):
        search = evolve(search, model=str(folder))
        if not (reader.origin.is_draft or os.path.isdir(folder)):
            advice = "is no folder, and no name such as Xenova/all-MiniLM-L6-v2"
            reader.warn(entry["model"], f"{advice}, so searches go by keywords alone")
    warn_of_missing_extra("search", section, reader)
    return evolve(search, environ=dict(reader.environ))


def warn_of_missing_extra(extra: str, node: Node, reader: Reader) -> None:
    if advice := how_to_install(extra):
        reader.warn(node, advice)


def how_to_install(extra: str) -> str | None:
    """Return the advice for an extra that is missing, or `None` if it is installed."""
    return None if find_spec(_MODULES[extra]) else f"needs `pip install 'hermes-actors[{extra}]'`"
