"""The steps of a call. Each is `async def step(call, proceed) -> Outcome`."""
