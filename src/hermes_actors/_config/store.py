"""`gateway.store`, and the key to the logins in it."""

import re
from collections.abc import Mapping

from .._errors import ConfigError
from .._home import STORE_VARIABLE
from .document import Node
from .models import SharedStore
from .structuring import Reader

_KEY_VARIABLE = "HERMES_ACTORS_STORE_KEY"
_SHORTEST_KEY = 32
# With the name of a driver, as SQLAlchemy writes it.
_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.I)


def read_store(node: Node | None, reader: Reader, environ: Mapping[str, str]) -> SharedStore | None:
    if url := environ.get(STORE_VARIABLE, "").strip():
        node = Node("", f"--store or {STORE_VARIABLE}")
    elif node is None and STORE_VARIABLE in reader.variables and STORE_VARIABLE not in environ:
        advice = f"it counts only in the environment; write `gateway.store: ${{{STORE_VARIABLE}}}`"
        reader.warn(Node("", f"{STORE_VARIABLE} in .env"), advice)
        return None
    elif node is None or reader.origin.is_draft or node.is_empty or not (url := reader.word(node)):
        return None
    if not (scheme := _SCHEME.match(url)):
        raise node.error("must start with postgresql://. Without it, SQLite in the home is used")
    keys = (reader.variables.get(_KEY_VARIABLE) or "").replace(",", " ").split()
    if any(len(key) < _SHORTEST_KEY for key in keys):
        raise ConfigError(
            f"{_KEY_VARIABLE} is too short: a key has at least {_SHORTEST_KEY} characters. Make "
            "one with `openssl rand -hex 32`"
        )
    reader.secrets.search(url)
    for key in keys:
        reader.secrets.add(key)
    return SharedStore(f"postgresql://{url[scheme.end() :]}", tuple(keys))
