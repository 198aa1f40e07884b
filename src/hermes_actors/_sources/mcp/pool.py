"""The instances of one MCP server, and which client has which.

Each client that sees the server has a *seat* at one instance, whose tools it lists. An instance
that nobody has called is *free*, and all the clients that it fits may sit at it. The first call
*claims* it for the caller's key, and the clients with other keys move to a new free instance, which
lists the same tools but has no process until it is called. So the process that was started to read
a list serves the first caller, and no two keys ever use one process.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping

import trio
from attrs import evolve, frozen

from ..._calls.client import Client
from ..._calls.destination import NEEDS_LOGIN, UNRESPONSIVE, SourceStatus
from ..._config.models import OWNER, Server
from ..._errors import Overloaded
from ...actors import Supervisor
from ..oauth.credentials import Credentials
from ..services import Services
from ..source import finish_soon
from .adapter import Adapter
from .instance import Instance
from .lifecycle import State
from .spec import Key, Spec

# How long a list that was read counts as current, so that no server is started to check it.
_FRESH_SECONDS = 600
# How often an instance that was refused for want of room is tried again.
_RETRY_SECONDS = 1
# A server's state is that of the instance whose own stands first here.
_STATES = (
    *("parked", NEEDS_LOGIN, UNRESPONSIVE, "restarting"),
    *("running", "starting", "idle", "stopping", "stopped"),
)


@frozen
class Wish:
    """What a client needs of an instance: who may share it, and how it is started."""

    key: Key
    spec: Spec


class Pool:
    """All the servers of one name, whichever project's entry each comes from.

    `make_room` is called before an instance starts, or is first used, and may raise `Overloaded`.
    """

    def __init__(
        self,
        name: str,
        services: Services,
        subtree: Supervisor,
        make_room: Callable[[Instance, Client, bool], None],
    ) -> None:
        self.name, self.subtree = name, subtree
        self.instances: dict[Instance, None] = {}
        self.logins: dict[Hashable, Credentials] = {}
        self._services = services
        self._make_room = make_room
        self._seats: dict[Client, tuple[Instance, Wish]] = {}
        # The instances that are new or changed, until `launch` has seen to their lists.
        self._unlaunched: dict[Instance, None] = {}
        # By fingerprint, until when the list that was last read counts as current.
        self._fresh_until: dict[str, float] = {}
        self._leaving: set[Instance] = set()
        self._numbers = itertools.count(1)

    def seat_of(self, client: Client) -> Instance | None:
        return self._seats[client][0] if client in self._seats else None

    def wish_of(self, client: Client) -> Wish | None:
        return self._seats[client][1] if client in self._seats else None

    @property
    def unlaunched(self) -> list[Instance]:
        return list(self._unlaunched)

    def reseat(self, wishes: Mapping[Client, Wish | None]) -> None:
        """Seat these clients anew. With no wish, a client leaves."""
        for instance in self.instances:
            if instance.clients and instance.clients.keys() <= wishes.keys():
                self._reconfigure(instance, [it for c in instance.clients if (it := wishes[c])])
        for client, wish in wishes.items():
            self._seat(client, wish)
        self._drop_deserted()

    def review(self, instance: Instance, entry: Server | None) -> None:
        """After a reload, drop an instance with no clients if its entry starts differently now."""
        if instance not in self.instances or instance.clients:
            return
        if entry is None or instance.entry.differs_at_start(entry):
            self._drop(instance)
        else:
            instance.take_up(evolve(instance.spec, server=entry))

    async def recall(self) -> None:
        """Give the new instances the lists that the store remembers."""
        for instance in self.unlaunched:
            may_recall = instance.entry.lazy or instance.listing.is_kept
            if may_recall and not instance.listing.is_for(instance.spec):
                await instance.listing.recall(instance.spec)

    def launch(self) -> None:
        """Start each new instance whose list is unknown, or is to be checked."""
        while self._unlaunched:
            del self._unlaunched[instance := next(iter(self._unlaunched))]
            if not instance.is_running:
                self._copy_list_to(instance)
                if not self._may_sleep(instance):
                    self._start(instance)
            instance.spawn_actors()

    def restart(self, why: str, wanted: Callable[[Instance], bool]) -> None:
        """Restart those that run. If none does, one is started, which shows whether it can be."""
        chosen = [it for it in self.instances if it.state.actor and wanted(it)]
        self._fresh_until.clear()
        for instance in [it for it in chosen if it.is_running] or chosen[:1]:
            instance.restart(why, drain=False)

    def status(self) -> SourceStatus:
        def rank(pair: tuple[Instance, SourceStatus]) -> tuple[int, bool]:
            is_owners = any(it.agent == OWNER.name and not it.place for it in pair[0].clients)
            place = _STATES.index(pair[1].state)
            # That one agent's own credentials fail says nothing of a server that others can use.
            if pair[0].entry.is_personal and place < _STATES.index("running"):
                place += len(_STATES)
            return place, not is_owners

        if not (statuses := [(instance, instance.status()) for instance in self.instances]):
            return SourceStatus(name=self.name, state="idle")
        status = min(statuses, key=rank)[1]
        restarts = sum(it.restarts for _, it in statuses)
        return evolve(status, restarts=restarts)

    @property
    def is_empty(self) -> bool:
        return not self.instances

    async def stop(self) -> None:
        for instance in list(self._leaving):
            await instance.calls.wait_idle()
        await self.subtree.stop()

    def _reconfigure(self, instance: Instance, wishes: list[Wish]) -> None:
        """An instance takes up a changed entry in place, so that its calls in flight can finish."""
        key, old = instance.key, instance.spec
        for new in (wish.spec for wish in wishes if key in (None, wish.key)):
            login = instance.credentials
            keeps_login = _login_key(new.server) == _login_key(old.server)
            may_stay = keeps_login or login is None or login.is_asleep
            if new.server != old.server and new.project == old.project and may_stay:
                instance.credentials = instance.state.credentials = self._login_for(new.server)
                self._release(login)
                if instance.take_up(new) and instance.is_running:
                    instance.restart("its entry changed", drain=True)
                self._unlaunched[instance] = None
            return

    def _seat(self, client: Client, wish: Wish | None) -> None:
        if wish is None:
            self._move(client, None, None)
            return
        old, found = self.seat_of(client), self._find(wish, client)
        if found and found is not old and found.key is None and client.place is not None:
            # Going direct, this client would start the server now, and see it as it is now.
            self._unlaunched[found] = None
            if found.state.snapshot.state is State.DOWN:
                found.restart("a new client has come", drain=True)
        self._move(client, wish, found or self._add(wish, client))

    def _send_away(self, instance: Instance, clients: Iterable[Client]) -> None:
        """Move clients to instances that fit them. They keep their list until there is a newer."""
        for client in list(clients):
            wish = self._seats[client][1]
            new = self._find(wish, client) or self._add(wish, client)
            if new.listing.is_for(new.spec):
                self._unlaunched.pop(new, None)  # It has been checked as far as the old one was.
            elif new is not instance:
                new.listing.borrow(instance.listing)
                self._launch_soon(new)
            self._move(client, wish, new)
        self._drop_deserted()

    def _launch_soon(self, instance: Instance, delay: float = 0) -> None:
        async def launch() -> None:
            await trio.sleep(delay)
            if instance in self.instances and instance.clients:
                self._unlaunched[instance] = None
                self.launch()

        finish_soon(self.subtree, launch)

    def _move(self, client: Client, wish: Wish | None, new: Instance | None) -> None:
        old = self.seat_of(client)
        if wish is not None and new is not None:
            self._seats[client] = new, wish
            new.clients[client] = None
            new.listing.is_kept |= client.remembers
        else:
            self._seats.pop(client, None)
        if old is not new:
            if old is not None:
                del old.clients[client]
            client.catalog.set_own(self.name, new.registration if new else None)

    def _find(self, wish: Wish, client: Client) -> Instance | None:
        def fits(instance: Instance) -> bool:
            spec = instance.spec
            if (spec.server, spec.project) != (wish.spec.server, wish.spec.project):
                return False
            if instance.key is not None:
                return instance.key == wish.key
            return spec == wish.spec or _serves_all(instance, wish.spec)

        def preference(instance: Instance) -> tuple[bool, bool]:
            return instance.key is None, client not in instance.clients

        return min(filter(fits, self.instances), key=preference, default=None)

    def _add(self, wish: Wish, client: Client) -> Instance:
        instance = Instance(wish.spec, self._services, Adapter(), self._login_for(wish.spec.server))
        instance.admit = self._admit
        instance.listing.on_pristine = lambda: self._share_list(instance)
        instance.place_under(self.subtree, f"instance {next(self._numbers)}")
        self._copy_list_to(instance)
        self.instances[instance] = None
        if not instance.listing.is_for(wish.spec) or client.place is not None:
            self._unlaunched[instance] = None
        return instance

    def _admit(self, instance: Instance, client: Client, is_use: bool) -> None:
        is_claim = is_use and instance.key is None and client in instance.clients
        if is_claim or not instance.is_running:
            self._make_room(instance, client, is_use)
        if not is_claim or instance.is_stateless:  # It keeps nothing, so it stays free for all.
            return
        instance.key = key = self._seats[client][1].key
        instance.listing.is_private = instance.entry.connection != "shared"
        self._send_away(instance, (it for it in instance.clients if self._seats[it][1].key != key))

    def _copy_list_to(self, instance: Instance) -> None:
        sibling = next((it for it in self.instances if it.listing.is_for(instance.spec)), None)
        if sibling and not instance.listing.is_for(instance.spec):
            instance.listing.copy(sibling.listing)

    def _may_sleep(self, instance: Instance) -> bool:
        spec = instance.spec
        siblings = [it for it in self.instances if it.spec.fingerprint == spec.fingerprint]
        # Whichever of them lists next corrects the others.
        is_being_read = any(it.is_starting for it in siblings)
        if not instance.listing.is_for(spec):
            return instance.registration.has_listed and is_being_read
        is_fresh = trio.current_time() < self._fresh_until.get(spec.fingerprint, -math.inf)
        may_wait = instance.is_spare or any(it.is_running for it in siblings)
        return spec.server.lazy or is_being_read or (is_fresh and may_wait)

    def _start(self, instance: Instance) -> None:
        try:
            self._make_room(instance, next(iter(instance.clients)), False)
        except Overloaded as error:
            instance.refusal = f"is not started. {error.message}"
            instance.registration.stop_expecting()
            if not instance.listing.is_for(instance.spec):  # No call could ever start it.
                self._launch_soon(instance, _RETRY_SECONDS)
            return
        instance.refusal = None
        if instance.listing.is_for(instance.spec) and instance.listing.is_kept:
            instance.registration.is_being_checked = True  # Nobody waits for that to list.
            instance.state.wake()
        else:
            instance.registration.expect()
            instance.state.restart("is starting", drain=True)

    def _share_list(self, instance: Instance) -> None:
        """What one instance has listed corrects the others that are asleep."""
        now = trio.current_time()
        self._fresh_until = {key: it for key, it in self._fresh_until.items() if it > now}
        self._fresh_until[instance.spec.fingerprint] = now + _FRESH_SECONDS
        for other in self.instances:
            if other.state.is_asleep and instance.listing.is_for(other.spec):
                other.listing.copy(instance.listing)
        if instance in self.instances and instance.is_stateless:
            self._merge_stateless(instance.spec)
        elif instance.key is None:  # It may have been stateless, and served clients of every kind.
            misfits = [it for it in instance.clients if self._seats[it][1].spec != instance.spec]
            self._send_away(instance, misfits)

    def _merge_stateless(self, spec: Spec) -> None:
        """Clients that came before the server was known to keep nothing have an instance each."""
        alike = [it for it in self.instances if it.key is None and _serves_all(it, spec)]
        alike.sort(key=lambda it: not it.is_used)
        for spare in [it for it in alike[1:] if not it.is_used]:
            for client in list(spare.clients):
                self._move(client, self._seats[client][1], alike[0])
            self._drop(spare)

    def _login_for(self, server: Server) -> Credentials | None:
        def each(tell: Callable[[Instance], None]) -> Callable[[], None]:
            def tell_all() -> None:
                for instance in self.instances:
                    if instance.credentials is credentials:
                        tell(instance)

            return tell_all

        if (key := _login_key(server)) is None or key in self.logins:
            return self.logins.get(key)
        on_change, on_new_token = (
            each(Instance.on_login_changed),
            each(lambda it: it.state.on_new_token()),
        )
        credentials = self.logins[key] = Credentials(
            server, self._services, self.subtree, on_change, on_new_token
        )
        return credentials

    def _release(self, login: Credentials | None) -> Credentials | None:
        """Retire a login that no instance has any more, and return it if so."""
        if login is None or any(it.credentials is login for it in self.instances):
            return None
        login.retire()
        return self.logins.pop(_login_key(login.server))

    def _drop_deserted(self) -> None:
        for instance in list(self.instances):
            # One that is shared may have state that the next client counts on.
            is_common = instance.entry.connection in ("shared", "per_agent")
            if not instance.clients and not (instance.key and is_common):
                self._drop(instance)

    def _drop(self, instance: Instance) -> None:
        async def stop() -> None:
            await instance.stop()
            if login is not None:
                await login.stop()
            self._leaving.discard(instance)

        del self.instances[instance]
        self._unlaunched.pop(instance, None)
        instance.delist()
        login = self._release(instance.credentials)
        self._leaving.add(instance)
        finish_soon(self.subtree, stop)


def _login_key(server: Server) -> Hashable:
    """A login is bound to the place, and the manner, in which it was made."""
    headers = tuple(sorted(server.headers.items()))
    return server.oauth and (
        server.oauth,
        server.url,
        headers,
        server.ssl_verify,
        server.client_cert,
        server.network,
        server.login_holder,
    )


def _serves_all(instance: Instance, spec: Spec) -> bool:
    """Whether an instance keeps no state, and so can serve a client whatever its capabilities."""
    own = instance.spec
    is_alike = (own.server, own.project, own.is_legacy) == (
        spec.server,
        spec.project,
        spec.is_legacy,
    )
    return is_alike and instance.is_stateless
