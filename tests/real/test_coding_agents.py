"""Real coding agents in two projects at once, before and after `import` and `wire`."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.real.agents import HOSTS, PROJECTS, chores, projects_servers, users_servers
from tests.real.thrifty import OTHERS
from tests.support import peers

pytestmark = pytest.mark.slow


def tools_in(request):
    """Whole definitions, by name. Those of Codex are namespaces, with a server's instructions."""
    return {it.get("function", it).get("name", it.get("type")): it for it in request["tools"]}


def prompt_in(request):
    messages = request.get("messages") or request["input"]
    return [request.get("system"), *(it["content"] for it in messages)]


@pytest.mark.timeout(480)
@pytest.mark.parametrize("name", HOSTS)
def test_moving_in_changes_nothing_for_the_model_and_keeps_projects_apart(name, tmp_path):
    host = HOSTS[name]
    _ = host.program(), users_servers(), projects_servers(tmp_path)  # These skip if missing.
    command = [*peers.namespace(tmp_path), sys.executable, "-m", "tests.real.agents", name]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    report = json.loads((tmp_path / "report.json").read_text())
    rounds = report["rounds"]

    for project in PROJECTS:
        direct = rounds["direct"][project]["sent"]
        offered = json.dumps(direct["tools"])
        assert ("create_table" in offered, "write_query" in offered) == (True, False)
        # Hermes passes no server's instructions on.
        assert ("Server Instructions" in json.dumps(direct)) == (name != "hermes")
        own = [project]
        for when, each in rounds.items():
            sent, results, effects = (each[project][it] for it in ("sent", "results", "effects"))
            assert tools_in(sent) == tools_in(direct), when
            assert prompt_in(sent) == prompt_in(direct), when
            # The table is there only if the call that would have dropped it was denied.
            expected = {"files": own, "commits": own, "tables": own}
            assert effects == expected | {"files_by_roots": own * host.has_roots}, (when, results)
            assert re.findall(r"(shop|blog)=1", results["cookies"]) == own, when

    # None of that proves anything unless the calls went through the gateway.
    allowed = [tool for key, (_, tool, _) in chores(host, "", "").items() if key != "denied"]
    carried = Counter(it["tool"].partition(".")[2] for it in report["calls"])
    del carried["read_query"]  # Hermes takes an unknown tool for the one with the nearest name.
    assert carried == Counter(allowed * len(PROJECTS) * (len(rounds) - 1))


@pytest.mark.parametrize("name", ["codex", "claude-code"])
def test_a_host_shows_every_name_and_searches_reads_a_handle_and_runs_a_script(name, tmp_path):
    _ = HOSTS[name].program(), peers.filesystem_server()  # These skip if missing.
    command = [*peers.namespace(tmp_path), sys.executable, "-m", "tests.real.thrifty", name]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    report = json.loads((tmp_path / "report.json").read_text())
    assert re.findall(r"do_the_chore_number_\d+", report["tools"]) == sorted(OTHERS)
    found, preview, lines, answer = report["results"]
    assert "path: string" in found
    assert ("FATAL" in preview, len(preview) < 6000) == (False, True)
    assert "FATAL the disk is full" in lines
    assert "200 errors" in answer
    assert (tmp_path / "shop/count.txt").read_text() == "200"
