"""From a file as someone saved it to the models that the gateway runs on.

The steps, which `loading` strings together:

    locating       which file
    files          its bytes, as text
    parsing        YAML, JSON or TOML, as a `document`: text as typed, and a line for each key
    sections       where this host keeps its servers
    dialects       one entry, in our spelling
    structuring    typed values, with `variables` filled in as each is read
    servers        with `stdio` and `remote`; and `access`, for agents and policies
    screening      with `self_start`: what must not be started

`pushed` does the same for a configuration in a shared store.

No message quotes a value from the file, since any value may be a secret.
"""

from .loading import load_config
from .models import Config
from .entries.screening import child_mark

__all__ = ["Config", "child_mark", "load_config"]
