"""Choices that follow from the seed. Each party has its own, so timing does not reorder them."""

import os
import random

import trio


def choose_seed():
    return int(os.environ.get("SOAK_SEED") or random.randrange(10**9))


class Chance(random.Random):
    def __init__(self, seed, party):
        super().__init__(f"{seed}/{party}")

    def deal(self, cards):
        """For ever, and each once before any comes again."""
        while True:
            yield from self.sample(cards, len(cards))

    async def pause(self, longest):
        await trio.sleep(self.uniform(0, longest))
