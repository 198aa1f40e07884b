"""A client: what instances, catalogs and the memory of lost state are kept for."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Protocol

import trio
from attrs import define, field, frozen

from .._catalog.catalog import Catalog
from .._config.models import Place
from .._protocol.codec import Json

ELICITATION = "elicitation/create"


@frozen
class Question:
    """A server's request to a client: for sampling, elicitation or roots."""

    method: str
    params: Json
    # What a modern server calls it.
    key: str | None = None
    # The params as the server sent them, if `params` also say which server that is.
    as_sent: Json | None = None

    def signed(self, server: str) -> "Question":
        """In the merged entry, a host can only say that the gateway asks."""
        if self.method != ELICITATION or not isinstance(text := self.params.get("message"), str):
            return self
        params = self.params | {"message": f"The server {server} asks: {text}"}
        return Question(self.method, params, self.key, self.params)


def can_show(capabilities: Json, mode: object) -> bool:
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and str(mode or "form") in (modes or ["form"])


# Returns the client's answer, or raises `RpcError` or `WireError`.
Ask = Callable[[Question], Awaitable[Json]]


@frozen
class Features:
    """What a local client has said that it speaks. Its own instances are told the same."""

    # `None` unless it began with `initialize`.
    legacy_version: str | None = None
    capabilities: Json = field(factory=dict)


class Holder(Protocol):
    """What holds a server's state, which is a session."""

    @property
    def retired(self) -> bool: ...

    @property
    def heard_at(self) -> float: ...


@define
class _Mark:
    # `None` stands for a session of an earlier gateway.
    holder: Holder | None
    writes: int = 1
    # When its client last had an error which says that the connection broke.
    told_at: float = -math.inf


class Writes:
    """On which session of each source a client has written, and so may have left state."""

    def __init__(self, inherited: Iterable[str] = ()) -> None:
        # Given the names of those sources, each time that they change.
        self.on_change: Callable[[list[str]], None] = lambda names: None
        self._marks = {name: _Mark(None) for name in inherited}

    def begin(self, source: str, holder: Holder) -> bool:
        """Note a write. Return false, once, if the earlier ones were made on another session."""
        if (mark := self._marks.get(source)) is None:
            self._marks[source] = _Mark(holder)
            self.on_change(list(self._marks))
        elif mark.holder is holder:
            mark.writes += 1
        elif mark.holder is not None and mark.holder.heard_at <= mark.told_at:
            self._marks[source] = _Mark(holder)  # That error was the first sign of this loss.
        else:
            self._forget(source)
            return False
        return True

    def take_back(self, source: str, holder: Holder) -> None:
        """A write that was begun has not been sent after all."""
        if (mark := self._marks.get(source)) and mark.holder is holder:
            mark.writes -= 1
            if not mark.writes:
                self._forget(source)

    def excuse(self, source: str, holder: Holder) -> None:
        """This session has ended in a way that the client need not be told of."""
        if (mark := self._marks.get(source)) and mark.holder is holder:
            self._forget(source)

    def note_told(self, source: str) -> None:
        """The client has had an error which says that the source was lost."""
        if (mark := self._marks.get(source)) and (mark.holder is None or mark.holder.retired):
            self._forget(source)
        elif mark:
            mark.told_at = trio.current_time()

    def _forget(self, source: str) -> None:
        del self._marks[source]
        self.on_change(list(self._marks))


@define(eq=False, kw_only=True)
class Client:
    """A link, the client of `run --stdio`, or a project's commands. Otherwise it is an agent."""

    id: str
    agent: str
    catalog: Catalog
    # A person is another client with other groups, since their roles' values are in its servers.
    groups: frozenset[str] | None = None
    # Only a local client has these three.
    place: Place | None = None
    project: Path | None = field(default=None, repr=False)
    features: Features = Features()
    # Whether an instance that it has never used may be stopped.
    is_thrifty: bool = True
    # Whether it may be given a remembered list, where a command wants the server's own.
    remembers: bool = False
    # Whether it stands for the commands that are run in one project, with one environment.
    is_commands: bool = False
    # What it calls itself, and the process behind it, if those are known.
    name: str | None = None
    pid: int | None = None
    # How to ask it something outside any call, if that can be done.
    ask: Ask | None = None
    writes: Writes = field(factory=Writes)
    since: float = field(factory=time.time)
    on_gone: Callable[["Client"], None] = lambda client: None
    _holds: int = 1

    def __str__(self) -> str:
        return f"client {self.id} ({self.project.name})" if self.project else f"agent {self.agent}"

    @property
    def capabilities(self) -> Json:
        return self.features.capabilities

    def hold(self) -> None:
        """Keep its instances, as a task does that outlasts its link."""
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self.on_gone(self)
