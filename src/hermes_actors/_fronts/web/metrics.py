"""`/metrics`. An agent is shown the series of what it may use, and no others."""

import itertools
from collections import Counter
from collections.abc import Iterator

from attrs import frozen
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ..._catalog.catalog import Catalog
from ..._catalog.rights import may_use_source
from ..._config.models import OWNER, Agent
from ..._observe.tallies import LATENCY_BOUNDS, OTHER
from ..._platform.memory import memory_of
from ..backend import Backend

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATES = {"closed": 0, "half_open": 1, "open": 2}


async def render_metrics(backend: Backend, agent: Agent) -> bytes:
    is_store_up = await backend.calls.journal.store_error() is None
    return generate_latest(_Scrape(backend, agent, is_store_up))


@frozen
class _Scrape:
    backend: Backend
    agent: Agent
    is_store_up: bool

    @property
    def _catalog(self) -> Catalog:
        return self.backend.clients.of_agent(self.agent).catalog

    def collect(self) -> Iterator[Metric]:
        return itertools.chain(self._of_tools(), self._of_sources(), self._of_the_gateway())

    def _of_tools(self) -> Iterator[Metric]:
        labels, path = ["source", "tool"], self.backend.calls
        calls = _counter("calls", "Tool calls that have ended.", [*labels, "outcome"])
        retries = _counter("retries", "Attempts after a call's first.", labels)
        breakers = _gauge("breaker_state", "0 is closed, 1 half open and 2 open.", labels)
        latency = HistogramMetricFamily(
            "hermes_actors_call_duration_seconds", "Whole calls, waits included.", labels=labels
        )
        bounds = [*map(str, map(float, LATENCY_BOUNDS)), "+Inf"]
        for tool, tally in path.recording.tallies.by_tool.items():
            if tool == OTHER or self._may_see(tool):
                values = [tally.source, tool]
                for outcome, count in tally.outcomes.items():
                    calls.add_metric([*values, outcome], count)
                retries.add_metric(values, tally.retries)
                buckets = list(zip(bounds, itertools.accumulate(tally.latencies), strict=True))
                latency.add_metric(values, buckets, tally.seconds)
                if state := path.breakers.state_of(tool):
                    breakers.add_metric(values, _STATES[state])
        yield from (calls, latency, retries, breakers)

    def _of_sources(self) -> Iterator[Metric]:
        catalog = self._catalog
        up = _gauge("source_up", "1 if it is connected, or idle until it is needed.", ["source"])
        state = _gauge("source_state", "1 for the state that it is in.", ["source", "state"])
        restarts = _counter("source_restarts", "Restarts of its connection.", ["source"])
        depth = _gauge("queue_depth", "Calls that wait for a concurrency limit.", ["source"])
        memory = _gauge("source_memory_bytes", "The resident memory of its processes.", ["source"])
        sizes = Counter[str]()
        for source in self.backend.clients.all_sources():
            sizes[source.name] += sum(map(memory_of, filter(None, source.pids().values())))
        depths = dict.fromkeys(catalog.sources, 0)
        for name, queue in self.backend.calls.concurrency.queues.items():
            depths[name.partition(".")[0]] = depths.get(name.partition(".")[0], 0) + queue.depth
        # Those that are configured but absent count too, since no alert fires on no series.
        for status in self.backend.statuses():
            if may_use_source(self.agent, name := status.name, catalog):
                up.add_metric([name], status.state in ("running", "idle"))
                state.add_metric([name, status.state], 1)
                restarts.add_metric([name], status.restarts)
                depth.add_metric([name], depths.get(name, 0))
                memory.add_metric([name], sizes[name])
        yield from (up, state, restarts, depth, memory)

    def _of_the_gateway(self) -> Iterator[Metric]:
        path = self.backend.calls
        is_home_up = path.journal.store.home_error() is None
        for name, meaning, value in [
            ("store_up", "1 if the store is whole, answers and takes records.", self.is_store_up),
            ("home_up", "1 if the home is there and holds this gateway's lease.", is_home_up),
            ("calls_in_flight", "Requests that are being served.", path.admission.in_flight.count),
            (
                "bytes_in_flight",
                "Of large requests, and of unread answers.",
                path.shares.bytes.total,
            ),
            ("approvals_pending", "Questions that wait for a person.", len(path.approvals)),
            ("tasks_running", "Calls that run in the background.", len(path.tasks)),
        ]:
            yield GaugeMetricFamily(f"hermes_actors_{name}", meaning, value=value)
        refusals = _counter("refusals", "Requests beyond an agent's share.", ["limit", "agent"])
        for (limit, agent), count in path.shares.refusals.items():
            if self.agent is OWNER or agent == self.agent.name:
                refusals.add_metric([limit, agent], count)
        yield refusals
        dropped = _counter("records_dropped", "Call records that were not written.", ["sink"])
        for sink in path.journal.sinks:
            dropped.add_metric([sink.name], sink.dropped)
        yield dropped
        meaning = "Writes that were sent though their record could not be stored first."
        yield CounterMetricFamily(
            "hermes_actors_writes_unrecorded", meaning, path.ledger.unrecorded
        )

    def _may_see(self, address: str) -> bool:
        tool = self._catalog.find(address)
        if tool is None:
            return self.agent.allow is None and not self.agent.deny
        return self.backend.calls.rights.permits(self.agent, tool)


def _counter(name: str, meaning: str, labels: list[str]) -> CounterMetricFamily:
    return CounterMetricFamily(f"hermes_actors_{name}", meaning, labels=labels)


def _gauge(name: str, meaning: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hermes_actors_{name}", meaning, labels=labels)
