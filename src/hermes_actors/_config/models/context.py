"""What changes how tools look to a model: overrides, and search by meaning."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from .access import NO_KEY


@frozen(kw_only=True)
class Override:
    """How one tool is shown. Rules, pins and records still go by the tool as its source has it."""

    name: str | None = None
    description: str | None = None
    annotations: Mapping[str, Any] = field(factory=dict)
    # Each is sent with every call, and is left out of the tool's schema.
    arguments: Mapping[str, Any] = field(factory=dict, repr=False)


# By the tool's own name.
Overrides = Mapping[str, Override]


@frozen(kw_only=True)
class Search:
    """The embedding model that ranks tools by meaning."""

    # An absolute path to a folder, or else a name at the model hub.
    model: str
    file: str | None = None
    # Where the hub's client finds its token, its cache and its proxy.
    environ: Mapping[str, str] = field(factory=dict, eq=False, repr=False, metadata=NO_KEY)
