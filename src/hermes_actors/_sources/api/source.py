"""An HTTP API's actor, which owns its connections and makes each request in a task of its own."""

import importlib
import logging
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from ..._catalog.calls import Call, FailedAnswer
from ..._catalog.source import SourceStatus, Unfit
from ..._config.models import HttpTool, OpenApi, SourceEntry
from ..._errors import CHECK_ITS_EFFECT, CallError, OutcomeUnknown, TooLarge, Unavailable
from ..._http.statuses import TRANSIENT, is_server_failure
from ..._protocol.codec import Json
from ...actors import ActorError, Context, Outage, Ref, Reply, Supervisor
from ..checking import check_output
from ..runner import OwnSource
from .api_tools import ApiTools, tools_of

if TYPE_CHECKING:
    from ..._http.client import HttpClient

logger = logging.getLogger(__name__)


@frozen
class Send:
    reply: Reply[Json]
    call: Call


class ApiSource(OwnSource[HttpTool | OpenApi]):
    _ref: Ref[Send] | None = None
    _offered: ApiTools | None = None
    _prepared: ApiTools | None = None

    def _spawn(self, subtree: Supervisor) -> None:
        if isinstance(self.entry, HttpTool):
            self._serve(tools_of(self.entry))
        self._ref = subtree.spawn_nowait(self._run, name="requests")

    async def prepare(self, entry: SourceEntry) -> bool:
        """A spec in a file is read again. One at a URL is not, unless the entry has changed."""
        self._prepared = None
        if not isinstance(entry, OpenApi) or (entry == self.entry and isinstance(entry.spec, str)):
            return False
        try:
            self._prepared = await self._import(entry)
        except Unfit as error:
            raise Unfit(f"Its spec {error}") from None
        return self._prepared != self._offered

    def can_become(self, entry: SourceEntry) -> bool:
        if not isinstance(entry, HttpTool | OpenApi) or type(entry) is not type(self.entry):
            return False
        old, new = self.entry.api, entry.api
        is_up = self.status().state == "running"
        return is_up and (old.ssl_verify, old.client_cert) == (new.ssl_verify, new.client_cert)

    def reconfigure(self, entry: SourceEntry, *, is_edited: bool) -> bool:
        assert isinstance(entry, HttpTool | OpenApi)
        self._take_up(entry)
        if (
            offered := tools_of(entry) if isinstance(entry, HttpTool) else self._prepared
        ) is not None:
            self._serve(offered)
        return False

    def restart(self, why: str, *, drain: bool) -> None:
        assert self._ref is not None
        self._services.catalog.expect(self.name)
        self._ref.restart_soon()

    def status(self) -> SourceStatus:
        return self._status_of(self._ref)

    async def perform(self, call: Call) -> Json:
        with self._calls:
            if self._ref is None:
                call.retry_after = 0
                raise Unavailable(f"The call was not sent, because {self.name} is starting.")
            try:
                return check_output(call, await self._ref.ask(Send, call))
            except ActorError as error:
                raise self._failure(call, str(error)) from error

    async def _run(self, ctx: Context[Send]) -> None:
        # The HTTP libraries are slow to import.
        await trio.to_thread.run_sync(importlib.import_module, ".importing", __package__)
        from .requests import open_api_client

        try:
            async with open_api_client(self.entry.api) as client, trio.open_nursery() as nursery:
                if isinstance(self.entry, OpenApi):
                    await self._list(self.entry)
                ctx.ready()
                self._services.catalog.stop_expecting(self.name)
                async for message in ctx:
                    nursery.start_soon(self._send, client, message)
        except* (OSError, Unfit) as errors:
            error = errors.exceptions[0]
            why = "has a spec that" if isinstance(error, Unfit) else "cannot be reached:"
            reason = self._services.clean(f"{why} {error}")
            if reason != self.status().last_error:
                logger.warning("%s %s", self.name, reason)
            self._services.catalog.stop_expecting(self.name)
            raise Outage(reason) from None
        except* Exception:
            self._services.catalog.stop_expecting(self.name)
            raise

    async def _list(self, entry: OpenApi) -> None:
        try:
            self._serve(await self._import(entry))
        except Unfit as error:
            if self._offered is None:
                raise
            why = self._services.clean(str(error))
            logger.warning("%s keeps its old tools. Its spec %s", self.name, why)

    async def _import(self, entry: OpenApi) -> ApiTools:
        module = await trio.to_thread.run_sync(importlib.import_module, ".importing", __package__)
        known = self._offered if entry == self.entry else None
        try:
            offered: ApiTools = await module.import_spec(entry, self._services, self._log, known)
        finally:
            await self._log.flush()
        return offered

    async def _send(self, client: "HttpClient", message: Send) -> None:
        with message.reply.cancel_scope:
            try:
                message.reply.send(await self._exchange(client, message.call))
            except Exception as error:  # Even a bug must cost only this request.
                message.reply.fail(error)

    async def _exchange(self, client: "HttpClient", call: Call) -> Json:
        from ..._http.client import NETWORK_ERRORS, explain, retry_after
        from .requests import build_request, result_of

        def on_sent(sent: bool) -> None:
            call.may_have_run = sent

        offered, limit = self._offered, self.entry.max_response_bytes
        if offered is None or (operation := offered.operations.get(call.params["name"])) is None:
            raise Unavailable("The tool was withdrawn while the call waited. It was not sent.")
        request = build_request(
            operation,
            call.params["arguments"],
            base_url=offered.base_url,
            headers=self.entry.api.headers,
            credentials=offered.credentials_for(operation),
        )
        try:
            response, body = await client.fetch(request, limit, on_sent)
        except NETWORK_ERRORS as error:
            raise self._failure(call, explain(error)) from None
        if response.is_success and len(body) > limit:
            advice = "Ask for less, or raise max_response_bytes."
            raise TooLarge(f"The answer is over {limit:,} bytes. {advice}", may_have_run=True)
        result, status = result_of(response, body, self._services.clean), response.status_code
        if status not in TRANSIENT and not is_server_failure(status):
            return result
        call.was_answered = not is_server_failure(status)
        if status in TRANSIENT:
            call.retry_after = retry_after(response) or 0
        why = f"{self.name} answered HTTP {status}."
        raise FailedAnswer(why, result, may_have_run=call.may_have_run)

    def _failure(self, call: Call, why: str) -> CallError:
        call.retry_after, call.was_cut_off = 0, True
        why = self._services.clean(why)
        if call.may_have_run:
            return OutcomeUnknown(f"{self.name} gave no answer: {why}. It {CHECK_ITS_EFFECT}")
        return Unavailable(f"The call was not sent, because {self.name} cannot be reached: {why}")

    def _serve(self, offered: ApiTools) -> None:
        self._offered, self.withheld, self.idle_excludes = (
            offered,
            offered.withheld,
            offered.idle_excludes,
        )
        self._publish(offered.tools)
