"""An HTTP API's actor, which owns its connections and makes each request in a task of its own."""

import importlib
import logging
import math
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from ..._calls.call import LATE_SECONDS, MAX_LATE, Call
from ..._calls.destination import Attempt, SourceStatus
from ..._calls.outcome import Answered, Failed, Fault, Lost, NeverSent, Outcome, Refused
from ..._catalog.tools import Offer
from ..._config.models import Agent, Config, Entry, HttpTool, OpenApi
from ..._config.personal import headers_for
from ..._errors import CHECK_ITS_EFFECT, ConfigError, OutcomeUnknown, TooLarge, Unavailable
from ..._http.statuses import TRANSIENT, is_server_failure
from ..._in_flight import InFlight
from ..._protocol.content import text_result
from ...actors import ActorError, Context, Outage, Reply, Supervisor
from ..own_tools import check_output
from ..source import Source, Unfit
from .api_tools import ApiTools, Unreachable, tools_of

if TYPE_CHECKING:
    from ..._http.client import HttpClient

logger = logging.getLogger(__name__)

# What an API answers while the first request with the same idempotency key is under way.
_CONFLICT = 409


@frozen
class Exchange:
    """Make one call's request, and reply with its outcome."""

    reply: Reply[Outcome]
    call: Call
    attempt: Attempt


class ApiSource(Source[HttpTool | OpenApi]):
    """One endpoint, or the operations of an OpenAPI spec, as tools."""

    _offered: ApiTools | None = None
    _prepared: ApiTools | None = None
    _given: tuple[Config, frozenset[str]] | None = None
    # Why its spec is no longer tried, and since when it has been failing.
    _refusal: str | None = None
    _failing_since: float | None = None

    def spawn(self, subtree: Supervisor) -> None:
        self._given_up = InFlight()
        self._start_requests()
        if isinstance(self.entry, HttpTool):
            self._serve(tools_of(self.entry))

    async def prepare(self, entry: Entry) -> bool:
        """A spec in a file is read again. One at a URL is not, if it has loaded for this entry."""
        self._prepared = None
        if not isinstance(entry, OpenApi):
            return False
        if entry == self.entry and isinstance(entry.spec, str) and self._refusal is None:
            return False
        try:
            self._prepared = await self._import(entry)
        except Unfit as error:
            if self._offered is None and entry != self.entry:
                return False  # It has nothing to lose, so the new entry takes its place.
            if self._refusal is not None:
                self._refusal = self.services.clean(f"has a spec that {error}")
            raise Unfit(f"Its spec {error}") from None
        return self._prepared != self._offered

    def can_become(self, entry: Entry) -> bool:
        if not isinstance(entry, HttpTool | OpenApi) or type(entry) is not type(self.entry):
            return False
        old, new = self.entry.api, entry.api
        is_up = self.status().state == "running" or (self._refusal and self._prepared)
        return bool(is_up) and (old.ssl_verify, old.client_cert) == (
            new.ssl_verify,
            new.client_cert,
        )

    def reconfigure(self, entry: HttpTool | OpenApi, *, is_edited: bool) -> bool:
        self.registration.reconfigure(entry)
        if offered := tools_of(entry) if isinstance(entry, HttpTool) else self._prepared:
            self._serve(offered)
        if was_refused := self._refusal is not None:
            self._start_requests()
        return was_refused

    def restart(self, why: str, *, drain: bool) -> None:
        self.registration.expect()
        if self._refusal is None:
            super().restart(why, drain=drain)
        else:
            self._start_requests()

    async def send(self, call: Call, attempt: Attempt) -> Outcome:
        assert self.actor is not None
        try:
            return check_output(call, await self.actor.ask(Exchange, call, attempt))
        except ActorError as error:
            return self._failure(attempt, str(error))

    def given_keys(self, agent: Agent) -> frozenset[str]:
        api, config = self.entry.api, self.services.config
        if self._given is None or self._given[0] is not config:
            address = getattr(self.entry, "endpoint", None) or getattr(self.entry, "base_url", "")
            given = "\0".join([address or "", *api.headers.values()])
            keys = frozenset(it for it in config.credentials if it in given)
            self._given = config, keys.union(it.secret for it in api.auth.values())
        own = (agent.env.get(name) for name in api.agent_variables)
        return self._given[1].union(config.credentials.intersection(own))

    def status(self) -> SourceStatus:
        if self._refusal is None:
            return super().status()
        return SourceStatus(name=self.name, state="refused", last_error=self._refusal)

    def _start_requests(self) -> None:
        assert self._subtree is not None
        self._refusal = self._failing_since = None
        self.actor = self._subtree.spawn_nowait(self._run, name="requests", restart="transient")

    async def _run(self, ctx: Context[Exchange]) -> None:
        """The actor. It returns only if the spec will never load, and is then not restarted."""
        # The HTTP libraries are slow to import.
        await trio.to_thread.run_sync(importlib.import_module, ".importing", __package__)
        from .requests import open_api_client

        try:
            async with open_api_client(self.entry.api) as client, trio.open_nursery() as nursery:
                if isinstance(self.entry, OpenApi):
                    await self._list(self.entry)
                ctx.ready()
                self.registration.stop_expecting()
                async for message in ctx:
                    nursery.start_soon(self._serve_one, client, message)
        except* (OSError, Unfit) as errors:
            error = errors.exceptions[0]
            why = "has a spec that" if isinstance(error, Unfit) else "cannot be reached:"
            reason = self.services.clean(f"{why} {error}")
            self.registration.stop_expecting()
            if isinstance(error, Unfit) and not self._may_pass(error):
                self._refusal = reason
                logger.warning("%s %s. `reload` or `restart` tries it again", self.name, reason)
            else:
                if reason != self.status().last_error:
                    logger.warning("%s %s", self.name, reason)
                raise Outage(reason) from None
        except* Exception:
            self.registration.stop_expecting()
            raise

    def _may_pass(self, error: Unfit) -> bool:
        if not isinstance(error, Unreachable):
            return False
        now = trio.current_time()
        if self._failing_since is None or error.patience == math.inf:
            self._failing_since = now
        return now - self._failing_since < error.patience

    async def _list(self, entry: OpenApi) -> None:
        try:
            self._serve(await self._import(entry))
        except Unfit as error:
            if self._offered is None:
                raise
            why = self.services.clean(str(error))
            logger.warning("%s keeps its old tools. Its spec %s", self.name, why)

    async def _import(self, entry: OpenApi) -> ApiTools:
        module = await trio.to_thread.run_sync(importlib.import_module, ".importing", __package__)
        known = self._offered if entry == self.entry else None
        parts: set[Path] = set()
        try:
            offered: ApiTools = await module.import_spec(
                entry, self.services, self.log, known, parts
            )
        finally:
            self.files = parts
            await self.log.flush()
        return offered

    async def _serve_one(self, client: "HttpClient", message: Exchange) -> None:
        reply, call, attempt = message.reply, message.call, message.attempt

        def on_sent(is_sent: bool) -> None:
            attempt.is_sent = is_sent
            if reply.cancelled:  # Nothing more may leave, since its caller has been told all.
                scope.cancel()

        async def exchange() -> None:
            try:
                reply.send(outcome := await self._exchange(client, call, attempt, on_sent))
                if reply.cancelled and call.on_late and isinstance(outcome, Answered):
                    call.on_late(call.record, outcome.reply)
            except Exception as error:  # Even a bug must cost only this request.
                reply.fail(error)
            scope.cancel()

        if not call.record.is_write:
            with reply.cancel_scope as scope:
                await exchange()
            return
        async with trio.open_nursery() as nursery:
            scope = nursery.cancel_scope
            nursery.start_soon(exchange)
            with reply.cancel_scope:
                await trio.sleep_forever()
            # To hang up would not undo a write, and would lose its answer.
            if attempt.is_sent and self._given_up.count < MAX_LATE:
                with self._given_up:
                    await trio.sleep(LATE_SECONDS)
            scope.cancel()

    async def _exchange(
        self, client: "HttpClient", call: Call, attempt: Attempt, on_sent: Callable[[bool], None]
    ) -> Outcome:
        from ..._http.client import NETWORK_ERRORS, explain, retry_after
        from .paging import paging_note
        from .requests import build_request
        from .results import result_of

        offered, limit = self._offered, self.entry.max_response_bytes
        if offered is None or (operation := offered.operations.get(call.tool.name)) is None:
            raise Unavailable("The tool was withdrawn while the call waited. It was not sent.")
        try:
            api = self.entry.api
            headers = headers_for(api.headers, api.agent_variables, call.caller.agent)
        except ConfigError as lack:
            raise Unavailable(f"The call was not sent to {self.name}: {lack}.") from None
        request = build_request(
            operation,
            call.arguments,
            base_url=offered.base_url,
            headers=headers,
            credentials=offered.credentials_for(operation),
        )
        if (key_header := self.entry.idempotency_header) and call.record.is_write:
            request.headers.setdefault(key_header, _key_of(call))
        try:
            response, body = await client.fetch(request, limit, on_sent)
        except NETWORK_ERRORS as error:
            return self._failure(attempt, explain(error))
        if response.is_success and len(body) > limit:
            advice = "Ask for less, or raise max_response_bytes."
            return Lost(TooLarge(f"The answer is over {limit:,} bytes. {advice}"))
        result, status = result_of(response, body, self.services.clean), response.status_code
        redact = self.services.redactor.for_caller
        if response.is_success and (note := paging_note(response, operation, redact)):
            result["content"] += text_result(note)["content"]
        if key_header and status == _CONFLICT and call.record.may_have_run:
            busy = f"{self.name} is still at work on an earlier attempt. It {CHECK_ITS_EFFECT}"
            return Lost(OutcomeUnknown(busy), None, retry_after(response) or 0)
        if status not in TRANSIENT and not is_server_failure(status):
            return Answered(result) if attempt.is_sent else Refused(result)
        call.note("failed", f"{self.name} answered HTTP {status}.")
        fault = Fault.SILENT if is_server_failure(status) else None
        wait = retry_after(response) or 0 if status in TRANSIENT else None
        return (Lost if attempt.is_sent else Refused)(result, fault, wait)

    def _failure(self, attempt: Attempt, why: str) -> Failed:
        why = self.services.clean(why)
        if attempt.is_sent:
            lost = OutcomeUnknown(f"{self.name} gave no answer: {why}. It {CHECK_ITS_EFFECT}")
            return Lost(lost, Fault.CUT_OFF, 0)
        away = Unavailable(f"The call was not sent, because {self.name} cannot be reached: {why}")
        return NeverSent(away, Fault.DOWN, 0)

    def _serve(self, offered: ApiTools) -> None:
        self._offered = offered
        self.registration.publish(
            Offer(offered.tools, withheld=offered.withheld, idle_excludes=offered.idle_excludes)
        )


def _key_of(call: Call) -> str:
    """Return a call's idempotency key, for all its attempts. Some APIs take only a UUID."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{call.record.request_id} {call.record.started_at}"))
