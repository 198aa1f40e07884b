"""Callers that send a call again, blindly, whenever its answer has not come.

An answer has come if the gateway wrote it while its caller still listened, and the caller did not
leave it unread. A gateway learns of a hang-up in two steps, as on HTTP: first it is in doubt, and a
little later it is sure.
"""

import itertools
import math

import trio
from attrs import define, field

from hermes_actors._fronts.conversation import Conversation
from hermes_actors._protocol import eras
from hermes_actors._protocol.codec import decode, encode
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._protocol.payloads import decode_message
from hermes_actors._protocol.results import ERROR_KEY

# A "modern" hang-up cancels its call, and a "legacy" one does not. A "stream" says "cancelled".
FRONTS = ("modern", "legacy", "stream")
_MAX_TRIES = 5
_ENVELOPE = {eras.VERSION_KEY: eras.MODERN_VERSION, eras.CAPABILITIES_KEY: {}}


@define(eq=False)
class Wish:
    """One thing that a caller means to have done, once."""

    tool: str
    arguments: dict
    key: str | None
    tries: list = field(factory=list)
    began_at: float = field(factory=trio.current_time)
    ended_at: float = math.inf

    @property
    def what(self):
        return self.tool, self.arguments["to"], self.key


@define(eq=False)
class Try:
    """One request. Its `tag` is its id, and is what the server answers with."""

    tag: str
    wish: Wish
    gateway: object
    result: dict | None = None
    sent_at: float = field(factory=trio.current_time)
    ended_at: float = math.inf
    is_unread: bool = False

    @property
    def error(self):
        return self.result.get("_meta", {}).get(ERROR_KEY, {}) if self.result else {}

    @property
    def text(self):
        return self.result["content"][0]["text"]


class Line:
    """The way back to a caller for one request."""

    def __init__(self, attempt, is_http):
        self.outbox, self.is_listening = Outbox(), True
        self.outbox.is_in_doubt = lambda: not self.is_listening
        self.is_over = trio.Event()
        self.is_answered = False
        self._try, self._is_http = attempt, is_http
        attempt.gateway.on_death.append(self.is_over.set)

    def respond(self, response):
        self.is_answered = True
        if response is not None:
            self.outbox.send(response)
        self.outbox.close()

    async def write(self):
        attempt, gateway = self._try, self._try.gateway
        with self.outbox.being_written():
            while await self.outbox.wait_for_messages():
                await gateway.world.hop()
                gateway.step()
                if gateway.is_dead or not self.is_listening:
                    return
                result, world = decode(self.outbox.take()[0][0])["result"], gateway.world
                attempt.is_unread = self._is_http and world.happens("unread answer")
                attempt.result = None if attempt.is_unread else result
                self.is_over.set()
                gateway.step()
                if not self._is_http:
                    self.outbox.note_written()
                while self.outbox.leaving:
                    (receipt := self.outbox.leaving.pop()).note_written()
                    gateway.nursery.start_soon(self._hear_again, receipt)

    async def _hear_again(self, receipt):
        """A reset, or else the next request on the same connection, if there is one."""
        if self._try.is_unread:
            receipt.lose()
        elif self._try.gateway.world.dice.random() < 0.5:
            receipt.arrive()


class Client:
    def __init__(self, world, name, front):
        self._world, self._front = world, front
        self._tags = (f"{name}-{number}" for number in itertools.count())
        self._session, self._stays = None, False

    async def pursue(self, wish):
        while True:
            if (await self._try(wish, may_hang_up=len(wish.tries) < _MAX_TRIES - 1)).result:
                break
            if pause := self._world.dice.choice([0, 0, 0.001, 0.2]):
                await trio.sleep(pause)
        wish.ended_at, self._stays = trio.current_time(), False

    async def _try(self, wish, *, may_hang_up):
        world = self._world
        gateway, talk = await self._conversation()
        wish.tries.append(attempt := Try(next(self._tags), wish, gateway))
        meta = {"tag": attempt.tag} | ({eras.IDEMPOTENCY_KEY: wish.key} if wish.key else {})
        meta |= _ENVELOPE if self._front == "modern" else {}
        params = {"name": f"mail.{wish.tool}", "arguments": wish.arguments, "_meta": meta}
        request = {"jsonrpc": "2.0", "id": attempt.tag, "method": "tools/call", "params": params}
        gateway.nursery.start_soon((line := Line(attempt, self._front != "stream")).write)
        talk.peer.receive(
            decode_message(encode(request)), channel=line.outbox, respond=line.respond
        )
        patience = math.inf
        if may_hang_up and world.happens("hang-up"):
            patience = world.dice.choice([0, 0.001, 0.01, 0.1, 1]) * world.dice.random()
        with trio.move_on_after(patience):
            await line.is_over.wait()
        may_cross = may_hang_up and self._front == "stream" and attempt.result is not None
        if not line.is_over.is_set() or (may_cross and world.happens("crossed answer")):
            await self._give_up(gateway, talk, line, attempt)
        attempt.ended_at = trio.current_time()
        return attempt

    async def _give_up(self, gateway, talk, line, attempt):
        cancel = {"method": "notifications/cancelled", "params": {"requestId": attempt.tag}}

        async def notice():
            await trio.sleep(self._world.dice.choice([0, 0.001, 0.1]))
            if self._front == "modern":
                talk.peer.receive(cancel)
            line.outbox.close()
            line.outbox.lose_receipts()

        if self._front != "stream":
            line.is_listening = False
            gateway.nursery.start_soon(notice)
            return
        if line.is_answered:  # The cancellation crosses the answer.
            await line.is_over.wait()
            attempt.result, attempt.is_unread, self._stays = None, True, True
            await self._world.hop()
        talk.peer.receive(cancel)

    async def _conversation(self):
        """A legacy session on HTTP stays with its gateway for as long as that lives.

        So does a stream whose cancellation has crossed an answer, until its wish is met, since
        another gateway learns of that only when it has been stored.
        """
        stays = self._stays or self._front == "legacy"
        if stays and self._session and self._session[0].is_up:
            return self._session
        gateway = await self._world.some_gateway()
        principal, is_modern = gateway.core.principal(None), self._front == "modern"
        talk = Conversation(
            gateway.backend, principal, Outbox(), gateway.nursery, is_stateless=is_modern
        )
        talk._subscribe()
        self._session = gateway, talk
        return self._session
