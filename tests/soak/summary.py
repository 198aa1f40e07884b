"""A soak's figures, as text."""

from collections import Counter

from .fronts import FRONTS


def summarize(outcome):
    parts = [f"Seed {outcome.seed}"]
    parts += _lone(outcome) if outcome.audit.calls else []
    parts += _team(outcome.team) if outcome.team else []
    parts += [f"Left out: {reason}" for reason in outcome.left_out]
    if findings := outcome.findings:
        checks = Counter(finding.partition(", at ")[0] for finding in findings)
        parts += [*findings[:10], _table(checks.items()), f"FAILED with seed {outcome.seed}"]
    else:
        parts.append("The rest passed." if outcome.left_out else "Every check passed.")
    return "\n\n".join(filter(None, parts))


def _lone(outcome):
    audit = outcome.audit
    yield f"The lone gateway: {audit.faults.total():,} faults in {outcome.seconds:.0f} s"
    yield _table(sorted(audit.faults.items()))
    yield (
        f"{audit.calls.total():,} calls, of which {outcome.writes:,} were writes. "
        f"{audit.untouched_calls:,} met no fault that excuses a failure."
    )
    yield from _calls(audit.calls)
    if outcome.late is not None:
        yield from (_holdings(outcome.early, outcome.late), f"It was ended by {outcome.ending}.")


def _team(team):
    faults, wishes = team.storm.faults, set(team.storm.wishes.by_line.values())
    yield f"The team: {faults.total():,} faults in {team.seconds:.0f} s"
    yield _table(sorted(faults.items()))
    yield (
        f"{len(wishes):,} wishes, {sum(it.has_key for it in wishes):,} of them with a key, were "
        f"sent {sum(len(it.attempts) for it in wishes):,} times. Servers ran {team.runs:,} writes."
    )
    yield _grid(Counter((it.kind, it.caller.sort) for it in wishes))
    yield _grid(Counter((it.outcome, it.kind) for it in wishes))
    refreshes = team.seen.get("grants", []).count("refresh_token")
    yield _table([*sorted(team.storm.wishes.events.items()), ("refresh of a login", refreshes)])
    yield f"Second runs that no gateway can prevent: {team.excused.total()}"
    yield _table(team.excused.items())
    if team.late is not None:
        yield f"The steady replica:\n{_holdings(team.early, team.late)}"


def _grid(counts):
    rows, columns = (sorted({key[side] for key in counts}) for side in (0, 1))
    return _table([("", *columns), *((row, *(counts[row, it] for it in columns)) for row in rows)])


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
