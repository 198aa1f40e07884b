"""The order of the tests, which keeps both cores busy to the end of a run."""

# These files have tests that take half a minute or more. The longest come first. The soak is not
# among them, since it cannot do all its faults in time beside the others.
LONG = (
    "fronts/test_slow_calls.py",
    "real/test_coding_agents.py",
    "packaging/test_image.py",
    "limits/test_growth.py",
    "differential/test_servers.py",
    "simulation/test_schedules.py",
)


def spread(items, workers):
    """Put the long tests at the heads of two workers' shares.

    xdist deals each worker an equal run of the list, and an idle one takes from another's end. So
    no long test starts late, and those that mostly wait have the long ones beside them.
    """
    long = [it for name in LONG for it in items if it.nodeid.startswith(f"tests/{name}::")]
    short = [it for it in items if it not in long]
    first, second = long[::2], long[1::2]
    cut = max(0, len(items) // workers - len(first))
    return first + short[:cut] + second + short[cut:]
