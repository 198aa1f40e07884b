"""The memory of three editors' servers: started directly, and after `import` and `wire`."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.clients import StdioClient, text_of
from benchmarks.processes import scratch, survivors, within
from benchmarks.report import number, print_table, progress, verdict
from benchmarks.routes import OUR_COMMAND
from tests.support import peers
from tests.support.hosts import User

# An unused instance stops two minutes after it has listed its tools.
SETTLED_SECONDS, TARGET = 135, 0.5

USES = {
    "shop": ("files", "git", "db"),
    "blog": ("files", "git", "playwright"),
    "notes": ("files", "memory", "time"),
}
CALLS = {
    "files": ("list_directory", {"path": "."}),
    "git": ("git_status", {"repo_path": "."}),
    "db": ("list_tables", {}),
    "playwright": ("browser_navigate", {"url": "about:blank"}),
    "memory": ("read_graph", {}),
    "time": ("get_current_time", {"timezone": "UTC"}),
}
SERVERS, BROWSER, LINKS, GATEWAY = "Servers", "The browser", "Links", "Gateway and reaper"


def ten_servers(home: Path) -> dict[str, dict]:
    return {
        "files": peers.entry(peers.filesystem_server(".")),
        "git": peers.entry(peers.git_server()),
        "db": peers.entry(peers.sqlite_server("data.db")),
        "playwright": peers.entry(peers.playwright_server()),
        "memory": peers.entry(peers.memory_server(), env={"MEMORY_FILE_PATH": f"{home}/graph"}),
        "time": peers.entry(peers.time_server()),
        "everything": peers.entry(peers.everything_server()),
        "thinking": peers.entry(peers.thinking_server()),
        "devtools": peers.entry(peers.devtools_server(), env=peers.DEVTOOLS_ENV),
        "grafana": peers.entry(
            peers.grafana_server(), env={"GRAFANA_URL": f"http://127.0.0.1:{peers.free_port()}"}
        ),
    }


def open_editor(folder: Path, entries: dict[str, dict]) -> dict[str, StdioClient]:
    """Start every entry at once, as an editor does. Then list them all, and call three."""
    processes = {
        name: subprocess.Popen(
            [entry["command"], *entry["args"]],
            cwd=folder,
            env=os.environ | entry.get("env", {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for name, entry in entries.items()
    }
    clients = {name: StdioClient(process) for name, process in processes.items()}
    use(clients, folder)
    return clients


def use(clients: dict[str, StdioClient], folder: Path) -> None:
    if silent := [name for name, client in clients.items() if not client.list_tools()]:
        raise SystemExit(f"No tools were listed by {', '.join(silent)}.")
    for name in USES[folder.name]:
        tool, arguments = CALLS[name]
        response = clients[name].response_to(clients[name].start_call(tool, **arguments))
        if text_of(response) is None:
            raise SystemExit(f"A call to {name} failed: {str(response)[:500]}")


def part_of(process: psutil.Process) -> str:
    words = " ".join(process.cmdline())
    if "connect --source" in words:
        return LINKS
    if "hermes_actors" in words:
        return GATEWAY
    return BROWSER if process.name().startswith(("chromium", "chrome_crashpad")) else SERVERS


def megabytes() -> Counter[str]:
    """The PSS of all that this process has started, orphans included."""
    parts = Counter()
    for pid in survivors():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            parts[part_of(process)] += process.memory_full_info().pss / 1e6
    return parts


def measure(user: User) -> tuple[Counter[str], Counter[str]]:
    """Return the memory at its peak, and once it has settled."""
    entries = json.loads((user.home / ".claude.json").read_text())["mcpServers"]
    with scratch(), within(600):
        editors, samples = {}, []
        for name in USES:
            editors[name] = open_editor(user.home / name, entries)
            samples.append(megabytes())
        settled_at = time.monotonic() + SETTLED_SECONDS
        while time.monotonic() < settled_at:
            time.sleep(2)
            samples.append(megabytes())
        for name, clients in editors.items():  # What was saved must not have cost a tool.
            use(clients, user.home / name)
        samples.append(megabytes())
        parts = Counter(part_of(psutil.Process(pid)) for pid in survivors())
        progress(f"Processes once settled: {dict(parts)}")
        return max(samples, key=Counter.total), samples[-1]


def compare() -> None:
    user = User(Path.home())
    user.save(".claude.json", {"mcpServers": ten_servers(user.home)})
    for name in USES:
        user.save(f"{name}/README", name)
        user.commit(name)
    progress("Going direct")
    direct_peak, direct = measure(user)
    for command in ("import", "wire"):
        subprocess.run(
            [OUR_COMMAND, command, "--yes"], cwd=user.home, check=True, stdout=subprocess.DEVNULL
        )
    progress("Through links")
    peak, settled = measure(user)

    parts = [SERVERS, BROWSER, LINKS, GATEWAY]
    rows = {
        "Direct, at the peak": direct_peak,
        "Wired, at the peak": peak,
        "Direct, settled": direct,
        "Wired, settled": settled,
    }
    print_table(
        ["PSS, MB", *parts, "All"],
        (
            [name, *(number(it[part]) if it[part] else "" for part in parts), number(it.total())]
            for name, it in rows.items()
        ),
    )
    share = settled.total() / direct.total()
    without = (settled.total() - settled[BROWSER]) / (direct.total() - direct[BROWSER])
    print_table(
        ["Wired against direct", "Ratio", "Target", "Verdict"],
        [
            ["Settled", f"{number(share)}x", f"at most {TARGET}x", verdict(share <= TARGET)],
            ["The same without the browser", f"{number(without)}x", "", ""],
            ["At the peak", f"{number(peak.total() / direct_peak.total())}x", "", ""],
        ],
    )


def main() -> None:
    """Browsers call home, so this starts itself again where it has only loopback."""
    if sys.argv[1:] == ["--in-namespace"]:
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        return compare()
    with scratch() as home:
        again = [sys.executable, "-m", "benchmarks.editors", "--in-namespace"]
        sys.exit(subprocess.call([*peers.namespace(home), *again]))


if __name__ == "__main__":
    main()
