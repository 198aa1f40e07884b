"""Work on hostile text grows in step with its length. It is counted, so no clock is involved."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outside import require

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
def test_hostile_text_takes_linear_work(tmp_path):
    require(shutil.which("valgrind"), "Valgrind is not installed")
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--log-file={tmp_path}/%p"]
    program = [sys.executable, Path(__file__).with_name("count_instructions.py")]
    command = [*counter, "--cachegrind-out-file=/dev/null", *program]
    pids = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "0"}))

    def instructions(pid):
        return int(
            re.search(r"refs: +(\S+)", (tmp_path / str(pid)).read_text())[1].replace(",", "")
        )

    growth = {}
    for case, processes in pids.items():
        short, middle, long = map(instructions, processes)
        # The third stretch of text costs what the second did, unless the work is quadratic.
        growth[case] = (long - middle) / (middle - short)
    assert [case for case, ratio in growth.items() if ratio > 1.1] == ["rescan '?'"]
