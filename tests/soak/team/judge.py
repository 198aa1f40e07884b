"""The servers' ledgers, held against what the callers wished and heard, and against the records."""

from collections import Counter, defaultdict

from attrs import frozen

from ..records import sendings, unrecorded

# A gateway heeds a reset or a cancellation for 5 s after its answer. This leaves it one of them.
_UNREAD_SECONDS = 4


@frozen
class Evidence:
    # By line: its wish; and what each stdio server that has written it says of itself.
    wishes: dict
    runs: dict
    # The lines that the OAuth server has written, and the calls that had another's token or header.
    notes: list[str]
    impostors: list
    approved: set[str]
    records: list[dict]


def judge(evidence):
    """Return the findings, and the second runs that the manual does not rule out, by cause."""
    counts = Counter({line: len(runs) for line, runs in evidence.runs.items()})
    counts.update(evidence.notes)
    sent, excused = sendings(evidence.records), Counter()
    findings = [*unrecorded(counts, sent), *_strangers(evidence)]
    for line, wish in evidence.wishes.items():
        count, records = counts[line], sent.get(line, ())
        told = f"{wish}: {line} ran {count} times, and its caller heard {wish.outcome!r}"
        if count > 1:
            if count <= 1 + len(causes := _excuses(wish, records)):
                excused[causes[0]] += 1
            else:
                findings.append(("write run twice", told))
        if not count and wish.outcome in ("ok", "replayed"):
            findings.append(("wrong word on a write", told))
        if count and wish.kind == "approval" and line not in evidence.approved:
            findings.append(("write without approval", told))
        for record in records:
            project = (record["project"] or "").rpartition("-")[0] or None
            local = wish.caller.project if wish.caller.sort != "person" else None
            if (record["agent"], project) != (wish.caller.agent, local):
                findings.append(("record under another's name", f"{wish}: {record}"))
    return findings, excused


def _excuses(wish, records):
    """One for each further run that "What is not promised" allows. A key allows none."""
    if wish.has_key:
        return []
    causes = []
    for attempt in (it for it in wish.attempts if it.hangs_up):
        if any(attempt.began <= it <= wish.ended for it in attempt.site.killed_at):
            causes.append("a caller hung up just as its gateway was killed")
        elif attempt.ended - attempt.began > _UNREAD_SECONDS:
            causes.append("a caller left an answer unread for seconds")
    steps = (step["kind"] for record in records for step in record["steps"])
    return causes + ["the store did not answer in time" for it in steps if it == "unrecorded"]


def _strangers(evidence):
    for call in evidence.impostors:
        yield "call with another's credential", f"the caller, the token's and the header's: {call}"
    owners = defaultdict(set)
    for line, runs in evidence.runs.items():
        serves, owner = _due(wish := evidence.wishes[line])
        for run in runs:
            owners[run["instance"]].add(owner)
            if (run["serves"], run["folder"]) != (serves, wish.caller.project):
                yield "call on another's instance", f"{wish}: {run}"
    for instance, its in owners.items():
        if len(its) > 1:
            yield "call on another's instance", f"{instance} has served {sorted(map(str, its))}"


def _due(wish):
    """What its server must have been started with, and whose alone that server must be."""
    caller = wish.caller
    if wish.kind == "project's instance":
        return f"index of {caller.project}", caller.project
    if wish.kind == "project's server":
        return f"db of {caller.project}", caller
    return f"desk of {caller.name} in {caller.project}", caller
