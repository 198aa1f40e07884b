"""An exception in one task of `mode: async`. A tracer that raises is the public way to plant it.

A tracer is set for the life of a process, so the test runs this file as a program.
"""

import json
import sys

import trio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler

from hermes_actors import load_config, open_gateway


class FailsInTheBackground(Sampler):
    """Once armed, it raises for the next span that begins outside the caller's own Trio task."""

    def __init__(self):
        self._caller = trio.lowlevel.current_task()
        self.is_armed = False

    def should_sample(self, parent_context, trace_id, name, *more, **keys):
        if self.is_armed and trio.lowlevel.current_task() is not self._caller:
            self.is_armed = False
            raise RuntimeError("planted")
        return ALWAYS_ON.should_sample(parent_context, trace_id, name)

    def get_description(self):
        return "fails"


async def run_two_tasks():
    async def doomed() -> str:
        return "lost"

    async def sibling() -> str:
        has_begun.set()
        await may_end.wait()
        return "kept"

    async def start(tool):
        return (await gateway.call(tool)).structured["task_id"]

    async def status(task_id):
        result = await gateway.call("task_status", {"task_id": task_id, "wait_seconds": 50})
        return result.structured["status"]

    trace.set_tracer_provider(TracerProvider(sampler := FailsInTheBackground()))
    has_begun, may_end = trio.Event(), trio.Event()
    policies = [{"match": ["doomed", "sibling"], "mode": "async"}]
    config = load_config({"gateway": {"policies": policies}})
    async with open_gateway(config, tools=[doomed, sibling]) as gateway:
        await gateway.wait_started()
        running = await start("sibling")
        await has_begun.wait()
        sampler.is_armed = True
        statuses = [await status(await start("doomed"))]
        may_end.set()
        return [*statuses, await status(running), await status(await start("sibling"))]


async def test_a_bug_in_one_task_costs_only_that_task():
    command = [sys.executable, "-P", __file__]
    done = await trio.run_process(command, capture_stdout=True, capture_stderr=True)
    assert json.loads(done.stdout) == ["outcome_unknown", "completed", "completed"]
    assert b"RuntimeError: planted" in done.stderr


if __name__ == "__main__":
    print(json.dumps(trio.run(run_two_tasks)))
