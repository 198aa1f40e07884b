"""The requests that go on to a source, which mean the same in either era."""

from .._calls.call import Caller
from .._calls.outcome import Deferred, reply_of
from .._calls.steps.tasks import is_owed_a_task
from .._errors import CallError, RpcError
from .._protocol import eras
from .._protocol.codec import Json, is_object
from .._protocol.content import error_result
from .._protocol.jsonrpc import INVALID_PARAMS, method_not_found
from .._protocol.peer import Incoming, Peer
from .._relay.listings import PROMPTS, RESOURCES, TEMPLATES
from .._store.tables.tasks import Task
from .backend import Backend
from .tasks import legacy_form, modern_form

LISTS = {kind.method: kind for kind in (PROMPTS, RESOURCES, TEMPLATES)}


async def relay(backend: Backend, peer: Peer, request: Incoming, caller: Caller) -> Json:
    params = eras.without_envelope(request.params)
    match request.method:
        case "tools/call":
            outcome = await backend.calls.start(_checked(params), caller)
            if caller.takes_task and isinstance(outcome, Deferred) and outcome.task:
                return _announce(backend, peer, outcome.task, caller)
            reply = outcome.reply
            if "task" in params and isinstance(reply, CallError) and _awaits_task(params, caller):
                raise reply  # Its client would reject a result that is no task, unread.
            return error_result(reply) if isinstance(reply, CallError) else reply_of(outcome)
        case method if _lacks(method.partition("/")[0], caller):
            pass
        case "prompts/get":
            return await backend.relay.get_prompt(params, caller)
        case "resources/read":
            return await backend.relay.read_resource(params, caller)
        case "completion/complete":
            return await backend.relay.complete(params, caller)
        case method if method in LISTS:
            return {LISTS[method].key: await backend.relay.merged(LISTS[method], caller)}
    raise method_not_found(request.method)


def _checked(params: Json) -> Json:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str) or not (arguments is None or is_object(arguments)):
        raise RpcError(INVALID_PARAMS, "A call needs a name, and its arguments as an object")
    return {**params, "arguments": {}} if arguments is None else params


def _awaits_task(params: Json, caller: Caller) -> bool:
    return is_owed_a_task(caller, caller.catalog.find(params["name"]))


def _lacks(capability: str, caller: Caller) -> bool:
    """Whether the source that is seen as itself has no prompts, or no resources, at all."""
    source = caller.catalog.sources.get(caller.catalog.only or "")
    if source is None or capability not in eras.LISTS:
        return False
    offer = source.offer if source.has_listed else source.greeting
    return offer is not None and capability not in offer.capabilities


def _announce(backend: Backend, peer: Peer, task: Task, caller: Caller) -> Json:
    """Answer a call with its task. A legacy client is also told of each change in that."""

    def tell(changed: Task) -> None:
        peer.notify("notifications/tasks/status", legacy_form(changed))

    if caller.takes_input_required:
        return {"resultType": "task", **modern_form(task, is_detailed=False)}
    if job := backend.calls.tasks.job_of(task.id, task.agent):
        job.watchers[tell] = None
    return {"task": legacy_form(task)}
