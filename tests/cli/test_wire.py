"""`wire` and `unwire`: each host keeps its names and keys, and gets its own servers."""

import json
import os
import pty
import stat
import subprocess
from functools import partial

import pytest
import trio

from hermes_actors import GatewayError
from hermes_actors._cli.servers import wired_files
from hermes_actors.testing import FaultyServer
from tests.support.gateway import PROGRAM
from tests.support.hosts import KEY, row

pytestmark = pytest.mark.slow

# For each host: its file, the keys of its section, and a text with its own keys and comments.
FILES = {
    "claude-code": (
        ".claude.json",
        ["mcpServers"],
        '{"numStartups":3,"mcpServers":{"db":{"type":"stdio","command":"x","args":["claude-code"],'
        f'"env":{{"TOKEN":"{KEY}"}},"timeout":5000}}}},"oauth":"{KEY}z"}}',
    ),
    "claude-desktop": (
        ".config/Claude/claude_desktop_config.json",
        ["mcpServers"],
        '{\n\t"mcpServers": {\n\t\t"db": {\n\t\t\t"command": "x",\n\t\t\t"args": ["claude-desktop"]'
        "\n\t\t}\n\t}\n}",
    ),
    "cursor": (
        ".cursor/mcp.json",
        ["mcpServers"],
        '{"mcpServers": {"db": {"command": "x cursor", "autoApprove": ["look"]}}}\n',
    ),
    "vscode": (
        ".config/Code/User/mcp.json",
        ["servers"],
        """{
  // NOTE one
  "servers": {
    "db": {
      "command": "x", // NOTE two
      "args": [
        "vscode", /* NOTE three */
      ],
      "env": {
        // NOTE four
        "A": "http://b",
      },
      "gallery": true,
    },
  },
}
""",
    ),
    "codex": (
        ".codex/config.toml",
        ["mcp_servers"],
        f"""# NOTE one
[mcp_servers.db]
command = "x"  # NOTE two
args = ["codex"]
tool_timeout_sec = 45.5
disabled_tools = ["drop"]

[mcp_servers.db.env]
TOKEN = "{KEY}"  # NOTE three

# NOTE four
[mcp_servers.db.tools.look]
approval_mode = "approve"
""",
    ),
    "hermes": (
        ".hermes/config.yaml",
        ["mcp_servers"],
        """# NOTE one
mcp_servers:
  db:
    command: x  # NOTE two
    args:
    # NOTE three
    - hermes
    timeout: 120
    tools: {exclude: [drop]}

# NOTE four
platform_toolsets: {telegram: [no_mcp]}
""",
    ),
    "gemini": (
        ".gemini/settings.json",
        ["mcpServers"],
        '{"mcpServers": {"db": {"command": "x", "args": ["gemini"], "trust": false, "cwd": "/"}}}',
    ),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        ["mcp"],
        '{"mcp": {"db": {"type": "local", "command": ["x", "opencode"], "timeout": 9000}}} // NOTE',
    ),
    "zed": (
        ".config/zed/settings.json",
        ["context_servers"],
        '// NOTE\n{"context_servers": {"db": {"command": {"path": "x", "args": ["zed"]}}}}',
    ),
}
REPLACED = {"type", "command", "args", "env", "environment"}


def claude(**servers):
    return {"mcpServers": {name: {"command": "x", "args": [it]} for name, it in servers.items()}}


async def test_nine_hosts_each_keep_their_own_server_under_one_name(user, home):
    paths = [user.save(name, text) for name, _, text in FILES.values()]
    paths[1].write_bytes(paths[1].read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    paths[2].rename(real := user.home / "real.json")
    paths[2].symlink_to(real)
    paths[4].chmod(0o640)
    before = [path.read_bytes() for path in paths]
    direct = {host: user.read(name) for host, (name, _, _) in FILES.items()}

    assert "hermes-actors wire" in await user.run("import", "--yes")
    shown = await user.run("wire", "--dry-run")
    assert ('-command: "x"' in shown, "--source" in shown, KEY in shown) == (True, True, False)
    assert "--yes" in await user.run("wire", status=2)
    assert ([path.read_bytes() for path in paths], (home / "wired").exists()) == (before, False)

    await user.run("wire", "--yes")
    for host, (name, (section,), text) in FILES.items():
        document = user.read(name)
        entry, was = document[section].pop("db"), direct[host][section].pop("db")
        assert (user.behind(entry).args, document) == ((host,), direct[host])
        assert {key: entry[key] for key in entry.keys() - REPLACED} == {
            key: was[key] for key in was.keys() - REPLACED
        }
        assert (entry.get("env") or entry["environment"]) == {"HERMES_ACTORS_HOME": str(home)}
        assert (user.home / name).read_text().count("NOTE") == text.count("NOTE")
    wired = [path.read_bytes() for path in paths]
    assert (wired[1][:3], wired[1].count(b"\n")) == (b"\xef\xbb\xbf", wired[1].count(b"\r\n"))
    assert (paths[2].is_symlink(), stat.S_IMODE(paths[4].stat().st_mode)) == (True, 0o640)
    assert {it.stat().st_mode & 0o077 for it in [home / "wired", *home.glob("wired/*")]} == {0}

    ours = (home / "config.yaml").read_bytes()
    assert "Nothing is new" in await user.run("import", "--yes")
    assert "nothing to wire" in await user.run("wire", "--yes")
    assert KEY not in await user.run("unwire", "--dry-run")
    assert ([it.read_bytes() for it in paths], (home / "config.yaml").read_bytes()) == (wired, ours)

    await user.run("unwire", "--yes")
    assert ([path.read_bytes() for path in paths], list(home.glob("wired/*"))) == (before, [])
    assert "Nothing is wired" in await user.run("unwire", "--yes")


async def test_unwire_restores_just_our_entries_in_a_file_that_has_changed(user):
    paths = {user.save(name, text): name for name, _, text in FILES.values()}
    direct = [user.read(name) for name in paths.values()]
    await user.move_in()
    for path in paths:
        path.write_text(path.read_text() + "\n# Mine\n")
    await user.run("unwire", "--yes")
    assert [user.read(name) for name in paths.values()] == direct
    assert all("# Mine" in path.read_text() for path in paths)


async def test_what_the_user_did_to_a_link_outlasts_unwire(user):
    user.save(".claude.json", claude(kept="1", replaced="2", removed="3"))
    await user.move_in()
    entries = user.read(".claude.json")["mcpServers"]
    entries["kept"]["timeout"], entries["kept"]["env"]["MORE"] = 2000, "1"
    user.save(
        ".claude.json", {"mcpServers": {"kept": entries["kept"], "replaced": {"command": "y"}}}
    )
    await user.run("unwire", "--yes")
    assert user.read(".claude.json")["mcpServers"] == {
        "kept": {"command": "x", "args": ["1"], "timeout": 2000, "env": {"MORE": "1"}},
        "replaced": {"command": "y"},
    }


async def test_each_project_reaches_its_own_server_wherever_its_host_starts_it(user):
    for name in ("shop", "blog"):
        user.save(f"{name}/.mcp.json", claude(db=name))
        user.save(f"{name}/.cursor/mcp.json", claude(db=f"{name} in cursor"))
        user.save(f"{name}/.codex/config.toml", f'[mcp_servers.far]\ncommand = "{name}"\ncwd = "/"')
        await user.run("import", "--yes", folder=name)
    await user.run("wire", "--yes")
    assert user.servers() == {}
    for name in ("shop", "blog"):
        in_claude = user.read(f"{name}/.mcp.json")["mcpServers"]["db"]
        assert (in_claude["args"][2], user.behind(in_claude, f"{name}/src").args) == ("db", (name,))
        in_cursor = user.read(f"{name}/.cursor/mcp.json")["mcpServers"]["db"]
        assert user.behind(in_cursor, "/").args == (f"{name} in cursor",)
        far = user.behind(user.read(f"{name}/.codex/config.toml")["mcp_servers"]["far"])
        assert (far.command, str(far.cwd)) == (name, "/")
    assert "Nothing is new" in await user.run("import", "--yes", folder="shop")


@pytest.mark.parametrize("codex_is_first", [True, False])
async def test_a_projects_server_does_not_hide_another_hosts(user, codex_is_first):
    user.save(".codex/config.toml", '[mcp_servers.db]\ncommand = "x"\nargs = ["everywhere"]')
    user.save("shop/.mcp.json", claude(db="shop"))
    if codex_is_first:
        await user.move_in()
    await user.move_in("shop")
    assert user.behind(user.read(".codex/config.toml")["mcp_servers"]["db"], "shop").args == (
        "everywhere",
    )
    assert user.behind(user.read("shop/.mcp.json")["mcpServers"]["db"], "shop").args == ("shop",)


async def test_an_inner_project_still_has_the_servers_around_it(user):
    user.save("project/.mcp.json", claude(db="outer"))
    await user.move_in()
    user.save("project/api/.vscode/mcp.json", {"servers": claude(docs="inner")["mcpServers"]})
    await user.move_in("project/api")
    assert user.behind(user.read("project/.mcp.json")["mcpServers"]["db"], "project/api").args == (
        "outer",
    )


async def test_a_tracked_file_is_overridden_or_left_direct_but_never_edited(user):
    user.save("project/.mcp.json", claude(db="one"))
    user.save("project/.cursor/mcp.json", claude(docs="one"))
    (user.home / ".cursor").mkdir()
    (user.home / ".cursor/mcp.json").symlink_to(user.save("dotfiles/mcp.json", claude(mine="one")))
    user.commit("project")
    user.commit("dotfiles")
    said = await user.move_in()
    assert all("left direct: git tracks" in row(said, name) for name in ("docs", "mine"))
    for folder in ("project", "dotfiles"):
        user.git(folder, "diff", "--exit-code")
    local = user.read(".claude.json")["projects"][str(user.home / "project")]["mcpServers"]
    assert user.behind(local["db"], "project").args == ("one",)
    assert "nothing to wire" in await user.run("wire", "--yes")

    # Claude Code gives a worktree the local servers of its repository.
    user.git("project", "worktree", "add", "../branch")
    assert user.behind(local["db"], "branch").args == ("one",)
    user.save("stranger/.git", (user.home / "branch/.git").read_text())
    assert "db" not in user.servers("stranger")

    user.save("project/.mcp.json", claude(db="two"))
    assert "has changed" in row(await user.run("import", "--yes"), "db")
    await user.run("unwire", "--yes")
    assert not (user.home / ".claude.json").exists()


async def test_a_host_that_filters_its_variables_hands_the_link_those_it_needs(user, home):
    user.save(".hermes/.env", f"GH={KEY}\n")
    user.save(".hermes/config.yaml", "mcp_servers:\n  h: {command: x, args: ['${GH}']}\n")
    user.save(
        ".gemini/settings.json", {"mcpServers": {"g": {"command": "x", "env": {"T": "$MY_TOKEN"}}}}
    )
    user.save(
        ".codex/config.toml",
        '[mcp_servers.c]\ncommand = "x"\nenv_vars = [{name = "AWS_PROFILE"}]\n'
        '[mcp_servers.r]\nurl = "http://127.0.0.1:9/mcp"\nbearer_token_env_var = "BEARER"\n'
        'env_http_headers = {X-Team = "TEAM"}\n',
    )
    user.save(".cursor/mcp.json", claude(files="${workspaceFolder}/src"))
    await user.move_in()
    ours = {"HERMES_ACTORS_HOME": str(home)}
    hermes = user.read(".hermes/config.yaml")["mcp_servers"]["h"]
    assert hermes["env"] == ours | {"GH": "${GH}"}
    assert user.behind(hermes, GH="rotated", BEARER="b").args == ("rotated",)
    assert user.read(".gemini/settings.json")["mcpServers"]["g"]["env"] == ours | {
        "MY_TOKEN": "${MY_TOKEN}"
    }
    local, remote = user.read(".codex/config.toml")["mcp_servers"].values()
    assert local["env_vars"] == [{"name": "AWS_PROFILE"}]
    assert user.behind(local, BEARER="b").inherit_env == ("AWS_PROFILE",)
    assert (remote.keys(), remote["env_vars"]) == (
        {"command", "args", "env", "env_vars"},
        ["BEARER", "TEAM"],
    )
    assert user.behind(remote, BEARER="b", TEAM="t").headers == {
        "Authorization": "Bearer b",
        "X-Team": "t",
    }
    cursor = user.read(".cursor/mcp.json")["mcpServers"]["files"]
    assert cursor["env"] == ours | {"WORKSPACE_FOLDER": "${workspaceFolder}"}
    assert user.behind(cursor, BEARER="b", WORKSPACE_FOLDER="/open").args == ("/open/src",)


async def test_what_cannot_work_through_us_is_left_direct_with_the_reason(user):
    in_vscode = {
        "boxed": {
            "command": "x",
            "sandboxEnabled": True,
            "sandbox": {"network": {"allowedDomains": []}},
        },
        "socket": {"type": "http", "url": "unix:///tmp/a.sock#/mcp"},
        "asking": {"command": "x", "env": {"K": "${input:my-key}"}},
        "debugged": {"command": "x", "dev": {"watch": "*.js"}},
    }
    paths = [
        user.save("project/.vscode/mcp.json", {"servers": in_vscode}),
        user.save(
            ".claude.json",
            {"mcpServers": {"helped": {"url": "https://a.invalid", "headersHelper": "h"}}},
        ),
        user.save(".config/zed/settings.json", {"context_servers": {"added": {"settings": {}}}}),
        user.save("project/.mcp.json", claude(changed="one", off="two")),
    ]
    await user.run("import", "--yes")
    await user.run("disable", "off")
    user.save("project/.mcp.json", claude(changed="three", off="two"))
    before = [path.read_bytes() for path in paths]
    said = await user.run("wire", "--yes")
    for name, reason in {
        "boxed": "`sandbox`",
        "socket": "local socket",
        "asking": "`my-key`",
        "debugged": "`dev`",
        "helped": "`headersHelper`",
        "added": "extension",
        "changed": "not imported",
        "off": "disabled",
    }.items():
        assert reason in row(said, name).partition("left direct: ")[2]
    assert [path.read_bytes() for path in paths] == before


async def test_a_server_that_turns_us_away_keeps_its_hosts_login(user):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(
            b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        )

    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, refuse, 0, host="127.0.0.1"))
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
        entries = {
            "notes": {"type": "http", "url": url},
            "away": {"type": "sse", "url": "http://127.0.0.1:9"},
        }
        user.save(".claude.json", {"mcpServers": entries})
        assert "login notes" in row(await user.move_in(), "notes")
        nursery.cancel_scope.cancel()
    notes, away = user.read(".claude.json")["mcpServers"].values()
    assert (notes, away["type"], "url" in away) == (entries["notes"], "stdio", False)


@pytest.mark.parametrize("is_tracked", [True, False])
async def test_entries_that_codex_merges_are_wired_together_or_not_at_all(user, is_tracked):
    user.save(".codex/config.toml", '[mcp_servers.db]\ncommand = "x"\nargs = ["all"]\nenv.A = "1"')
    user.save("project/.codex/config.toml", '[mcp_servers.db]\nargs = ["mine"]')
    if is_tracked:
        user.commit("project")
    said = await user.move_in()
    if is_tracked:
        assert ("merges its entries" in said, "nothing to wire" in said) == (True, True)
        return
    mine = user.behind(user.read("project/.codex/config.toml")["mcp_servers"]["db"], "project")
    assert (mine.command, mine.args, mine.env) == ("x", ("mine",), {"A": "1"})
    assert user.behind(user.read(".codex/config.toml")["mcp_servers"]["db"]).args == ("all",)


async def test_a_link_names_the_file_and_the_home_only_if_they_are_not_the_usual(user, monkeypatch):
    monkeypatch.delenv("HERMES_ACTORS_HOME")
    user.save(".claude.json", claude(db="one"))
    await user.move_in()
    entry = user.read(".claude.json")["mcpServers"]["db"]
    assert (entry.keys(), entry["args"]) == ({"command", "args"}, ["connect", "--source", "db"])
    await user.run("unwire", "--yes")
    for command in ("import", "wire"):
        await user.run(command, "--yes", "--config", "../work.yaml")
    assert user.read(".claude.json")["mcpServers"]["db"]["args"][3:] == [
        "--config",
        str(user.home / "work.yaml"),
    ]


async def test_wire_never_empties_the_file_that_the_gateway_reads(user):
    path = user.save(".hermes/config.yaml", text := "mcp_servers:\n  db: {command: x}\n")
    assert "import" in await user.run("wire", "--yes", status=2)
    await user.run("wire", "--yes", "--config", path)
    assert path.read_text() == text


def test_import_offers_wire_and_keeps_what_the_host_wrote_while_it_asked(user):
    def read_until(words):
        seen = b""
        while words not in seen:
            seen += os.read(terminal, 65536)

    document = {"mcpServers": {"db": FaultyServer().entry()}}
    user.save(".claude.json", document)
    terminal, theirs = pty.openpty()
    with subprocess.Popen(
        [*PROGRAM, "import"], stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        read_until(b"Write this?")
        os.write(terminal, b"y\n")
        read_until(b"Wire them?")
        user.save(".claude.json", json.dumps(document | {"numStartups": 4}))
        os.write(terminal, b"y\n")
        read_until(b"puts them back")
    os.close(terminal)
    now = user.read(".claude.json")
    assert (process.returncode, now["numStartups"], now["mcpServers"]["db"]["args"][0]) == (
        0,
        4,
        "connect",
    )


@pytest.mark.parametrize("rewrites", [1, 99])
def test_a_rewrite_in_the_middle_of_ours_is_never_lost(user, monkeypatch, rewrites):
    path, done = user.save(".cursor/mcp.json", claude(db="one")), []
    direct, replace_file = claude(db="one")["mcpServers"]["db"], wired_files.replace_file

    def replace_beside_a_host(*arguments):
        replace_file(*arguments)
        if len(done) < rewrites:
            done.append(user.save(path, claude(db="one") | {"count": len(done) + 1}))

    monkeypatch.setattr(wired_files, "replace_file", replace_beside_a_host)
    swaps = [wired_files.Swap(("mcpServers", "db"), direct, {"command": "link"})]
    if rewrites == 1:
        wired_files.write_links(path, "cursor", swaps)
        assert user.read(path) == {"mcpServers": {"db": {"command": "link"}}, "count": 1}
    else:
        with pytest.raises(GatewayError, match="keeps changing"):
            wired_files.write_links(path, "cursor", swaps)
        assert user.read(path) == claude(db="one") | {"count": len(done)}
    assert os.listdir(path.parent) == ["mcp.json"]


async def test_an_entry_that_shares_its_text_costs_only_itself(user):
    text = "mcp_servers:\n  a: &a\n    command: x\n  b:\n    <<: *a\n    timeout: 5\n"
    user.save(".hermes/config.yaml", text + "  c:\n    command: y\n")
    assert "YAML anchor" in row((await user.move_in()), "a")
    entries = user.read(".hermes/config.yaml")["mcp_servers"]
    assert (entries["a"], user.behind(entries["c"]).command) == ({"command": "x"}, "y")
