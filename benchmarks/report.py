"""Figures as Markdown."""

import math
import statistics
import sys
from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def spread(samples: Sequence[float]) -> str:
    """The median, then the least and the most."""
    median, least, most = map(number, (statistics.median(samples), min(samples), max(samples)))
    return median if least == most else f"{median} ({least} to {most})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, str]:
    """The ratio of the medians; and as text, with the least and the most of any one round."""
    value = statistics.median(ours) / statistics.median(theirs)
    rounds = [one / other for one, other in zip(ours, theirs, strict=True)]
    span = f" ({number(min(rounds))} to {number(max(rounds))})" if len(rounds) > 1 else ""
    return value, f"{number(value)}x{span}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    def line(cells: Sequence[object]) -> str:
        texts = (" ".join(str(cell).split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    print(line(head), "|---" * len(head) + "|", *map(line, rows), "", sep="\n", flush=True)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
