"""What the gateways have stored, held against what the servers have written."""

import json
import re
from collections import defaultdict
from contextlib import closing

from hermes_actors._store.engines.database import Database

LINE = re.compile(r"line-\d+-end")
# So that a long soak loses no record to the sweeper.
JOURNAL = {"max_bytes": 2**34}


def read_records(home, url=None):
    with closing(Database(home, url, patience=120)) as database:
        rows = database.run_blocking(lambda db: db.rows("SELECT record FROM calls"))
    return (json.loads(row["record"]) for row in rows)


def sendings(records):
    """By line, the records which say that a write of it was sent, or may have been.

    A repeat has the line and `may_have_run` too, and a script has it in its code. Neither counts.
    """
    found = defaultdict(list)
    for record in records:
        is_sent = record["may_have_run"] and (record["attempts"] or record["outcome"] == "running")
        if is_sent and record["is_write"] and not record["tool"].endswith("run_script"):
            for line in LINE.findall(record["arguments"] or ""):
                found[line].append(record)
    return found


def unrecorded(runs, sent):
    """`runs` counts each line of the servers' ledgers, and `sent` is from `sendings`."""
    for line, count in runs.items():
        if (records := len(sent.get(line, ()))) < count:
            yield "unrecorded write", f"{line} ran {count} times, and has {records} records"
