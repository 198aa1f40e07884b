"""Finding out which transport and which era a server speaks.

The modern probe, `server/discover`, goes first, as the specification advises. Legacy servers
meet it with an error, with nonsense, with silence or by dying. Silence cannot be told from a slow
start, so after a second `initialize` follows without giving up on the probe. If `initialize`
succeeds, it decides, because a server that speaks both eras has by then settled on legacy.
"""

import trio

from ..._errors import RpcError
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.jsonrpc import UNSUPPORTED_PROTOCOL_VERSION
from ..._protocol.requests import BadAnswer, BadStatus, Request
from .session import Greeting, Session, Transport
from .spec import Spec

_PATIENCE_SECONDS = 1
# What a server of the old SSE transport answers to a POST at its stream's address.
_SSE_STATUSES = (400, 404, 405)


class Incompatible(Exception):
    """The server answered, but not in a way that we can go on from."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class Negotiation:
    """How to greet a server, as far as the sessions before have taught us."""

    def __init__(self, spec: Spec, transport: Transport) -> None:
        self.spec, self.server = spec, spec.server
        self.transport = transport
        self._probe_first = not spec.is_legacy
        # Whether it is asked for its tools even if it declares none.
        self.may_ask_undeclared = True
        # What the server said to the transport that we tried first, until we know that this is it.
        self._first_refusal: str | None = None

    async def shake_hands(self, session: Session) -> None:
        """Greet the server.

        Raises:
            Incompatible: if it refuses.
            WireError: if the connection fails.
        """
        if self.server.protocol == "legacy" or self.transport.is_legacy_only:
            answer = await _initialize(session)
        elif self.server.protocol == "stateless":
            answer = await _discover(session)
        elif self._probe_first:
            answer = await _probe_then_initialize(session)
        elif isinstance(answer := await _initialize(session), Incompatible):
            probed = await _discover(session)
            answer = answer if isinstance(probed, Incompatible) else probed
        if isinstance(answer, Incompatible):
            raise answer
        (version, result), self._first_refusal = answer, None
        instructions = text if isinstance(text := result.get("instructions"), str) else None
        info = result.get("serverInfo") or as_object(result.get("_meta")).get(eras.SERVER_INFO_KEY)
        session.greet(
            Greeting(version, as_object(result.get("capabilities")), instructions, as_object(info))
        )

    def try_another_way(self, session: Session, failure: BaseException) -> bool:
        """Learn from a failure, and return whether the next session would fare differently."""
        if session.version is not None:
            if session.greeting.capabilities.get("tools") is not None:
                return False
            had_asked, self.may_ask_undeclared = self.may_ask_undeclared, False
            return had_asked  # It may be the question that killed it.
        if isinstance(failure, Incompatible):
            if self.transport.fallback is None or failure.status not in _SSE_STATUSES:
                return False
            self.transport, self._first_refusal = (
                self.transport.fallback,
                session.clean(str(failure)),
            )
            return True
        is_probing = self.server.protocol == "auto" and not self.transport.is_legacy_only
        had_probed, self._probe_first = is_probing and self._probe_first, False
        return had_probed  # It may be the probe that killed it.

    def explain(self, reason: str) -> str:
        """Give both reasons, if the second transport has failed as well as the first."""
        first, self._first_refusal = self._first_refusal, None
        return reason if first in (None, reason) else f"{first}. Tried as SSE, it {reason}"


Answer = tuple[str, Json] | Incompatible


async def _probe_then_initialize(session: Session) -> Answer:
    probed: Answer | None = None
    initialized: Answer = Incompatible("did not answer initialize")
    probe_ended = trio.Event()
    initializing = trio.CancelScope()

    async def probe() -> None:
        nonlocal probed
        probed = await _discover(session)
        probe_ended.set()
        if not isinstance(probed, Incompatible):
            initializing.deadline = trio.current_time() + _PATIENCE_SECONDS

    async with trio.open_nursery() as nursery:
        nursery.start_soon(probe)
        with trio.move_on_after(_PATIENCE_SECONDS):
            await probe_ended.wait()
        if not isinstance(probed, tuple):
            with initializing:
                initialized = await _initialize(session)
        if isinstance(initialized, Incompatible):
            with trio.move_on_after(_PATIENCE_SECONDS):
                await probe_ended.wait()
        nursery.cancel_scope.cancel()
    use_probe = isinstance(initialized, Incompatible) and isinstance(probed, tuple)
    return probed if use_probe and probed is not None else initialized


async def _discover(session: Session, *, second_try: bool = False) -> Answer:
    try:
        result = await session.peer.request("server/discover", {"_meta": eras.envelope({})})
    except (RpcError, BadAnswer, BadStatus) as error:
        if not second_try and _asks_for_our_version(error):
            return await _discover(session, second_try=True)
        return Incompatible(f"refused server/discover: {error}")
    versions = result.get("supportedVersions")
    if isinstance(versions, list) and eras.MODERN_VERSION in versions:
        return eras.MODERN_VERSION, result
    return Incompatible(f"does not speak protocol {eras.MODERN_VERSION}")


def _asks_for_our_version(error: Exception) -> bool:
    if not isinstance(error, RpcError) or error.code != UNSUPPORTED_PROTOCOL_VERSION:
        return False
    supported = as_object(error.data).get("supported")
    return isinstance(supported, list) and eras.MODERN_VERSION in supported


async def _initialize(session: Session) -> Answer:
    features = session.spec.features
    offer = {
        "protocolVersion": (features and features.legacy_version) or eras.LEGACY_VERSIONS[-1],
        "capabilities": session.questions.declared_capabilities(features),
        "clientInfo": eras.identity(),
    }
    request = Request("initialize", offer)
    try:
        result = await session.peer.perform(request)
    except BadStatus as error:
        return Incompatible(str(error), request.status)
    except (RpcError, BadAnswer) as error:
        return Incompatible(f"refused initialize: {error}", request.status)
    version = result.get("protocolVersion")
    if version in eras.LEGACY_VERSIONS:
        return version, result
    return Incompatible(f"answered initialize with the unknown protocol version {version!r}")
