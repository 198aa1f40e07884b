import subprocess
import sys

import pytest

from tests.support.peers import ROOT


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        ("examples/counter.py", [], "after the restart: 0.0"),
        ("benchmarks/stdio_front.py", ["--calls=100", "--rounds=1"], "| stdio front |"),
    ],
)
def test_a_script_runs(script, arguments, expected):
    done = subprocess.run(
        [sys.executable, ROOT / script, *arguments], capture_output=True, text=True, check=True
    )
    assert expected in done.stdout
