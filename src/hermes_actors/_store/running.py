"""The gateways of this home that take commands."""

from pathlib import Path

from .._home import find_home
from .leases import Lease, Leases


def running_gateways() -> list[Lease]:
    leases = Leases(find_home())
    return [lease for lease in leases.living() if leases.socket_path(lease.id).exists()]


def newest_gateway(path: Path | None) -> Lease | None:
    """Return the newest gateway that runs in this home, and on `path` if that is given."""
    for lease in reversed(running_gateways()):
        if path is None or Path(lease.config or "").resolve() == path.expanduser().resolve():
            return lease
    return None
