import subprocess
import sys
from pathlib import Path

import attrs
import pytest

from hermes_actors.testing import FaultyServer
from tests.testing.bare_client import spawn

MANUAL = Path(__file__).parents[2] / "docs/testing.md"


def test_the_package_does_not_need_pytest():
    code = "import sys, hermes_actors.testing; print('pytest' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_server_imports_only_the_standard_library():
    python, *args = FaultyServer().command
    finished = subprocess.run(
        [python, "-X", "importtime", *args], input="", capture_output=True, text=True, check=True
    )
    rows = finished.stderr.splitlines()[1:]
    packages = {row.rpartition("|")[2].strip().partition(".")[0] for row in rows}
    assert packages - sys.stdlib_module_names == {"_server"}


def test_an_entry_has_the_command_and_the_extra_keys():
    server = FaultyServer(stderr="${NOT_A_VARIABLE}")
    program, *args = server.command
    assert server.entry(timeout=5) == {"command": program, "args": args, "timeout": 5}
    assert "$" not in args[-1]


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ({"era": "new"}, "'era' must be in"),
        ({"on_ping": "null_id"}, "'on_ping' must be in"),
        ({"page_size": 0}, "'page_size' must be >= 1"),
        ({"fail_starts": 1}, "needs journal"),
        ({"grandchild_holds_stdout": True}, "need grandchild="),
        ({"tools": {"name": "one"}}, "list of tool definitions"),
        ({"tools": [object()]}, "not JSON serializable"),
    ],
)
def test_a_bad_script_is_refused_before_anything_starts(script, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        FaultyServer(**script)


def test_reading_needs_a_journal():
    with pytest.raises(ValueError, match="journal=PATH"):
        FaultyServer().starts()


def test_the_manual_names_every_option_and_tool():
    manual = MANUAL.read_text()
    with spawn(FaultyServer()) as client:
        tools = [tool["name"] for tool in client.request("tools/list")["result"]["tools"]]
    assert [name for name in attrs.fields_dict(FaultyServer) if f"`{name}`" not in manual] == []
    assert [name for name in tools if f"`{name}(" not in manual] == []
