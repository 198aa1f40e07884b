"""A minute of the soak. SOAK_SEED=N deals the faults and calls of an earlier run again."""

import pytest
import trio

from tests.soak.chance import choose_seed
from tests.soak.run import soak
from tests.soak.summary import summarize

pytestmark = pytest.mark.slow


# The minute is that of the faults alone, and a failure waits out its own limits.
@pytest.mark.timeout(600)
def test_a_minute_of_faults(tmp_path):
    print(f"To replay: SOAK_SEED={(seed := choose_seed())}")
    outcome = trio.run(soak, tmp_path.resolve(), seed, 60)
    assert not outcome.findings, summarize(outcome)
    if outcome.left_out:
        pytest.skip(f"It passed without these. {'; '.join(outcome.left_out)}")
