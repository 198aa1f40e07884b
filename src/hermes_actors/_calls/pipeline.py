"""The one list of steps that every call goes down, whatever its front and its source."""

import inspect
from collections.abc import Awaitable

from .._catalog.catalog import Registry
from .._catalog.names import name_within
from .._config.live import LiveConfig
from .._observe.journal import Journal
from .._observe.redaction import Redactor
from .._observe.sweeper import Sweeper
from .._protocol import apps
from .._protocol.codec import Json
from .._store.store import Store
from .call import TOOLS_CALL, Call, Caller, Clock, Proceed, Step
from .ledger import Ledger
from .outcome import Outcome, reply_of
from .shares import Shares
from .steps.admission import Admission
from .steps.approval import Approvals, Approver
from .steps.apps import Apps, names_for_pages
from .steps.attempts import Attempts
from .steps.breaker import Breakers
from .steps.concurrency import Concurrency
from .steps.discovery import DEFINITIONS, Discovery
from .steps.links import ResourceLinks
from .steps.pins import Pins
from .steps.progress import Progress
from .steps.recording import Recording
from .steps.repeats import Repeats
from .steps.rights import Rights
from .steps.rules import Rules, ruled_on
from .steps.secrecy import hide_given_keys
from .steps.tasks import HandOver
from .steps.validation import Validation
from .tasks import Tasks


class Pipeline:
    """The steps, with the state that each of them owns.

    A pipeline that `is_brief` ends with its first call, so it runs none in the background.
    """

    def __init__(
        self,
        live: LiveConfig,
        registry: Registry,
        store: Store,
        sweeper: Sweeper,
        redactor: Redactor,
        approver: Approver | None,
        *,
        is_brief: bool,
    ) -> None:
        self.live, self.journal = live, (journal := Journal(store, live, redactor, sweeper))
        self.recording = Recording(live, journal, redactor)
        self.shares = Shares(live)
        self.admission = Admission(live, self.shares)
        self.pins = Pins(store, registry, redactor)
        self.apps = Apps()
        self.rights = Rights(self.pins, self.apps)
        self.validation = Validation()
        self.tasks = Tasks(store, live)
        self.progress = Progress()
        self.ledger = Ledger(store, journal)
        self.repeats = Repeats(
            live, self.ledger, journal, sweeper, redactor, self.tasks, self.rights.check
        )
        self.approvals = Approvals(store, live, registry, redactor, approver, is_partial=is_brief)
        self.links = ResourceLinks(store)
        self.concurrency = Concurrency(live, registry)
        self.breakers = Breakers()
        self.attempts = Attempts(self._confirm)
        registry.on_offer.append(self.breakers.forget_absent)
        registry.on_offer.append(lambda _: self.concurrency.refresh())

        hand_over = HandOver(self.tasks, self.shares, None if is_brief else self.recording)
        steps: list[Step] = [
            self.recording,  # Redacts an error, and writes down what happened.
            self.admission,  # Keeps an agent to its share, and ends the calls of one that goes.
            Discovery(self.rights, self.recording),  # Answers a search, and unwraps `call_tool`.
            self.rights,  # Finds the tool, if the agent may use it and its pin holds.
            self.apps,  # Notes whose App is open, since a page calls tools by their own names.
            self.validation,  # Checks the arguments against the tool's schema.
            Rules(self.ledger),  # Holds them against the rules, and counts the call toward rates.
            self.repeats.replay_task,  # Gives a key its first task again.
            hand_over,  # Makes it a task.
            hide_given_keys,  # Keeps a source's credentials out of what it returns to an agent.
            self.progress,  # Tells the caller what it waits for.
            self.repeats,  # Stores a write's record, and answers one that only repeats another.
            self.approvals,  # Holds the call until a person decides.
            self.repeats.mark_approved,  # Stores that a held write is about to be sent.
            self.pins.guard_prompts,  # Holds back a pinned source's changed prompts.
            self.links,  # Remembers which source showed which URI.
            self.concurrency,  # Starts the call's timeout, and waits for a place.
            self.breakers,  # Spares a tool that keeps giving no answer.
        ]
        self._proceed = _chained(steps, self.attempts)  # That sends it, and again where it is safe.

    async def call_tool(self, name: str, params: Json, caller: Caller) -> Json:
        """Call the tool with this listed name or address. `params` are those of `tools/call`."""
        return reply_of(await self.start({**params, "name": name}, caller))

    def start(self, params: Json, caller: Caller) -> Awaitable[Outcome]:
        """Make the tool call that `params` name, and return its outcome as it is."""
        call = Call(
            method=TOOLS_CALL,
            params=params,
            caller=caller,
            record=caller.new_record(TOOLS_CALL, params["name"][:1000]),
            clock=Clock(),
            on_late=self.recording.keep_late,
        )
        return self._proceed(call)

    async def request(self, call: Call) -> Json:
        """Make any other request of a source."""
        return reply_of(await self._proceed(call))

    async def refuse(self, method: str, params: Json, caller: Caller, error: Exception) -> Json:
        """Raise `error`, and leave the record of a request that has found no source."""

        async def fail(call: Call) -> Outcome:
            raise error

        record = caller.new_record(method, "")
        call = Call(method=method, params=params, caller=caller, record=record, clock=Clock())
        return reply_of(await self.recording(call, fail))

    def listing(self, caller: Caller) -> list[tuple[str, Json]]:
        """The definitions that a caller is shown, each with its name for model APIs."""
        if caller.agent.discovery == "search":
            return list(DEFINITIONS.items())
        limit = caller.agent.max_name_length
        tools = dict(self.rights.tools(caller))
        listed = [(name_within(it.model_name, limit), shown) for it, shown in tools.items()]
        if apps.shows_apps(caller.capabilities):
            listed += names_for_pages(caller, tools).items()
        return listed

    async def _confirm(self, call: Call) -> Call:
        """Check rights, pins, rules and approval again, if they may have changed during a wait."""
        while not call.is_current:
            call = await self.approvals.obtain(ruled_on(await self.rights.check(call)))
        return call


def _chained(steps: list[Step], last: Proceed) -> Proceed:
    """Python calls a function several times as fast as a `partial` or a callable object."""
    if not steps:
        return last
    first, rest = steps[0], _chained(steps[1:], last)
    step = first if inspect.isroutine(first) else first.__call__
    return lambda call: step(call, rest)
