"""What a gateway holds. This runs in its process: for the launcher, or as an inline plugin."""

import ctypes
import gc
import sys
from collections import Counter
from contextlib import suppress

import psutil

from hermes_actors import HermesTool
from tests.soak.bugs import all_tasks


def own_holdings():
    gc.collect()
    process = psutil.Process()
    untrimmed = process.memory_info().rss
    with suppress(AttributeError):  # Only glibc has it, and keeps so much that is free.
        ctypes.CDLL(None).malloc_trim(0)
    return {
        "untrimmed": untrimmed,
        "resident": process.memory_info().rss,
        "blocks": sys.getallocatedblocks(),
        "tasks": dict(Counter(task.name for task in all_tasks())),
        "descriptors": process.num_fds(),
    }


@HermesTool(idempotent=True)
async def holdings() -> dict:
    return own_holdings()
