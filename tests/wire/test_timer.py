"""The one timer of an HTTP server."""

import trio

from hermes_actors._http.timer import Timer


async def test_each_alarm_rings_once_at_its_latest_time(autojump_clock, nursery):
    timer, rung = Timer(), []
    alarms = {name: lambda name=name: rung.append((name, trio.current_time())) for name in "abcde"}
    timer.set(alarms["a"], 30)
    nursery.start_soon(timer.run)
    for name, seconds in ("b", 5), ("c", 5), ("d", 10):
        timer.set(alarms[name], seconds)
    await trio.sleep(1)
    timer.set(alarms["b"], 19)
    timer.clear(alarms["c"])
    timer.set(alarms["e"], 1)
    await trio.sleep(100)
    assert rung == [("e", 2), ("d", 10), ("b", 20), ("a", 30)]
