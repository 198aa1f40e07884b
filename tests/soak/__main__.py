"""Run the soak, and print its figures. The exit status is 1 if a check failed."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import trio

from .chance import choose_seed
from .run import soak
from .summary import summarize

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--seconds", type=float, default=60, help="how long the faults go on")
parser.add_argument(
    "--seed", type=int, default=choose_seed(), help="else SOAK_SEED, else a new one"
)
options = parser.parse_args()

say, folder = partial(print, flush=True), Path(tempfile.mkdtemp(prefix="soak-")).resolve()
say(f"Seed {options.seed}. If a check fails, the gateway's logs stay in {folder}")
outcome = trio.run(soak, folder, options.seed, options.seconds, say)
say(summarize(outcome))
if outcome.audit.findings:
    sys.exit(1)
shutil.rmtree(folder)
