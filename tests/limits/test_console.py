"""How much the console offers and shows."""

import json
import shutil
import subprocess
from contextlib import closing
from importlib.resources import files
from types import SimpleNamespace

import pytest

from hermes_actors._admin.console import history, tree
from hermes_actors._admin.console.visit import Visit
from hermes_actors._config.models import OWNER
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import calls
from tests.support import peers

KINDS = """
import { fieldOf } from "./schema.js";
let field = fieldOf({ type: "object", properties: { a: { $ref: "#" } } });
const kinds = [];
while (field.kind === "object") kinds.push(([field] = field.members())[0].kind);
console.log(JSON.stringify(kinds));
"""


@pytest.mark.parametrize("count", [1000, 1001])
async def test_a_filter_offers_1000_values(home, count):
    def row(name):
        record = dict.fromkeys(["request_id", "agent", "client", "project"], name)
        record |= {"tool": "a.x", "outcome": "ok", "count": 1, "tokens": 3}
        record |= {"gateway": "", "session_id": "", "script": None}
        return calls.as_row(record, json.dumps(record).encode(), (1000, 1001), 1)

    names = [f"{number:04}" for number in range(count)]
    with closing(Database(home)) as database:
        await database.run(calls.save, list(map(row, names)))
        offered = await history.callers(SimpleNamespace(history=database))
    assert offered["agent"] == offered["client"] == offered["project"] == names[:1000]


@pytest.mark.slow
async def test_a_source_shows_40_lines_of_its_log(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        await gateway.wait_started()
        [instance] = gateway._core.clients.pools["one"].instances
        await instance.log.flush()
        visit = Visit(gateway._core, OWNER, None, SimpleNamespace(describe=lambda _: None), None)
        for count in (40, 41):
            lines = [f"line {number}" for number in range(count)]
            rig.log_path("one").write_text("".join(f"{line}\n" for line in lines))
            [source] = (await tree.sources(visit, opened="one"))["sources"]
            assert source["log"].splitlines() == lines[-40:]


@pytest.mark.slow
def test_a_form_has_12_levels(tmp_path):
    page = shutil.copytree(files("hermes_actors._admin.console") / "page", tmp_path / "page")
    (page / "package.json").write_text('{"type": "module"}')
    (page / "kinds.js").write_text(KINDS)
    kinds = subprocess.check_output([peers.node(), page / "kinds.js"], timeout=60)
    assert json.loads(kinds) == ["object"] * 12 + ["json"]
