"""Records are rendered a few at a time, between calls."""

import trio

from hermes_actors import load_config, open_gateway
from hermes_actors._observe import journal as module


async def test_rendering_keeps_pace_with_many_calls_that_end_in_each_turn(monkeypatch):
    monkeypatch.setattr(module, "_BATCH_SECONDS", 0)
    async with open_gateway(load_config({})) as gateway:
        journal, caller, most = gateway._core.calls.journal, gateway._core.caller(None), 0
        for _ in range(50):
            for _ in range(100):
                journal.add(caller.new_record("tools/call", "one.echo"))
            most = max(most, len(journal._records))
            await trio.lowlevel.checkpoint()
    assert most <= 1500
