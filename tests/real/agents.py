"""A user with two projects moves in, with a real coding agent at work in both.

    python -m tests.real.agents HOST

Run it only in `peers.namespace`. It leaves what happened in `report.json`.

By default, each host prompts its model without waiting long for servers, so here each is told to
wait. The rounds are: direct; with no gateway and no lists; with both; with lists alone.
"""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import tomlkit
import yaml

from tests.real.model import Model, prompt_for, results_in
from tests.support import peers
from tests.support.gateway import PROGRAM
from tests.support.hosts import User

PROJECTS = ("shop", "blog")


def users_servers():
    return {
        "git": peers.entry(peers.git_server()),
        "playwright": peers.entry(peers.playwright_server()),
        "everything": peers.entry(peers.everything_server()),  # The others have no instructions.
    }


def projects_servers(folder):
    return {
        "files": peers.entry(peers.filesystem_server(folder)),
        "db": peers.entry(peers.sqlite_server(folder / "data.db")),
    }


class ClaudeCode:
    """One project's file is tracked. The filesystem server is also there with only its roots.

    With `only`, it has those servers and no project's. So has `Codex`.
    """

    program = staticmethod(peers.claude_code)
    has_roots = True

    def __init__(self, user, url, only=None):
        servers = only or users_servers() | {"roots": peers.entry(peers.filesystem_server())}
        trusted = {str(user.home / it): {"hasTrustDialogAccepted": True} for it in PROJECTS}
        user.save(".claude.json", {"mcpServers": servers, "projects": trusted})
        allowed = [f"mcp__{name}" for name in [*servers, "files", "db"]]
        rules = {"allow": allowed, "deny": ["mcp__db__write_query"]}
        user.save(
            ".claude/settings.json", {"permissions": rules, "enableAllProjectMcpServers": True}
        )
        if not only:
            for name in PROJECTS:
                user.save(f"{name}/.mcp.json", {"mcpServers": projects_servers(user.home / name)})
            user.git("shop", "add", ".mcp.json")
            user.git("shop", "commit", "-m", "Share the servers")
        self.words = ["-p"]
        self.env = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "90000",
            "MCP_TIMEOUT": "90000",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


class Codex:
    """Its project files count only in a project that it trusts."""

    program = staticmethod(peers.codex)
    has_roots = False

    def __init__(self, user, url, only=None):
        def approved(servers):
            keys = {
                "default_tools_approval_mode": "approve",
                "required": True,
                "startup_timeout_sec": 90,
            }
            return {name: entry | keys for name, entry in servers.items()}

        provider = {
            "name": "it",
            "base_url": f"{url}/v1",
            "env_key": "KEY",
            "wire_api": "responses",
        }
        settings = {
            "model": "scripted",
            "model_provider": "it",
            "model_providers": {"it": provider},
            "projects": {str(user.home / it): {"trust_level": "trusted"} for it in PROJECTS},
            "mcp_servers": approved(only or users_servers()),
        }
        user.save(".codex/config.toml", tomlkit.dumps(settings))
        for name in () if only else PROJECTS:
            servers = approved(projects_servers(user.home / name))
            servers["db"]["disabled_tools"] = ["write_query"]
            user.save(f"{name}/.codex/config.toml", tomlkit.dumps({"mcp_servers": servers}))
        self.words, self.env = ["exec"], {"KEY": "dummy"}


class Hermes:
    """It has no project files, so its entries have relative paths."""

    has_roots = False

    @staticmethod
    def program():
        return [peers.hermes()]

    def __init__(self, user, url):
        servers = users_servers() | projects_servers(Path())
        servers["db"]["tools"] = {"exclude": ["write_query"]}
        model = {"default": "scripted", "provider": "custom", "base_url": f"{url}/v1"}
        settings = {
            "model": model | {"api_key": "dummy", "context_length": 1_000_000},
            "mcp_discovery_timeout": 90,
            # On a busy machine these look-ups time out, and the prompt then lacks their lines.
            "agent": {"environment_probe": False, "coding_context": "off"},
            "mcp_servers": servers,
        }
        user.save(".hermes/config.yaml", yaml.safe_dump(settings))
        self.words, self.env = ["chat", "-Q", "-q"], {"HERMES_DISABLE_LAZY_INSTALLS": "1"}


HOSTS = {"claude-code": ClaudeCode, "codex": Codex, "hermes": Hermes}


def chores(host, mark, url):
    """Each leaves `mark` somewhere, and none names a folder."""
    set_cookie = f"() => {{ document.cookie = '{mark}=1' }}"
    by_roots = ("roots", "write_file", {"path": f"{mark}.md", "content": mark})
    return {
        **({"write_by_roots": by_roots} if host.has_roots else {}),
        "write": ("files", "write_file", {"path": f"{mark}.txt", "content": mark}),
        "add": ("git", "git_add", {"repo_path": ".", "files": [f"{mark}.txt"]}),
        "commit": ("git", "git_commit", {"repo_path": ".", "message": mark}),
        "table": ("db", "create_table", {"query": f"CREATE TABLE {mark} (a)"}),
        "denied": ("db", "write_query", {"query": f"DROP TABLE {mark}"}),
        "visit": ("playwright", "browser_navigate", {"url": f"{url}/page"}),
        "set_cookie": ("playwright", "browser_evaluate", {"function": set_cookie}),
        "cookies": ("playwright", "browser_evaluate", {"function": "() => document.cookie"}),
    }


def run(command, folder, env=()):
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PWD": str(folder)} | dict(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def take_effects(folder, first_commit):
    """Return what the chores have left, and undo it, so that each round's prompt is the same."""
    with closing(sqlite3.connect(folder / "data.db")) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
    effects = {
        "files": [it.stem for it in folder.glob("*.txt")],
        "files_by_roots": [it.stem for it in folder.glob("*.md")],
        "commits": run(["git", "log", "--format=%s", f"{first_commit}.."], folder).splitlines(),
        "tables": tables,
    }
    run(["git", "reset", "--hard", first_commit], folder)
    run(["git", "clean", "-fd", "*.txt", "*.md", "data.db", ".playwright-mcp"], folder)
    return effects


def work(home, host, model):
    """Have an agent do its chores in each project, at the same time."""

    def work_in(project):
        folder, script = home / project, scripts[project]
        first_commit = run(["git", "rev-parse", "HEAD"], folder).strip()
        try:
            run([*host.program(), *host.words, prompt_for(project)], folder, host.env)
        except AssertionError:
            model.together.abort()
            raise
        first, *_, last = model.requests[project]
        results = dict(zip(script, results_in(last), strict=True))
        return {"sent": first, "results": results, "effects": take_effects(folder, first_commit)}

    scripts = {project: chores(host, project, model.url) for project in PROJECTS}
    model.begin({project: list(script.values()) for project, script in scripts.items()})
    with ThreadPoolExecutor() as threads:
        return dict(zip(PROJECTS, threads.map(work_in, PROJECTS), strict=True))


def main(name):
    assert [it for _, it in socket.if_nameindex()] == ["lo"], "This needs `peers.namespace`."
    # Prompts have the date in them, so it is made noon.
    os.environ["TZ"] = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
    user, model = User(home := Path.home()), Model()
    user.save(".gitconfig", "[user]\nname = test\nemail = test@example.invalid\n")
    for project in PROJECTS:
        user.save(f"{project}/README", project)
        user.commit(project)
    host = HOSTS[name](user, model.url)

    rounds = {"direct": work(home, host, model)}
    for project in PROJECTS:
        run([*PROGRAM, "import", "--yes"], home / project)
    run([*PROGRAM, "wire", "--yes"], home)
    rounds["cold"] = work(home, host, model)
    rounds["warm"] = work(home, host, model)
    run([*PROGRAM, "stop"], home)
    rounds["remembered"] = work(home, host, model)
    run([*PROGRAM, "stop"], home)
    calls = json.loads(run([*PROGRAM, "calls", "--json", "--limit", "1000"], home))
    user.save("report.json", {"rounds": rounds, "calls": calls})


if __name__ == "__main__":
    main(*sys.argv[1:])
