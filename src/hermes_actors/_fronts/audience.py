"""Which of the sources' announcements reach one listener, and in what words."""

from collections.abc import Callable

from .._catalog.catalog import ListChanged, Notice
from .._catalog.rights import may_use_source, sources_with
from .._catalog.source import Source
from .._catalog.uris import alias_of
from .._config.models import Agent
from .._errors import RpcError
from .._wire import eras
from .._wire.codec import Json
from .._wire.jsonrpc import INVALID_REQUEST
from .router import Router

_MAX_SUBSCRIPTIONS = 1000


class Audience:
    """A legacy session, or one `subscriptions/listen` request. Close it to unsubscribe."""

    def __init__(
        self, router: Router, agent: Callable[[], Agent], send: Callable[[str, Json], None]
    ) -> None:
        self.lists: set[str] = set()
        self.has_listed = False
        self.other_methods: set[str] = set()
        self.log_level: str | None = None
        self._router = router
        self._agent = agent
        self._send = send
        self._subscriptions: dict[str, tuple[Source, str]] = {}
        self._known_sources = set(filter(self._may_know, router.catalog.sources))

    async def subscribe(self, uri: str) -> None:
        source, own_uri = await self._router.relay.subscribe(uri, self._agent())
        self.unsubscribe(uri)
        # Counted only now, since others may have been made meanwhile.
        if len(self._subscriptions) >= _MAX_SUBSCRIPTIONS:
            source.unsubscribe(own_uri, self._agent().name)
            raise RpcError(INVALID_REQUEST, f"A client may have {_MAX_SUBSCRIPTIONS} subscriptions")
        self._subscriptions[uri] = source, own_uri

    def unsubscribe(self, uri: str) -> None:
        if uri in self._subscriptions:
            source, own_uri = self._subscriptions.pop(uri)
            source.unsubscribe(own_uri, self._agent().name)

    def close(self) -> None:
        for uri in list(self._subscriptions):
            self.unsubscribe(uri)

    def hear(self, news: ListChanged | Notice) -> None:
        if news.source is None:
            self._known_sources = set(filter(self._may_know, self._router.catalog.sources))
        elif self._may_know(news.source):
            self._known_sources.add(news.source)
        elif news.source in self._known_sources and isinstance(news, ListChanged):
            self._known_sources.remove(news.source)  # Its last tool for this agent has gone.
        else:
            return
        if isinstance(news, ListChanged):
            if news.kind in self.lists and (self.has_listed or not news.is_arrival):
                self._send(f"notifications/{news.kind}/list_changed", {})
        elif not news.is_for(self._agent().name):
            return
        elif news.method == "notifications/resources/updated":
            self._hear_update(news)
        elif news.method in self.other_methods and eras.is_loud_enough(news.params, self.log_level):
            self._send(news.method, news.params)

    def _hear_update(self, news: Notice) -> None:
        updated = str(news.params.get("uri"))
        permitted = sources_with("resources", self._router.catalog, self._agent())
        shown = {
            updated if asked == uri else alias_of(source.name, updated)
            for asked, (source, uri) in self._subscriptions.items()
            if source.name == news.source and source in permitted and _is_within(updated, uri)
        }
        for uri in shown:
            self._send(news.method, {**news.params, "uri": uri})

    def _may_know(self, source: str) -> bool:
        return may_use_source(self._agent(), source, self._router.catalog)


def _is_within(uri: str, subscribed: str) -> bool:
    """A server may report a part of the resource that was subscribed to."""
    stem = subscribed.removesuffix("/")
    return uri == subscribed or uri.startswith((f"{stem}/", f"{stem}#", f"{stem}?"))
