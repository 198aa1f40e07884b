"""What must hold at the end of a schedule. It goes by what servers and callers have seen."""

import json
import math
import re
from collections import Counter

from hermes_actors._protocol.eras import REPLAY_KEY
from tests.simulation.world import SLOWEST_HOP, disk

SECOND_RUN = "an accidental second run"
SWALLOWED = "a swallowed call"
UNRECORDED = "a write without a record"
UNTRUE = "an untrue may_have_run"
WRONG_ANSWER = "a wrong answer"

# A gateway that dies so soon after an answer may not have stored that it arrived.
_UNSTORED_SECONDS = 5 * SLOWEST_HOP


class Judge:
    """`findings` has the broken promises. The exceptions that they allow are tallied."""

    def __init__(self, world):
        self.wishes, self.findings = [], []
        self._world = world
        world.on_run = self._count_run

    def conclude(self):
        stored = {
            row["request_id"]: json.loads(row["record"])
            for row in disk().rows("SELECT * FROM calls")
        }
        for attempt in self._tries():
            self._check_record(attempt, stored.get(self._id_of(attempt)))
            if attempt.result is not None:
                self._check_answer(attempt)
        self._check_repeats()

    def _tries(self):
        return [attempt for wish in self.wishes for attempt in wish.tries]

    def _id_of(self, attempt):
        record = self._world.records.get(attempt.tag)
        return record and record.request_id

    def _by_id(self, request_id):
        return next(it for it in self._tries() if self._id_of(it) == request_id)

    def _is_gap(self, attempt):
        """It went on while the store was away, which one with a key or an approval never may."""
        record, wish = self._world.records.get(attempt.tag), attempt.wish
        is_counted = record and any(kind == "unrecorded" for _, kind, _ in record.steps)
        return (
            is_counted and self._world.outage[0] < math.inf and not wish.key and wish.tool != "held"
        )

    def _count_run(self, tag):
        """Equal wishes that overlap can be taken for each other, so they are counted together."""
        tries = {it.tag: it for it in self._tries()}
        wish = tries[tag].wish
        equals = [it for it in self.wishes if it.what == wish.what]
        if any(self._is_gap(attempt) for it in equals for attempt in it.tries):
            return
        ran = Counter(tries[it].wish for it in self._world.runs)
        is_alone = all(it is wish or not self._overlap(it, wish) for it in equals)
        most = 1 if wish.key else len(equals)
        if sum(ran[it] for it in equals) <= most and not (is_alone and ran[wish] > 1):
            return
        unread = (attempt for it in equals for attempt in it.tries if attempt.is_unread)
        if not wish.key and any(map(self._died_soon_after, unread)):
            self._world.tally["second run after an unread answer and a death"] += 1
        else:
            self.findings.append(f"{SECOND_RUN}: {tag}")

    @staticmethod
    def _overlap(one, other):
        return one.began_at < other.ended_at and other.began_at < one.ended_at

    def _check_record(self, attempt, record):
        tag, received = attempt.tag, self._world.received
        if tag in received and self._is_gap(attempt):
            self._world.tally["counted gap"] += 1
        elif tag in received and not (received[tag] and record):
            self.findings.append(f"{UNRECORDED}: {tag}")
        if record and record["outcome"] == "running" and attempt.gateway.is_dead:
            self.findings.append(f"{UNRECORDED}: {tag} is running for ever")
        claims = [it["may_have_run"] for it in (record, attempt.error) if it]
        if tag in self._world.runs and not all(claims):
            self.findings.append(f"{UNTRUE}: {tag}")

    def _check_answer(self, attempt):
        replay = attempt.result.get("_meta", {}).get(REPLAY_KEY)
        if attempt.error:
            return
        source = self._by_id(replay["request_id"]) if replay else attempt
        is_own = source.wish.what == attempt.wish.what and (attempt.wish.key or not replay)
        if attempt.text != source.tag or source.tag not in self._world.runs or not is_own:
            self.findings.append(f"{WRONG_ANSWER}: {attempt.tag} got {attempt.text}")
        if replay and self._id_of(attempt) in self._world.approvals:
            self.findings.append(f"{SECOND_RUN}: {attempt.tag} was approved, only to be replayed")
        self._world.tally["replay"] += bool(replay)

    def _check_repeats(self):
        """Each lost answer is owed once. Any other `repeated` has swallowed a deliberate call."""
        repeats = [it for it in self._tries() if it.error.get("code") == "repeated"]
        told = {}
        for repeat in sorted(repeats, key=lambda it: it.ended_at):
            self._world.tally["repeated"] += 1
            first = self._by_id(re.search(r"as request (\w+)", repeat.text)[1])
            _, has_result, result = repeat.text.partition("its result:\n")
            if first.wish.what != repeat.wish.what or (has_result and result != first.tag):
                self.findings.append(f"{WRONG_ANSWER}: {repeat.tag} got {repeat.text}")
            last = told.get(first, first)
            is_late = last.error.get("code") == "timeout" and has_result
            if last.result is not None and not is_late:
                if self._died_soon_after(last):
                    self._world.tally["told twice, across a death"] += 1
                else:
                    self.findings.append(f"{SWALLOWED}: {repeat.tag}, after {last.tag}")
            told[first] = repeat

    def _died_soon_after(self, attempt):
        away_from, away_until = self._world.outage
        stored_by = attempt.ended_at + _UNSTORED_SECONDS
        if away_from < stored_by:  # A change that has failed is tried again after half a second.
            stored_by = max(stored_by, away_until + 0.5 + _UNSTORED_SECONDS)
        return attempt.gateway.died_at < stored_by
