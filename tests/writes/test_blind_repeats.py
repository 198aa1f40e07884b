import pytest

from tests.writes.blind import Storm


@pytest.mark.timeout(300)
async def test_blind_repeats_across_two_replicas_and_their_deaths(postgres, tmp_path):
    storm = Storm(postgres.new_database(), tmp_path, seed=0)
    await storm.run(repeats=600, kills=2)
    harm = storm.harm()
    assert set(harm.pop("ran twice")) <= storm.unknowable
    assert not any(harm.values()), harm
