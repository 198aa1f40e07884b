from tests.teams.crowd import Crowd


async def test_no_call_goes_out_with_anothers_credential(tmp_path, url, provider, world):
    await (crowd := Crowd(tmp_path, url, provider, world, 6)).run(calls=900, faults=2)
    assert (crowd.tally["sent as another"], crowd.tally["another's answer"]) == (0, 0)
    assert (crowd.tally["needs_login"], crowd.tally["replicas killed"]) == (0, 1)
    assert crowd.tally["own answer"] > 700
