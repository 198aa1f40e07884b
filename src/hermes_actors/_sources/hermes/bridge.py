"""The conversation bridge as a source."""

import json
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Never

import trio
from attrs import evolve

from ..._calls.call import Call
from ..._calls.destination import Attempt, SourceStatus
from ..._calls.outcome import Answered, Fault, Lost, NeverSent, Outcome
from ..._catalog.rights import may_judge
from ..._catalog.tools import Offer
from ..._config.models import Bridge, Entry
from ..._errors import CHECK_ITS_EFFECT, OutcomeUnknown, Unavailable
from ..._protocol.codec import Json
from ..._protocol.content import text_result
from ..._store.engines.connection import StoreError
from ...actors import ActorError, Context, Supervisor
from ..services import Services
from ..source import Source
from .bridge_tools import READERS, NotFound, bridge_tools, is_failure
from .conversations import Scope
from .database import Unreadable
from .events import Event, EventLog, Poller
from .permissions import Permissions
from .sending import Send, Sender

_QUERIES_AT_ONCE = 4


class BridgeSource(Source[Bridge]):
    """Hermes's conversations as tools. Its state is that of its poller."""

    def __init__(self, entry: Bridge, services: Services) -> None:
        super().__init__(entry, services)
        self._events = EventLog()
        self._poller = Poller(self._events, self._scope)
        self._permissions = Permissions(services.store, self._events)
        self._queries = trio.CapacityLimiter(_QUERIES_AT_ONCE)

    def spawn(self, subtree: Supervisor) -> None:
        self.actor = subtree.spawn_nowait(self._poller.run, name="poller")
        subtree.spawn_nowait(self._permissions.watch, name="approvals")
        sender = Sender(self.services, self._scope, self.log)
        self._sender = subtree.spawn_nowait(sender.run, name="sender", stop_timeout=8)
        subtree.spawn_nowait(self._attend, name="waits", restart="transient")

    async def stop(self) -> None:
        self._events.close()
        await super().stop()

    def can_become(self, entry: Entry) -> bool:
        return isinstance(entry, Bridge)

    def reconfigure(self, entry: Bridge, *, is_edited: bool) -> bool:
        is_moved = entry.home != self.entry.home
        self.registration.reconfigure(entry)
        if is_moved:
            self.restart("its home changed", drain=True)
        self._publish()
        return is_moved

    def status(self) -> SourceStatus:
        status, trouble = super().status(), self._poller.trouble
        return evolve(status, last_error=self.services.clean(trouble)) if trouble else status

    async def send(self, call: Call, attempt: Attempt) -> Outcome:
        try:
            answer = await self._answer(call, attempt)
        except (NotFound, Unreadable, StoreError) as error:
            answer = {"error": str(error)}
        except ActorError as error:
            if not attempt.is_sent:
                return NeverSent(Unavailable(f"The message was not sent: {error}"), Fault.DOWN)
            return Lost(
                OutcomeUnknown(f"The send was cut off. It {CHECK_ITS_EFFECT}"), Fault.CUT_OFF
            )
        text = json.dumps(answer, indent=2, ensure_ascii=False, default=str)
        result = text_result(text) | {"structuredContent": {"result": text}}
        return Answered(result, is_failure(answer))

    def _publish(self) -> None:
        self.registration.publish(Offer(list(bridge_tools(read_only=self.entry.read_only))))

    def _scope(self) -> Scope:
        return Scope(self.entry)

    async def _attend(self, ctx: Context[Never]) -> None:
        ctx.ready()
        # Tools are offered only after the first look, which takes every message for history.
        await self._poller.has_looked.wait()
        self._publish()
        await self.services.stopping.wait()
        self._events.close()

    async def _answer(self, call: Call, attempt: Attempt) -> Json:
        name, arguments = call.tool.name, call.arguments
        match name:
            case "events_poll":
                cursor = arguments["after_cursor"]
                found = self._events.after(cursor, self._wanted(call))
                events = list(islice(found, arguments["limit"]))
                answer = {
                    "events": events,
                    "next_cursor": events[-1]["cursor"] if events else cursor,
                }
                return answer | self._remarks(cursor, self._events.missed(cursor))
            case "events_wait":
                cursor, seconds = arguments["after_cursor"], arguments["timeout_ms"] / 1000
                with call.clock.paused():  # It has a limit of its own.
                    event, missed = await self._events.wait(cursor, self._wanted(call), seconds)
                return (
                    {"event": event}
                    | ({} if event else {"reason": "timeout"})
                    | self._remarks(cursor, missed)
                )
            case "messages_send":
                return await self._sender.ask(
                    Send, attempt, arguments["target"], arguments["message"]
                )
            case "permissions_list_open":
                is_narrowed = self._scope().is_narrowed
                return await self._permissions.list_open(call.caller.agent, is_narrowed=is_narrowed)
            case "permissions_respond":
                attempt.is_sent = True
                agent = call.caller.agent
                return await self._permissions.respond(
                    arguments["id"], arguments["decision"], agent
                )
        read = partial(READERS[name], self._scope(), **arguments)
        return await trio.to_thread.run_sync(read, limiter=self._queries, abandon_on_cancel=True)

    def _wanted(self, call: Call) -> Callable[[Event], bool]:
        def wanted(event: Event) -> bool:
            if event.subject is not None and not may_judge(call.caller.agent, event.subject):
                return False
            is_in_scope = event.conversation is None or self._scope().has(event.conversation)
            return is_in_scope and (not key or event.fields["session_key"] == key)

        key = call.arguments.get("session_key")
        return wanted

    def _remarks(self, cursor: int, missed: int) -> Json:
        warning = "The bridge is stopping" if self._events.is_closed else self._poller.trouble
        if warning is None and self._events.hides_events(cursor):
            warning = "No event has that cursor. If the bridge has restarted, read from 0 again"
        remarks = {"missed": missed, "warning": warning}
        return {key: value for key, value in remarks.items() if value}
