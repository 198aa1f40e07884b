"""What a server announces, and keeping it subscribed to that through every restart."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import trio

from ..._catalog.catalog import ListChanged, Notice, Registration
from ..._errors import RpcError
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.requests import WireError
from .session import Session

_PATIENCE_SECONDS = 10
# A modern server that does not acknowledge must not hold up its own start for long.
_ACKNOWLEDGE_SECONDS = 1
_RELISTEN_SECONDS = (0.25, 30)


class Notices:
    """Passes on what one instance's server announces, to the clients that have it."""

    def __init__(self, registration: Registration) -> None:
        self.subscriptions = Subscriptions()
        self.log_level: str | None = None
        self._registration = registration
        self._tools_changed = trio.Event()

    def want_logs(self, level: str) -> None:
        self.log_level = min(level, self.log_level or level, key=eras.LOG_LEVELS.index)

    def doubt_tools(self) -> None:
        self._tools_changed.set()

    def trust_tools(self) -> None:
        """Call this before the tools are listed, so that no change during that is missed."""
        self._tools_changed = trio.Event()

    @property
    def are_tools_doubted(self) -> bool:
        return self._tools_changed.is_set()

    async def wait_tools_doubted(self) -> None:
        await self._tools_changed.wait()

    def on_notice(self, method: str, params: Json) -> None:
        kind, source = method.removeprefix("notifications/"), self._registration
        if kind == "tools/list_changed":
            source.expect()
            self.doubt_tools()
        elif kind in ("prompts/list_changed", "resources/list_changed"):
            source.announce(ListChanged(source.name, kind.partition("/")[0], not source.has_listed))
        elif kind == "subscriptions/acknowledged":
            self.subscriptions.on_acknowledged()
        elif kind == "resources/updated":
            source.announce(Notice(source.name, method, eras.without_envelope(params)))

    def on_log(self, params: Json, is_for: Callable[[str], bool]) -> None:
        source = self._registration
        source.announce(Notice(source.name, "notifications/message", params, is_for))

    def on_url_opened(self, params: Json, opener: str | None) -> None:
        source, method = self._registration, "notifications/elicitation/complete"
        source.announce(Notice(source.name, method, params, lambda client: client == opener))

    def on_gap(self, capabilities: Json) -> None:
        self.doubt_tools()
        self.catch_up(capabilities)

    def catch_up(self, capabilities: Json) -> None:
        """Announce that every resource and prompt has changed, since we may have missed that."""
        for kind in capabilities.keys() & {"prompts", "resources"}:
            self.on_notice(f"notifications/{kind}/list_changed", {})
        for uri in self.subscriptions.uris:
            self.on_notice("notifications/resources/updated", {"uri": uri})


class Subscriptions:
    """The URIs that clients want to hear of, each with the number of clients."""

    def __init__(self) -> None:
        self.uris: Counter[str] = Counter()
        self._refusals: dict[str, RpcError] = {}
        self._changed = trio.Event()
        # It is set once the server has been told of every URI that is wanted now.
        self._next_round = trio.Event()
        self._acknowledged = trio.Event()

    async def add(self, uri: str) -> None:
        """Wait until the server knows. Raises the server's `RpcError` if it refuses."""
        self.uris[uri] += 1
        self._changed.set()
        try:
            with trio.move_on_after(_PATIENCE_SECONDS):
                await self._next_round.wait()
            if uri in self._refusals:
                raise self._refusals[uri]
        except BaseException:
            self.remove(uri)
            raise

    def remove(self, uri: str) -> None:
        self.uris[uri] -= 1
        if self.uris[uri] <= 0:
            del self.uris[uri]
            self._refusals.pop(uri, None)
            self._changed.set()

    def on_acknowledged(self) -> None:
        self._acknowledged.set()

    async def keep(
        self, session: Session, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Run for the life of `session`. It has started once the server knows what is wanted."""
        held: set[str] = set()
        heard: Json = {}
        listening = trio.CancelScope()
        async with trio.open_nursery() as nursery:
            while not session.retired:
                self._changed = changed = trio.Event()
                this_round, self._next_round = self._next_round, trio.Event()
                if not session.modern:
                    await self._reconcile(session, held)
                elif (wanted := self._filter(session.greeting.capabilities)) != heard:
                    # The new request opens before the old one closes, so nothing falls between.
                    before, listening, heard = listening, trio.CancelScope(), wanted
                    self._acknowledged = trio.Event()
                    nursery.start_soon(self._listen, session, wanted, listening)
                    with trio.move_on_after(_ACKNOWLEDGE_SECONDS):
                        await self._acknowledged.wait()
                    before.cancel()
                this_round.set()
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                await changed.wait()
            nursery.cancel_scope.cancel()
        task_status.started()

    async def _reconcile(self, session: Session, held: set[str]) -> None:
        for uri in held ^ self.uris.keys():
            method = "resources/unsubscribe" if uri in held else "resources/subscribe"
            held ^= {uri}
            try:
                with trio.move_on_after(_PATIENCE_SECONDS), suppress(WireError):
                    await session.request(method, {"uri": uri})
                self._refusals.pop(uri, None)
            except RpcError as error:
                held.discard(uri)
                if uri in self.uris:
                    self._refusals[uri] = error

    def _filter(self, capabilities: Json) -> Json:
        wanted: Json = {
            f"{kind}ListChanged": True
            for kind in eras.LISTS
            if as_object(capabilities.get(kind)).get("listChanged")
        }
        return wanted | {"resourceSubscriptions": sorted(self.uris)} if self.uris else wanted

    async def _listen(self, session: Session, wanted: Json, scope: trio.CancelScope) -> None:
        """Hold open the request through which a modern server announces changes."""

        async def catch_up() -> None:
            await self._acknowledged.wait()
            session.on_gap()

        delay, has_gap = _RELISTEN_SECONDS[0], False
        with scope:
            while wanted and not session.retired:
                began = trio.current_time()
                async with trio.open_nursery() as nursery:
                    if has_gap:
                        self._acknowledged = trio.Event()
                        nursery.start_soon(catch_up)
                    with suppress(RpcError, WireError):
                        await session.request("subscriptions/listen", {"notifications": wanted})
                    nursery.cancel_scope.cancel()
                self._acknowledged.set()
                lasted = trio.current_time() - began
                delay = _RELISTEN_SECONDS[0] if lasted > 1 else min(2 * delay, _RELISTEN_SECONDS[1])
                has_gap = True
                await trio.sleep(delay)
