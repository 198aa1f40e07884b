"""The one list of steps that every call goes down, whatever its front and its source."""

from collections.abc import Awaitable

from .._catalog.catalog import Registry
from .._catalog.names import name_within
from .._config.live import LiveConfig
from .._observe.journal import Journal
from .._observe.redaction import Redactor
from .._observe.sweeper import Sweeper
from .._platform.helpers import Helpers
from .._protocol import apps
from .._protocol.codec import Json
from .._scripts.workers import Workers
from .._search.ranking import Ranking
from .._store.store import Store
from .call import TOOLS_CALL, Call, Caller, Clock, Step
from .ledger import Ledger
from .outcome import Outcome, reply_of
from .routes import Only, chained
from .shares import Shares
from .steps import handles, scripts
from .steps.admission import Admission
from .steps.approval import Approvals, Approver
from .steps.apps import Apps, names_for_pages
from .steps.attempts import Attempts
from .steps.breaker import Breakers
from .steps.concurrency import Concurrency
from .steps.discovery import Discovery
from .steps.links import ResourceLinks
from .steps.middleware import Middlewares
from .steps.overrides import check_still_fixed, fix_arguments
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
        helpers: Helpers,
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
        self.ranking = Ranking(store.bulk, None if is_brief else helpers)
        self._discovery = Discovery(self.rights, self.recording, self.ranking)
        registry.on_offer.append(self.breakers.forget_absent)
        registry.on_offer.append(lambda _: self.concurrency.refresh())

        hand_over = HandOver(self.tasks, self.shares, None if is_brief else self.recording)
        kept_results = handles.Handles(store.bulk, live, redactor)
        run_scripts = scripts.Scripts(
            live=live,
            store=store,
            ledger=self.ledger,
            repeats=self.repeats,
            share=self.shares.scripts,
            workers=Workers(helpers),
            path=self,
            steps=[self.admission.uncounted, kept_results.shorten, self.progress],
        )
        finding: list[Step] = [
            self.recording,  # Redacts an error, and writes down what happened.
            run_scripts,  # Answers `run_script`, each of whose calls begins again at the top.
            self.admission,  # Keeps an agent to its share, and ends the calls of one that goes.
            kept_results.answer,  # Answers `read_result`.
            self._discovery,  # Answers a search, and unwraps `call_tool`.
            self.rights,  # Finds the tool, if the agent may use it and its pin holds.
            self.apps,  # Notes whose App is open, since a page calls tools by their own names.
        ]
        # Where there is middleware, the next two lists change places, and it runs between them.
        checks: list[Step | Only] = [
            Only(_is_overridden, fix_arguments),  # Adds those that an override has fixed.
            self.validation,  # Checks the arguments against the tool's schema.
            Only(_has_rules, Rules(self.ledger)),  # Holds them against the rules and the rates.
        ]
        deferrals: list[Step | Only] = [
            Only(_is_async, self.repeats.replay_task),  # Gives a key its first task again.
            Only(_is_async, scripts.note_write),  # Tells a script of a write that may outlast it.
            hand_over,  # Makes it a task.
            Only(_has_handles, kept_results.shorten),  # Keeps a large result under a handle.
        ]
        sending: list[Step | Only] = [
            hide_given_keys,  # Keeps a source's credentials out of what it returns to an agent.
            self.progress,  # Tells the caller what it waits for.
            self.repeats,  # Stores a write's record, and answers one that only repeats another.
            Only(_may_be_held, self.approvals),  # Holds the call until a person decides.
            Only(_may_be_held, self.repeats.mark_approved),  # Stores that it is held no longer.
            Only(_is_write, scripts.note_write),  # Stores that a script has begun to write.
            Only(_is_pinned, self.pins.guard_prompts),  # Holds back changed prompts.
            self.links,  # Remembers which source showed which URI.
            self.concurrency,  # Starts the call's timeout, and waits for a place.
            self.breakers,  # Spares a tool that keeps giving no answer.
        ]
        # The attempts send it, and again where that is safe.
        self.middleware = Middlewares(checks, deferrals, sending, self.attempts.__call__)
        self.proceed = chained(finding, self.middleware.proceed)

    async def call_tool(self, name: str, params: Json, caller: Caller) -> Json:
        """Call the tool with this listed name or address. `params` are those of `tools/call`."""
        return reply_of(await self.start({**params, "name": name}, caller))

    def start(self, params: Json, caller: Caller) -> Awaitable[Outcome]:
        """Make the tool call that `params` name, and return its outcome as it is."""
        return self.proceed(self.new_call(params, caller, Clock()))

    def new_call(self, params: Json, caller: Caller, clock: Clock) -> Call:
        return Call(
            method=TOOLS_CALL,
            params=params,
            caller=caller,
            record=caller.new_record(TOOLS_CALL, params["name"][:1000]),
            clock=clock,
            asked_for=params["name"],
            on_late=self.recording.keep_late,
        )

    async def request(self, call: Call) -> Json:
        """Make any other request of a source."""
        return reply_of(await self.proceed(call))

    async def refuse(self, method: str, params: Json, caller: Caller, error: Exception) -> Json:
        """Raise `error`, and leave the record of a request that has found no source."""

        async def fail(call: Call) -> Outcome:
            raise error

        record = caller.new_record(method, "")
        call = Call(method=method, params=params, caller=caller, record=record, clock=Clock())
        return reply_of(await self.recording(call, fail))

    def listing(self, caller: Caller, host: object = None) -> list[tuple[str, Json]]:
        """The definitions that a caller is shown, each with its name for model APIs.

        `host` is what its client calls itself.
        """
        agent, limit = caller.agent, caller.agent.max_name_length
        chosen = {handles.TOOL: agent.max_result_tokens, scripts.TOOL: agent.scripts}
        own = {tool.name: tool.definition for tool, is_chosen in chosen.items() if is_chosen}
        if agent.discovery == "search":
            return [
                *((it["name"], it) for it in self._discovery.definitions(caller, host)),
                *own.items(),
            ]
        listed, tools = [], dict(self.rights.tools(caller))
        for tool, shown in tools.items():
            name = name_within(tool.model_name, limit)
            if name in own:  # It has lost its name to one of ours.
                shown = shown | {"name": (name := name_within(tool.identity.hashed_name, limit))}
            listed.append(
                (name, handles.without_output_schema(shown) if agent.max_result_tokens else shown)
            )
        if apps.shows_apps(caller.capabilities):
            listed += (it for it in names_for_pages(caller, tools).items() if it[0] not in own)
        return [*listed, *own.items()]

    async def _confirm(self, call: Call) -> Call:
        """Check rights, pins, rules and approval again, if they may have changed during a wait."""
        while not call.is_current:
            checked = await self.rights.check(call)
            check_still_fixed(call.tool, checked.tool)
            call = await self.approvals.obtain(ruled_on(checked))
        return call


def _is_overridden(call: Call) -> bool:
    return call.tool.override is not None


def _has_rules(call: Call) -> bool:
    return bool(call.plan.checks or call.plan.quotas)


def _is_async(call: Call) -> bool:
    return call.plan.is_async


def _has_handles(call: Call) -> bool:
    return call.caller.agent.max_result_tokens is not None


def _may_be_held(call: Call) -> bool:
    return call.plan.needs_approval or bool(call.plan.checks)


def _is_write(call: Call) -> bool:
    return call.plan.is_write


def _is_pinned(call: Call) -> bool:
    return call.tool.entry.pin
