"""What each route of the console is given, and how it reads what the page has sent."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
import trio
from attrs import frozen

from ..._config.models import OWNER, Agent
from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.redaction import REDACTED
from ..._protocol.codec import Json, is_object
from ..._protocol.payloads import opened, payload_in
from ..._store.engines.connection import StoreError
from ..._store.engines.database import Database

if TYPE_CHECKING:
    from .logins import Logins
    from .trials import Trials

# It takes a `Visit`, and by keyword the members of the request's JSON object. It returns one, or
# raises a `GatewayError` for the page to show.
Route = Callable[..., Awaitable[Json]]

# The page waits longer than this, so it never takes a store that hangs for a gateway that is away.
ROUTE_SECONDS = 10
_STORE_SECONDS = 3


@frozen
class Visit:
    core: Core
    # The owner, or an agent or a person with `can_approve`.
    visitor: Agent
    # The console's own connection for long queries, so that nothing else waits behind one.
    history: Database
    logins: "Logins"
    trials: "Trials"

    @property
    def is_owners(self) -> bool:
        return self.visitor is OWNER

    @property
    def name(self) -> str:
        """As the audit trail has it."""
        return "the owner" if self.is_owners else self.visitor.name


async def follow(route: Route, visit: Visit, params: Json) -> Json:
    """Check `params` against the route's signature, and call it."""
    try:
        given = msgspec.convert(params, _parameters_of(route))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise GatewayError(f"The request does not fit: {error}") from None
    with trio.move_on_after(ROUTE_SECONDS):
        return await route(visit, **msgspec.structs.asdict(given))
    raise GatewayError(f"No answer has come in {ROUTE_SECONDS} s. The store may be slow or away")


@contextmanager
def unless_the_store_fails() -> Iterator[None]:
    """For what a route can do without. The console is most needed when the store has failed."""
    with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
        yield


@cache
def _parameters_of(route: Route) -> type[msgspec.Struct]:
    fields: list[Any] = [
        (it.name, it.annotation, *([] if it.default is it.empty else [it.default]))
        for it in inspect.signature(route).parameters.values()
        if it.kind is it.KEYWORD_ONLY
    ]
    return msgspec.defstruct("Parameters", fields, kw_only=True)


def for_a_tool(text: str) -> Any:
    """Return a JSON object as a payload. It comes as text, so that no number has been rounded.

    The page shows redacted text in many places, from any of which it may have been copied.
    """
    try:
        value = payload_in(text)
    except ValueError as error:
        raise GatewayError(f"Nothing was sent, since that is not valid JSON: {error}") from None
    if not is_object(value):
        raise GatewayError("Nothing was sent, since that is not a JSON object")
    if REDACTED in str(opened(value)):
        raise GatewayError(
            f"Nothing was sent: {REDACTED} stands for a value that was hidden, so put that in its "
            "place. To send the word itself, use the command line"
        )
    return value
