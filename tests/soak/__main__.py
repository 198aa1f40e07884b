"""Run the soak, and print its figures. The exit status is 1 if a check failed, or was left out."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import trio

from .chance import choose_seed
from .run import PARTS, soak
from .summary import summarize

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--seconds", type=float, default=60, help="how long the faults go on")
parser.add_argument(
    "--seed", type=int, default=choose_seed(), help="else SOAK_SEED, else a new one"
)
parser.add_argument("--part", choices=PARTS, help="run this one alone")
options = parser.parse_args()

say, folder = partial(print, flush=True), Path(tempfile.mkdtemp(prefix="soak-")).resolve()
say(f"Seed {options.seed}. If a check fails, the gateways' logs stay in {folder}")
parts = [options.part] if options.part else PARTS
outcome = trio.run(soak, folder, options.seed, options.seconds, say, parts)
say(summarize(outcome))
if outcome.findings or outcome.left_out:
    sys.exit(1)
shutil.rmtree(folder)
