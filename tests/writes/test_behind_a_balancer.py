import trio

from tests.replicas.cluster import TOKEN, open_balancer, open_replicas, push
from tests.support.web import http_client
from tests.writes.mail import code_of


async def test_equal_writes_at_two_replicas_all_run(postgres, tmp_path, mail):
    async def keep_sending():
        async with http_client(balancer, token=TOKEN, era="modern") as client:
            codes.extend([code_of(await mail.send(client)) for _ in range(50)])

    codes = []
    await push(url := postgres.new_database(), tmp_path, mail.servers())
    async with (
        open_replicas(url, tmp_path, 2) as replicas,
        open_balancer(tmp_path, replicas) as balancer,
        trio.open_nursery() as nursery,
    ):
        for _ in range(4):
            nursery.start_soon(keep_sending)
    assert (set(codes), mail.runs()) == ({"ok"}, {"hello": 200})
