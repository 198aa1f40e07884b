"""Run many schedules: `python -m tests.simulation --count 100000`, or one again with `--first`."""

import argparse
import sys
from collections import Counter

from tests.simulation.schedule import run_schedule
from tests.simulation.world import simulating

parser = argparse.ArgumentParser()
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=1)
options = parser.parse_args()

tally, failures = Counter(), 0
with simulating():
    for seed in range(options.first, options.first + options.count):
        outcome = run_schedule(seed)
        tally += outcome.tally
        failures += bool(outcome.findings)
        for finding in outcome.findings:
            print(f"Seed {seed}: {finding}", flush=True)
if options.count == 1:
    print(*outcome.trace, sep="\n")
print(*(f"{count:>10,}  {what}" for what, count in sorted(tally.items())), sep="\n")
print(f"{failures} of {options.count:,} schedules failed.")
sys.exit(bool(failures))
