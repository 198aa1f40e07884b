"""What sources and projects are called in addresses, and in the store."""

import hashlib
import re
from pathlib import Path


def source_name(entry_name: str) -> str:
    """A tool's address is `<source>.<original name>`, so a source's name has no dot."""
    return entry_name.replace(".", "_")


def project_label(project: Path) -> str:
    """What a project is stored as. It tells two apart, but not where either is."""
    name = re.sub(r"[^\w-]", "_", project.name, flags=re.ASCII)
    return f"{name}-{hashlib.sha256(bytes(project)).hexdigest()[:6]}"
