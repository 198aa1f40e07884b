"""One matrix of faults on our gateway and on each rival. It fails if ours fails a cell."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from benchmarks import routes
from benchmarks.processes import Late, scratch, unwind_on_sigterm
from benchmarks.report import print_table, progress
from benchmarks.routes import HTTP, OURS, STDIO, Route
from benchmarks.trials import PATIENCE, TRIALS, Seen

ROUTES = [
    *(OURS[STDIO], OURS[HTTP], routes.AIO, routes.FASTMCP[STDIO], routes.HERMES),
    *(routes.MCP_HANGAR, routes.MCP_PROXY, routes.SUPERGATEWAY),
]
_WORKERS = 3  # Much of a trial is waiting.


def run_trial(fault: str, route: Route) -> Seen:
    """A worker runs one at a time, so all that descends from it is this trial's."""
    with scratch() as folder:
        try:
            seen = TRIALS[fault](route, folder)
        except (Late, ConnectionError) as error:
            progress(" ".join(getattr(error, "__notes__", [])))
            seen = Seen(f"could not be tried: {error}", False)
    progress(f"{fault}; {route}: {seen.text}")
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the rivals out")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the faults with this in their name"
    )
    options = parser.parse_args()
    chosen = [route for route in ROUTES if route.is_ours or not options.alone]
    if not (faults := [name for name in TRIALS if options.only.lower() in name.lower()]):
        parser.error(f"no fault has {options.only!r} in its name. They are: {'; '.join(TRIALS)}")
    cells = [(fault, route) for fault in faults for route in chosen]
    unwind_on_sigterm()
    with ProcessPoolExecutor(_WORKERS) as workers:
        seen = dict(zip(cells, workers.map(run_trial, *zip(*cells, strict=True)), strict=True))

    def cell(it: Seen) -> str:
        return it.text if it.is_sound else f"**{it.text}**"

    head = ["Fault", *(f"{route.gateway}, {route.front.split()[0]}" for route in chosen)]
    print_table(head, ([fault, *(cell(seen[fault, it]) for it in chosen)] for fault in faults))
    print(f"Bold marks harm. A gateway had {PATIENCE} s to recover, or to clean up.")
    failed = [
        f"{fault} ({it})" for fault, it in cells if it.is_ours and not seen[fault, it].is_sound
    ]
    if failed:
        raise SystemExit(f"Our gateway failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
