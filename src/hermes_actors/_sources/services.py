"""What one gateway lends to each of its sources."""

from pathlib import Path

from attrs import frozen

from .._catalog.catalog import Catalog
from .._config.models import Config
from .._observe.redaction import Redactor
from .._processes.reaper import Families


@frozen(kw_only=True)
class Services:
    config: Config
    home: Path
    catalog: Catalog
    families: Families
    redactor: Redactor
