"""`subscriptions/listen`: the one long request on which a modern client hears of changes."""

from contextlib import closing, suppress

from .._config.live import Badge
from .._errors import CallError, RpcError
from .._wire import eras
from .._wire.codec import Json, as_object
from .._wire.jsonrpc import INVALID_REQUEST, notification
from .._wire.peer import Incoming
from .audience import Audience
from .router import Router


async def listen(router: Router, badge: Badge, request: Incoming) -> Json:
    limit = router.settings.limits.max_sessions
    if router.listeners >= limit:
        raise RpcError(INVALID_REQUEST, f"The gateway already has {limit} listeners (max_sessions)")
    mark = {eras.SUBSCRIPTION_KEY: request.id}

    def send(method: str, params: Json) -> None:
        request.send(notification(method, eras.with_meta(params, mark)))

    router.listeners += 1
    try:
        with closing(Audience(router, lambda: badge.agent, send)) as audience:
            agreed = await _agree(audience, as_object(request.params.get("notifications")))
            send("notifications/subscriptions/acknowledged", {"notifications": agreed})
            with router.catalog.watching(audience.hear):
                await router.closing.wait()
    finally:
        router.listeners -= 1
    return {"_meta": mark}


async def _agree(audience: Audience, wanted: Json) -> Json:
    audience.has_listed = True  # It may have, on any other request.
    audience.lists = {kind for kind in eras.LISTS if wanted.get(f"{kind}ListChanged") is True}
    agreed: Json = {f"{kind}ListChanged": True for kind in eras.LISTS if kind in audience.lists}
    uris = wanted.get("resourceSubscriptions")
    for uri in dict.fromkeys(map(str, uris)) if isinstance(uris, list) else ():
        with suppress(RpcError, CallError):  # The acknowledgement shows what was left out.
            await audience.subscribe(uri)
            agreed.setdefault("resourceSubscriptions", []).append(uri)
    return agreed
