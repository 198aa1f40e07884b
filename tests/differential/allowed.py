"""The differences that are meant. docs/guarantees.md gives the reason for each."""

import json
from collections.abc import Callable

from attrs import frozen

from tests.differential.arguments import MISTAKES
from tests.differential.comparison import ABSENT, Difference, subject_of

METHOD_NOT_FOUND = -32601


@frozen
class Allowance:
    """The test of the server `witness` fails if it no longer needs this."""

    covers: Callable[[Difference], bool]
    witness: str


def _is_refused_mistake(it):
    error = it.through.get("result", {}).get("_meta", {}).get("hermes-actors/error", {})
    return it.step.get("kind") in MISTAKES and error.get("code") == "validation_error"


def _is_unlisted_name(it):
    error = it.through.get("error", {})
    return (
        subject_of(it.step) == "absent"
        and error.get("code") == -32602
        and error["message"].endswith(("Unknown tool: absent", "Unknown prompt: absent"))
    )


def _is_missing_method(it):
    if it.through.get("error", {}).get("code") != METHOD_NOT_FOUND:
        return False
    if it.step["method"] in ("listPrompts", "getPrompt") and "error" not in it.direct:
        return it.direct["result"].get("prompts") == []
    code = it.direct.get("error", {}).get("code")
    return code == METHOD_NOT_FOUND or (subject_of(it.step), code) == ("absent", -32602)


def _is_our_task(it):
    if it.step["method"] == "notifications/tasks/status":
        direct, through = it.direct.get("seen"), it.through.get("seen")
        if not (direct and through):
            return False
        said = {None, *(each.get("statusMessage") for each in direct)}
        is_true = all(each.get("statusMessage") in said for each in through)
        return is_true and through[-1]["status"] == direct[-1]["status"]
    if it.path[-2:] == ("execution", "taskSupport"):
        return it.values == ("required", "optional")
    if it.path == ("result", "task", "ttl"):
        return it.values[1] >= it.values[0]
    return it.path == ("result", "task", "statusMessage") and it.values[1] == ABSENT


def _is_cache_hint(it):
    if it.step["sdk"] == "v1" and it.step["method"].startswith("list"):
        return it.path in (("result", "ttlMs"), ("result", "cacheScope")) and it.values[1] == ABSENT
    return it.path == ("result", "cacheScope") and it.values[1] == "private"


def _is_merged_announcement(it):
    return it.step["method"].endswith("/list_changed") and len(it.direct.get("seen", ())) > len(
        it.through.get("seen", ())
    )


def _is_our_progress(it):
    if it.path != ("progress",):
        return False
    direct, through = it.values
    theirs = [each for each in through if not each.get("message", "").startswith("Waiting for ")]
    # Progress must rise, so a number of the server's that does not pass ours is raised a little.
    return len(direct) == len(theirs) and all(
        sent | {"progress": got["progress"]} == got
        and 0 <= got["progress"] - sent["progress"] < 0.1
        for sent, got in zip(direct, theirs, strict=True)
    )


def _is_environment(it):
    if subject_of(it.step) != "get-env" or it.path != ("result", "content", 0, "text"):
        return False
    direct, through = map(json.loads, it.values)
    del direct["PWD"], through["HERMES_ACTORS_CHILD"], through["HERMES_ACTORS_FAMILY"]
    return direct | {"LC_CTYPE": "C.UTF-8"} == through | {"PATH": through["PATH"].partition(":")[2]}


ALLOWED = {
    "Wrong arguments": Allowance(_is_refused_mistake, "filesystem"),
    "A name that is not listed": Allowance(_is_unlisted_name, "basic-app"),
    "A method that the server lacks": Allowance(_is_missing_method, "filesystem"),
    "Tasks": Allowance(_is_our_task, "everything"),
    "Cache hints": Allowance(_is_cache_hint, "grafana"),
    "Announcements of a changed list": Allowance(_is_merged_announcement, "everything"),
    "Progress while a call is quiet": Allowance(_is_our_progress, "everything"),
    "The server's variables": Allowance(_is_environment, "everything"),
}


def judge(differences):
    """Return the differences that are not allowed, and the names of the allowances that served."""
    faults, used = [], set()
    for each in differences:
        names = {name for name, allowance in ALLOWED.items() if allowance.covers(each)}
        used |= names
        if not names:
            faults.append(each)
    return faults, used
