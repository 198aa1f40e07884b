"""Which of the sources' announcements reach one listener, and in what words."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from .._calls.call import Caller
from .._calls.steps.secrecy import without_given_keys
from .._catalog.catalog import ListChanged, Notice
from .._catalog.rights import may_use_source, readers
from .._catalog.uris import alias_of
from .._config.models import Server
from .._errors import CallError, RpcError
from .._protocol import eras, tasks
from .._protocol.codec import Json, as_object
from .._protocol.jsonrpc import INVALID_REQUEST, notification
from .._protocol.peer import Incoming
from .._store.tables.tasks import Task
from .backend import Backend
from .tasks import modern_form

_MAX_SUBSCRIPTIONS = 1000


class Subscriber:
    """A legacy session, or one `subscriptions/listen` request. Close it to unsubscribe."""

    def __init__(
        self, backend: Backend, caller: Callable[[], Caller], send: Callable[[str, Json], None]
    ) -> None:
        self.lists: set[str] = set()
        self.has_listed = False
        self.other_methods: set[str] = set()
        self.log_level: str | None = None
        self._backend = backend
        self._caller = caller
        self._send = send
        self._subscriptions: dict[str, tuple[str, str, Callable[[], None]]] = {}
        self._known_sources = set(filter(self._may_know, caller().catalog.sources))

    async def subscribe(self, uri: str) -> None:
        source, own_uri, unsubscribe = await self._backend.relay.subscribe(uri, self._caller())
        self.unsubscribe(uri)
        # Counted only now, since others may have been made meanwhile.
        if len(self._subscriptions) >= _MAX_SUBSCRIPTIONS:
            unsubscribe()
            raise RpcError(INVALID_REQUEST, f"A client may have {_MAX_SUBSCRIPTIONS} subscriptions")
        self._subscriptions[uri] = source, own_uri, unsubscribe

    def unsubscribe(self, uri: str) -> None:
        if uri in self._subscriptions:
            *_, unsubscribe = self._subscriptions.pop(uri)
            unsubscribe()

    def close(self) -> None:
        for uri in list(self._subscriptions):
            self.unsubscribe(uri)

    def hear(self, news: ListChanged | Notice) -> None:
        if news.source is None:
            self._known_sources = set(filter(self._may_know, self._caller().catalog.sources))
        elif self._may_know(news.source):
            self._known_sources.add(news.source)
        elif news.source in self._known_sources and isinstance(news, ListChanged):
            self._known_sources.remove(news.source)  # Its last tool for this agent has gone.
        else:
            return
        if isinstance(news, ListChanged):
            if news.kind in self.lists and (self.has_listed or not news.is_arrival):
                self._send(f"notifications/{news.kind}/list_changed", {})
        elif not news.is_for(self._caller().client.id):
            return
        elif news.method == "notifications/resources/updated":
            self._hear_update(news)
        elif news.method in self.other_methods and eras.is_loud_enough(news.params, self.log_level):
            self._send(news.method, without_given_keys(news.params, self._caller(), news.source))

    def _hear_update(self, news: Notice) -> None:
        updated = str(news.params.get("uri"))
        permitted = readers("resources", self._caller().catalog, self._caller().agent)
        if all(reader.source != news.source for reader in permitted):
            return
        shown = {
            updated if asked == uri else alias_of(source, updated)
            for asked, (source, uri, _) in self._subscriptions.items()
            if source == news.source and _is_within(updated, uri)
        }
        for uri in shown or [updated] * self._hears_all_of(news.source):
            self._send(news.method, {**news.params, "uri": uri})

    def _hears_all_of(self, source: str) -> bool:
        """Some servers announce updates unasked, which a legacy client with its own would hear."""
        client = self._caller().client
        entry = client.catalog.sources[source].entry
        is_own = isinstance(entry, Server) and entry.connection == "per_client"
        return is_own and bool(client.catalog.only and client.features.legacy_version)

    def _may_know(self, source: str) -> bool:
        return may_use_source(self._caller().agent, source, self._caller().catalog)


def _is_within(uri: str, subscribed: str) -> bool:
    """A server may report a part of the resource that was subscribed to."""
    stem = subscribed.removesuffix("/")
    return uri == subscribed or uri.startswith((f"{stem}/", f"{stem}#", f"{stem}?"))


async def listen(backend: Backend, caller: Callable[[], Caller], request: Incoming) -> Json:
    mark = {eras.SUBSCRIPTION_KEY: request.id}

    def send(method: str, params: Json) -> None:
        request.send(notification(method, eras.with_meta(params, mark)))

    def tell(task: Task) -> None:
        send("notifications/tasks", modern_form(task))

    wanted = as_object(request.params.get("notifications"))
    task_ids = ids if isinstance(ids := wanted.get("taskIds"), list) else []
    if task_ids and not tasks.has_extension(request.params["_meta"][eras.CAPABILITIES_KEY]):
        raise tasks.extension_missing()
    with (
        backend.shares.listeners.hold(caller().agent.name),
        closing(Subscriber(backend, caller, send)) as subscriber,
        ExitStack() as watches,
    ):
        agreed = await _agree(subscriber, wanted)
        for task_id in dict.fromkeys(map(str, task_ids)):
            if job := backend.calls.tasks.job_of(task_id, caller().agent.name):
                job.watchers[tell] = None
                watches.callback(job.watchers.pop, tell)
                agreed.setdefault("taskIds", []).append(task_id)
        send("notifications/subscriptions/acknowledged", {"notifications": agreed})
        with caller().catalog.watching(subscriber.hear):
            await backend.wait_over(caller().principal)
    return {"_meta": mark}


async def _agree(subscriber: Subscriber, wanted: Json) -> Json:
    subscriber.has_listed = True  # It may have, on any other request.
    subscriber.lists = {kind for kind in eras.LISTS if wanted.get(f"{kind}ListChanged") is True}
    agreed: Json = {f"{kind}ListChanged": True for kind in eras.LISTS if kind in subscriber.lists}
    uris = wanted.get("resourceSubscriptions")
    for uri in dict.fromkeys(map(str, uris)) if isinstance(uris, list) else ():
        with suppress(RpcError, CallError):  # The acknowledgement shows what was left out.
            await subscriber.subscribe(uri)
            agreed.setdefault("resourceSubscriptions", []).append(uri)
    return agreed
