"""The real servers, and what is asked of each beyond what is asked of all."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing

from attrs import Factory, frozen

from tests.support import peers
from tests.support.peers import call_step

# The namespace has a loopback of its own, so any port is free there.
PORT = 3000
DATE = r"\d{4}-\d\d-\d\d"
WEEKDAY = r"[A-Z][a-z]+day"
TIME = DATE + r"T\d\d[:-]\d\d[:-]\d\d(?:[.-]\d+)?"
CLOCK = r"\d+:\d\d:\d\d\s[AP]M"
TASK_ID = r'"taskId":[\w-]+'
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
PAGE = "data:text/html,<title>Shop</title><h1>Shop</h1><script>console.log('ready')</script>"
GIT_ENV = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in [("NAME", "a"), ("EMAIL", "a@example.com"), ("DATE", "1700000000 +0000")]
}


@frozen(kw_only=True)
class Server:
    """It runs in a scratch folder, which `prepare` fills anew for each session."""

    command: Callable[[], list[str]] | None = None
    env: dict = Factory(dict)
    prepare: Callable = lambda folder: None
    # What listens on PORT. With no `command`, that is the server itself.
    listener: Callable[[], list[str]] | None = None
    # Each must succeed directly, unless it is marked `failing`.
    steps: list[dict] = Factory(list)
    # The tools whose arguments are generated. They touch nothing but scratch files.
    generated: str = ""
    # Values for the arguments that a word would not fit: by name, or by "tool.name".
    known: dict[str, list] = Factory(dict)
    # What differs even between two direct runs. See `comparison.masked`.
    varying: dict[str, str] = Factory(dict)


def step(method, params=None):
    return {"method": method, "params": params}


def calls(prefix, names):
    return [call_step(prefix + name) for name in names.split()]


def failing(step):
    return step | {"fails": True}


def only(sdk, *steps):
    return [each | {"sdk": sdk} for each in steps]


def told(notification):
    return step("waitForNotification", f"notifications/{notification}")


def completion(reference, name, value):
    return step("complete", {"ref": reference, "argument": {"name": name, "value": value}})


def write_files(folder):
    (folder / "sub").mkdir()
    for name in ("a.txt", "sub/b.txt"):
        (folder / name).write_text("alpha\nBeta two\ngamma-é☃\n5\n", encoding="utf-8")


def make_repository(folder):
    write_files(folder)
    env = {"PATH": os.environ["PATH"], **GIT_ENV}
    for words in ("init --quiet --initial-branch main", "add .", "commit --quiet --message first"):
        subprocess.run(["git", *words.split()], cwd=folder, env=env, check=True)
    (folder / "a.txt").write_text("alpha\nchanged\n")


def make_database(folder):
    with closing(sqlite3.connect(folder / "data.db")) as database:
        database.executescript("CREATE TABLE t (n, s); INSERT INTO t VALUES (1, 'é'), (2.5, NULL)")


ADA = {"name": "Ada", "entityType": "person", "observations": ["alpha"]}
RESEARCH = {"name": "simulate-research-query", "arguments": {"topic": "python", "ambiguous": True}}
DOCUMENT = {"uri": "demo://resource/static/document/architecture.md"}

SERVERS = {
    "filesystem": Server(
        command=lambda: peers.filesystem_server("."),
        prepare=write_files,
        steps=[
            call_step("list_allowed_directories"),
            call_step("edit_file", path="a.txt", edits=[{"oldText": "alpha", "newText": "omega"}]),
            call_step("write_file", path="big.txt", content="é☃\n" * 100_000),
            call_step("read_text_file", path="big.txt"),
            call_step("move_file", source="big.txt", destination="sub/big.txt"),
            failing(call_step("read_text_file", path="absent.txt")),
        ],
        generated="""read_text_file read_media_file read_multiple_files write_file edit_file
            create_directory list_directory list_directory_with_sizes directory_tree
            search_files""",
        known={
            "path": [".", "sub"],
            "paths": [["a.txt", "absent.txt"]],
            "create_directory.path": ["new", "sub/new"],
            "tail": [],  # The server refuses it together with `head`.
            "pattern": ["**/*.txt"],
            "edits": [[{"oldText": "5", "newText": "5 and 6"}]],
            "write_file.path": ["c.txt"],
            **{
                f"{tool}.path": ["a.txt", "sub/b.txt"]
                for tool in ("read_text_file", "read_media_file", "edit_file")
            },
        },
    ),
    "memory": Server(
        command=peers.memory_server,
        env={"MEMORY_FILE_PATH": "{folder}/graph.jsonl"},
        steps=[call_step("create_entities", entities=[ADA])],
        known={"entityName": ["Ada"], "from": ["Ada"], "entityNames": [["alpha", "5"]]},
        generated="""create_entities create_relations add_observations search_nodes open_nodes
            read_graph delete_observations delete_relations delete_entities""",
    ),
    "everything": Server(
        command=peers.everything_server,
        steps=[
            told("message"),  # It has read the client's roots.
            call_step("get-roots-list"),
            call_step("get-env"),
            call_step("trigger-long-running-operation", duration=0.03, steps=3),
            call_step("trigger-elicitation-request"),
            step("setLoggingLevel", "debug"),
            step("subscribeResource", DOCUMENT),
            call_step("toggle-subscriber-updates"),
            told("resources/updated"),
            call_step("toggle-subscriber-updates"),
            step("setLoggingLevel", "error"),
            step("unsubscribeResource", DOCUMENT),
            step("readResource", {"uri": "demo://resource/dynamic/text/3"}),
            completion({"type": "ref/prompt", "name": "completable-prompt"}, "department", "E"),
            completion(
                {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"},
                "resourceId",
                "1",
            ),
            *only(
                "v1",
                step("callAsTask", RESEARCH),
                call_step("trigger-long-running-operation", duration=15, steps=1),
            ),
        ],
        generated="""echo get-annotated-message get-resource-links get-resource-reference
            get-structured-content get-sum get-tiny-image trigger-sampling-request
            trigger-url-elicitation""",
        known={
            "url": ["http://127.0.0.1/form"],
            "get-resource-reference.resourceType": ["Text"],
        },
        varying={
            "get-resource-reference resource-prompt demo://resource/dynamic/*": CLOCK,
            "simulate-research-query notifications/tasks/status": f"{TASK_ID}|{TIME}",
            "elicitation/create trigger-url-elicitation": f"{TASK_ID}|{UUID}",
        },
    ),
    "time": Server(
        command=peers.time_server,
        steps=[failing(call_step("get_current_time", timezone="Nowhere/Else"))],
        generated="get_current_time convert_time",
        known={
            **{f"{it}timezone": ["Asia/Tokyo", "UTC"] for it in ("", "source_", "target_")},
            "time": ["09:30"],
        },
        varying={"get_current_time": f"{TIME}|{WEEKDAY}", "convert_time": f"{DATE}|{WEEKDAY}"},
    ),
    "git": Server(
        command=peers.git_server,
        env=GIT_ENV,
        prepare=make_repository,
        steps=[call_step("git_log", repo_path=".", max_count="5")],
        generated="""git_status git_diff_unstaged git_add git_diff_staged git_commit git_diff
            git_log git_create_branch git_checkout git_show git_branch git_reset""",
        known={
            "repo_path": ["."],
            "files": [["a.txt"]],
            "branch_type": ["local", "all"],
            "git_checkout.branch_name": ["main"],
            "git_create_branch.branch_name": ["one", "two", "three", "four"],
            "start_timestamp": ["2020-01-01"],
            "end_timestamp": ["2030-01-01"],
            **{it: ["main"] for it in ("target", "revision", "base_branch", "contains")},
            "not_contains": [],
        },
    ),
    "sqlite": Server(
        command=lambda: peers.sqlite_server("data.db"),
        prepare=make_database,
        steps=[call_step("append_insight", insight="Sales rose"), told("resources/updated")],
        generated="create_table write_query read_query list_tables describe_table",
        known={
            "create_table.query": ["CREATE TABLE IF NOT EXISTS u (n)"],
            "write_query.query": ["INSERT INTO t VALUES (9007199254740993, 'big')"],
            "read_query.query": ["SELECT * FROM t"],
            "table_name": ["t", "u"],
        },
    ),
    "playwright": Server(
        command=peers.playwright_server,
        steps=[
            call_step("browser_navigate", url=PAGE),
            told("tools/list_changed"),
            call_step("browser_take_screenshot"),
        ],
        generated="browser_console_messages browser_network_requests browser_snapshot browser_tabs",
        known={"filename": [], "target": [], "url": [], "action": ["list"], "isolatedContext": []},
        varying={"browser_*": TIME},
    ),
    "thinking": Server(command=peers.thinking_server, generated="sequentialthinking"),
    "basic-app": Server(
        command=peers.basic_app_server, generated="get-time", varying={"get-time": TIME}
    ),
    "monitor-app": Server(
        command=peers.monitor_app_server,
        generated="get-system-info poll-system-stats",
        varying={"poll-system-stats": rf'{TIME}|"(idle|total|used\w+|freeBytes|seconds)":[\d.]+'},
    ),
    "devtools": Server(
        command=peers.devtools_server,
        env=peers.DEVTOOLS_ENV,
        steps=[
            call_step("navigate_page", pageId=1, url=PAGE, timeout=60_000),
            call_step("take_screenshot", pageId=1),
        ],
        generated="list_pages take_snapshot list_console_messages",
        known={"pageId": [1], "filePath": [], "serviceWorkerId": []},
    ),
    "grafana": Server(
        command=peers.grafana_server,
        env={"GRAFANA_URL": f"http://127.0.0.1:{PORT}"},
        listener=lambda: [sys.executable, str(peers.ROOT / "tests/peers/grafana.py")],
        generated="search_dashboards search_folders list_datasources get_annotations",
    ),
    "fastmcp": Server(
        command=lambda: peers.stateful_server("data.db"),
        prepare=make_database,
        generated="remember recall execute",
        known={"sql": ["SELECT s FROM t WHERE n = 1"]},
    ),
    "conformance": Server(
        listener=lambda: peers.conformance_fixture(PORT),
        steps=[
            *only("v1", step("setLoggingLevel", "debug")),
            *calls("test_", "simple_text image_content audio_content embedded_resource"),
            *calls("test_", "multiple_content_types tool_with_logging tool_with_progress"),
            failing(call_step("test_error_handling")),
            # It takes anything, whatever its schema says.
            call_step("json_schema_2020_12_tool", contactMethod="pigeon") | {"kind": "bad choice"},
            *only(
                "v1",
                call_step("test_sampling", prompt="Hi"),
                call_step("test_elicitation", message="Well?"),
                call_step("test_elicitation_sep1034_defaults"),
                call_step("test_reconnection"),
            ),
            *only(
                "v2",
                *calls("test_input_required_result_", "elicitation sampling list_roots"),
                *calls("test_input_required_result_", "request_state multiple_inputs multi_round"),
                step("listen", {"toolsListChanged": True}),
                call_step("test_trigger_tool_change"),
                told("tools/list_changed"),
            ),
            step("readResource", {"uri": "test://template/7/data"}),
            completion({"type": "ref/prompt", "name": "test_prompt_with_arguments"}, "arg1", "a"),
        ],
        generated="test_x_mcp_header",
        # It answers with its progress token.
        varying={"test_tool_with_progress": r'^"(text|result)":\d+$'},
    ),
}
