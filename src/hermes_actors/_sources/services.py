"""What one gateway lends to each of its sources."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from attrs import frozen

from .._catalog.catalog import Catalog
from .._config.models import Config
from .._observe.redaction import Redactor
from .._processes.reaper import Families
from .._wire.codec import Json


@frozen(kw_only=True)
class Services:
    config: Config
    home: Path
    catalog: Catalog
    families: Families
    redactor: Redactor
    on_sampling: Callable[[Json], Awaitable[Json]] | None = None
