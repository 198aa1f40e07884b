"""For the type checker only. It must flag each line that ends in `ignore`, and no other."""

from typing import assert_type

from attrs import frozen

from hermes_actors.actors import Context, Ref, Reply, Supervisor


@frozen
class Add:
    amount: int


@frozen
class Get:
    reply: Reply[int]
    scale: int = 1


@frozen
class Stranger:
    reply: Reply[str]


async def counter(ctx: Context[Add | Get], start: int) -> None:
    ctx.send_after(1, Add(1))
    ctx.send_after(1, "tick")  # type: ignore[arg-type]
    async for message in ctx:
        match message:
            case Get(reply):
                reply.send(start)
                reply.send("text")  # type: ignore[arg-type]


async def use(supervisor: Supervisor) -> None:
    ref = await supervisor.spawn(counter, 0)
    assert_type(ref, Ref[Add | Get])
    assert_type(await ref.ask(Get, scale=2), int)
    await ref.tell(Add(1))
    narrower: Ref[Add] = ref

    await supervisor.spawn(counter, "zero")  # type: ignore[arg-type]
    await ref.tell("add")  # type: ignore[arg-type]
    await ref.ask(Stranger)  # type: ignore[arg-type]
    await ref.ask(Get, scale="2")  # type: ignore[arg-type]
    await ref.ask(Get, size=2)  # type: ignore[call-arg]
    await narrower.ask(Get)  # type: ignore[arg-type]
