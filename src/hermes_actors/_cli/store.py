"""`store copy`: from a home's own store to the one that replicas share."""

from contextlib import closing
from typing import Annotated

import trio
import typer
from attrs import asdict

from .._errors import GatewayError
from .._home import find_home
from .._store import copying
from .._store.engines.database import Database
from .._store.engines.sqlite import state_path
from .._store.leases import Lease, Leases
from .._store.logins import LoginFiles
from .._store.store import logins_in
from .._store.tables import agents
from .lookup import find_store, open_database, require_store
from .options import ConfigOption, JsonOption, StoreOption, use_store
from .output import print_json, print_table


def copy(
    url: Annotated[
        str | None, typer.Argument(callback=use_store, help="The same as --store.")
    ] = None,
    path: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    home, shared = find_home(), require_store(find_store(path))
    for lease in Leases(home).living():
        if lease.store is None:
            raise GatewayError(
                f"the gateway with pid {lease.pid} is using this home. Stop it first"
            )
    if not state_path(home).exists() and not trio.run(LoginFiles(home).keys):
        raise GatewayError(f"{home} has nothing to copy. Is HERMES_ACTORS_HOME right?")
    with closing(Database(home)) as source, open_database(shared) as target:
        logins = logins_in(target, Lease().id, shared.keys)
        counts = {"logins": trio.run(copying.move_logins, LoginFiles(home), logins)}
        for table in copying.TABLES:
            counts[table] = source.run_blocking(copying.copy_table, table, target)
        target.run_blocking(agents.note_revised)
    if as_json:
        print_json({kind: asdict(count) for kind, count in counts.items()})
    else:
        rows = [(kind, count.copied, count.there_already) for kind, count in counts.items()]
        print_table(["", "copied", "there already"], rows)
