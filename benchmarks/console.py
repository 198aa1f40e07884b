"""How long the console's views take to open, with 400 tools and 100,000 calls."""

import json
import subprocess
import time
from contextlib import closing
from pathlib import Path

from benchmarks.processes import scratch
from benchmarks.report import print_table, progress, spread
from benchmarks.routes import OUR_COMMAND, environment
from hermes_actors._store.engines.database import Database
from tests.console import large
from tests.console.browser import open_browser
from tests.support.gateway import write_config
from tests.support.peers import free_port
from tests.support.postgres import open_postgres, sql

ROUNDS = 5
# Each view's address, and what is on the screen once it has opened.
VIEWS = {
    "Overview, a day": ("overview", "figure"),
    "Overview, a month": ("overview?span=month", "figure"),
    "Tree": ("tree?source=many", ".instance"),
    "Tools": ("tools?tool=many.look_up_399", "form"),
    "Calls": ("calls", ".choice"),
    "Calls, a search by name": ("calls?search=mcp__many__look_up_7", ".choice"),
    "Calls, one agent's failures": ("calls?outcome=failed&agent=night", ".choice"),
    "The middle of a session of 5,000": (
        f"calls?session=the-long-one&call={large.id_of(large.LONG_SESSION[2500])}",
        ".timeline",
    ),
    "Approvals": ("approvals", ".empty"),
    "Audit": ("audit", ".events"),
}
# From the start of the navigation, so the page's own files count too.
WHEN_SHOWN = """(sign) => new Promise((done) => {
  const look = () =>
    document.querySelector(sign) ? done(performance.now()) : requestAnimationFrame(look);
  look();
})"""


def measure(folder: Path, url: str | None) -> dict[str, list[float]]:
    env = environment(folder) | ({"HERMES_ACTORS_STORE": url} if url else {})
    with closing(Database(Path(env["HERMES_ACTORS_HOME"]), url, patience=60)) as database:
        large.fill(database)
    if url:
        sql(url, "VACUUM ANALYZE")  # The server would have done so by itself, in time.
    config = write_config(folder, {"many": large.many_tools()})
    command = [OUR_COMMAND, "run", "--stdio", "--config", config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as gateway, open_browser() as browser:
        print('{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}', file=gateway.stdin, flush=True)
        gateway.stdout.readline()
        link = subprocess.check_output([OUR_COMMAND, "console", "--json"], env=env)
        (page := browser.new_page()).goto(json.loads(link)["url"])
        page.wait_for_selector("figure")
        base, taken = page.url.partition("#")[0], {name: [] for name in VIEWS}
        for _ in range(ROUNDS):
            for name, (place, sign) in VIEWS.items():
                page.goto("about:blank")
                time.sleep(0.2)
                page.goto(f"{base}#{place}", wait_until="commit")
                taken[name].append(page.evaluate(WHEN_SHOWN, sign))
        return taken


def main() -> None:
    with scratch() as folder, open_postgres(free_port()) as postgres:
        times = {}
        for store, url in {"SQLite": None, "PostgreSQL": postgres.new_database()}.items():
            progress(f"Filling {store}.")
            (place := folder / store).mkdir()
            times[store] = measure(place, url)
        rows = [[name, *(spread(each[name]) for each in times.values())] for name in VIEWS]
        print_table(["View, ms", *times], rows)


if __name__ == "__main__":
    main()
