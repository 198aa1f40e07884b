"""What a 57 MB result of small rows costs: a sibling's longest call meanwhile, and memory."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.support import rows_server

SIZE = 57_000_000
RUNS = 5


def measure(python, folder):
    """Each call comes through a link of its own, so that neither waits for the other's pipe."""

    def call(link, name, **arguments):
        params = {"name": name, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        began = time.perf_counter()
        link.stdin.write(json.dumps(request).encode() + b"\n")
        link.stdin.flush()
        while b'"result"' not in link.stdout.readline()[:100]:
            pass
        return time.perf_counter() - began

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024

    servers = {"big": rows_server.entry(), "small": rows_server.entry()}
    (folder / "config.yaml").write_text(json.dumps({"mcp_servers": servers}))
    program, env = [python, "-P", "-m", "hermes_actors"], {"HERMES_ACTORS_HOME": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env}
    with (
        subprocess.Popen([*program, "connect"], **pipes) as one,
        subprocess.Popen([*program, "connect"], **pipes) as other,
    ):
        call(one, "big.numbers"), call(other, "small.numbers")
        pid = json.loads(subprocess.check_output([*program, "tree", "--json"], env=env))["pid"]
        before, waits = peak(), []
        large = threading.Thread(target=call, args=(one, "big.rows"), kwargs={"bytes": SIZE})
        large.start()
        while large.is_alive():
            waits.append(call(other, "small.numbers"))
        growth = peak() - before
    subprocess.run([*program, "stop"], env=env, check=True, capture_output=True)
    return max(waits), growth / SIZE


def main():
    for python in sys.argv[1:] or [sys.executable]:
        runs = []
        for _ in range(RUNS):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure(python, Path(folder)))
        wait, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"A sibling waits up to {wait:.2f} s. Memory grows by {memory:.1f} times the result.")


if __name__ == "__main__":
    main()
