"""An entry's `isolation`. Any doubt refuses the entry, so that it never runs bare by mistake."""

import os

from attrs import evolve

from .dialects import Entry
from .models import Isolation
from .spelling import FALSE, TRUE, fold, put
from .structuring import Reader, keys_of

_LISTS = ("read", "write", "engine")
_CONFINING = ("read", "write", "network", "memory_mb", "max_processes")


def read_isolation(entry: Entry, reader: Reader, default: str) -> Isolation:
    node = entry.get("isolation")
    keys = {} if node is None else {"type": node}
    if node is not None and node.is_table:
        keys = reader.known_keys(node, keys_of(Isolation))
    if "image" in entry:
        put(keys, "image", entry["image"])
    keys = {key: value for key, value in keys.items() if not value.is_null}
    if not keys:
        return Isolation(type="inline" if default == "inline" else "process")
    place = node or entry["image"]
    if "type" not in keys:
        keys["type"] = place.holding("container" if "image" in keys else "sandbox")
    elif (word := fold(reader.word(keys["type"]))) in {*TRUE, *FALSE, "none"}:
        keys["type"] = keys["type"].holding("sandbox" if word in TRUE else default)

    isolation = reader.build(Isolation, {k: v for k, v in keys.items() if k not in _LISTS})
    if (isolation.type == "container") != bool(isolation.image):
        raise place.error("`container` and an `image` go together; give both or neither")
    if isolation.image and isolation.image.startswith("-"):
        raise keys["image"].error("is not the name of an image")
    for key in keys.keys() & _CONFINING if not isolation.confines else ():
        raise keys[key].error("has an effect only in a `sandbox` or a `container`")
    grants = {}
    for key in ("read", "write"):
        items = keys[key].items() if key in keys else []
        grants[key] = tuple(map(reader.path, items))
        for item, path in zip(items, grants[key], strict=True):
            reader.file(item, path, os.path.exists)
    words = keys["engine"].items() if "engine" in keys else []
    engine = tuple(map(reader.word, words))
    return evolve(isolation, read=grants["read"], write=grants["write"], engine=engine)
