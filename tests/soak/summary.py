"""A soak's figures, as text."""

from collections import Counter

from .fronts import FRONTS


def summarize(outcome):
    audit, findings = outcome.audit, outcome.audit.findings
    faults = audit.faults.total()
    parts = [
        f"Seed {outcome.seed}: {faults:,} faults in {outcome.seconds:.0f} s",
        _table(sorted(audit.faults.items())),
        f"{audit.calls.total():,} calls, of which {outcome.writes:,} were writes. "
        f"{audit.untouched_calls:,} met no fault that excuses a failure.",
        *_calls(audit.calls),
        *(f"Left out: {reason}" for reason in outcome.left_out),
    ]
    if outcome.late is not None:
        parts += [_holdings(outcome.early, outcome.late), f"It was ended by {outcome.ending}."]
    if findings:
        checks = Counter(finding.partition(", at ")[0] for finding in findings)
        parts += [*findings[:10], _table(checks.items()), f"FAILED with seed {outcome.seed}"]
    else:
        parts.append("Every check passed.")
    return "\n\n".join(parts)


def _calls(calls):
    routes, outcomes = Counter(), Counter()
    for (source, front, outcome), count in calls.items():
        routes[source, front] += count
        outcomes[outcome] += count
    sources = sorted({source for source, _ in routes})
    rows = [(source, *(routes[source, front] for front in FRONTS)) for source in sources]
    return _table(outcomes.most_common()), _table([("", *FRONTS), *rows])


def _holdings(early, late):
    figures = {
        "resident memory, kB": lambda it: it.untrimmed // 1000,
        "the same after malloc_trim": lambda it: it.resident // 1000,
        "Python's memory blocks": lambda it: it.blocks,
        "tasks": lambda it: it.tasks.total(),
        "file descriptors": lambda it: it.descriptors,
        "processes": lambda it: it.processes,
    }
    rows = [(name, figure(early), figure(late)) for name, figure in figures.items()]
    return _table([("", "early", "late"), *rows])


def _table(rows):
    rows = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    )
