"""Running totals of calls, in plain numbers that cost a call next to nothing."""

from bisect import bisect_left
from collections import Counter

from attrs import define, field

from .records import Record

LATENCY_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300)
OTHER = "other"

_MAX_TOOLS = 1000


@define
class Tally:
    """The totals of one tool."""

    source: str
    outcomes: Counter[str] = field(factory=Counter)
    # One for each bound, and one for all that is slower.
    latencies: list[int] = field(factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    seconds: float = 0
    retries: int = 0


class Tallies:
    """A tally for each tool. Unknown tools, and those after the first thousand, share one."""

    def __init__(self) -> None:
        self.by_tool: dict[str, Tally] = {}

    def count(self, record: Record) -> None:
        tool, source = record.tool, record.source
        if source is None or (tool not in self.by_tool and len(self.by_tool) >= _MAX_TOOLS):
            tool = source = OTHER
        tally = self.by_tool.get(tool) or self.by_tool.setdefault(tool, Tally(source))
        tally.outcomes[record.outcome] += 1
        tally.latencies[bisect_left(LATENCY_BOUNDS, record.duration)] += 1
        tally.seconds += record.duration
        tally.retries += max(0, record.attempts - 1)
