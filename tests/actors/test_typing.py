import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_a_wrong_message_is_a_type_error(pytestconfig):
    # Under --strict, an `ignore` that has no error to hide is itself an error.
    cache = pytestconfig.rootpath / ".mypy_cache"  # `make lint` has filled it.
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache]
    checked = subprocess.run(
        [*command, Path(__file__).with_name("mistyped.py")], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
