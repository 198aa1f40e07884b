"""Run under Valgrind by `test_growth.py`. Each piece of work gets a process, and so a count."""

import gc
import json
import os
import re

from hermes_actors._catalog.injection import scan
from hermes_actors._observe.redaction import Redactor
from hermes_actors._observe.terminal import printable
from hermes_actors._protocol.framing import LineSplitter

CHARACTERS = 3000
PEM = "-----BEGIN RSA PRIVATE KEY-----"
TO_REDACT = [
    *["key=", "token=", "token: ", "a token: ", "Cookie: ", "--token ", "Bearer ", "Basic "],
    *["sk-", "eyJ", "ghp_", "://", "://a:", PEM, '"', "'", "\\", "[", ")", " ", "\n"],
    *["a", "1", "-", ".", "&", ":", "İ", '"token":{', '"value":', '"value":"', '["token",'],
]
REDACTOR = Redactor(["open-sesame"])


def redact(run):
    for lead in ["", "Bearer ", "://a:", f"token='{PEM}", '"secret":{']:
        REDACTOR.text(text := f"{lead}{run}!\n\ntoken=abc")
        REDACTOR.for_caller(text)


def split(run):
    for limit in (1000, 2**26):
        splitter = LineSplitter(limit)
        for _ in run:
            splitter.feed(b"x" * 64)
        splitter.feed(b"\n")


def rescan(run):
    """One pattern too many, which is quadratic. The count must show it among all the others."""
    redact(run)
    re.search(r"\?*!", run)


CASES = {
    redact: TO_REDACT,
    lambda run: scan({"description": f"< curl ignore new {run} ! :// eval(x)"}): [
        *(" ", "\n", "< ", "ignore all ", "curl -a ", "import ", ". new ")
    ],
    printable: ["\x1b]a", "\x9da", "\x1b[1;"],
    split: ["x"],
    rescan: ["?"],
}


def in_a_process(work, text):
    if (pid := os.fork()) == 0:
        try:
            work(text)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    return pid


if __name__ == "__main__":
    gc.disable()  # A collection would fall into one of the counts by chance.
    pids = {}
    for work, units in CASES.items():
        for unit in units:
            work(unit * 20)  # What is done only once must not count.
            texts = [unit * (CHARACTERS // len(unit)) * times for times in (1, 2, 3)]
            pids[f"{work.__name__} {unit!a}"] = [in_a_process(work, text) for text in texts]
    print(json.dumps(pids))
