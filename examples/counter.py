"""The actor runtime by itself. Activate .venv, and run `python examples/counter.py`."""

import trio
from attrs import frozen

from hermes_actors.actors import ActorCrashed, Context, Reply, open_supervisor


@frozen
class Add:
    amount: int


@frozen
class Divide:
    reply: Reply[float]
    by: int


async def counter(ctx: Context[Add | Divide]) -> None:
    total = 0
    ctx.ready()
    async for message in ctx:
        match message:
            case Add(amount):
                total += amount
            case Divide(reply, by):
                reply.send(total / by)


async def main() -> None:
    async with open_supervisor() as supervisor:
        ref = await supervisor.spawn(counter)
        await ref.tell(Add(6))
        print("half:", await ref.ask(Divide, by=2))
        try:
            await ref.ask(Divide, by=0)
        except ActorCrashed as error:
            print(error)
        # The ref outlives the restart. The total does not.
        print("after the restart:", await ref.ask(Divide, by=1))


if __name__ == "__main__":
    trio.run(main)
