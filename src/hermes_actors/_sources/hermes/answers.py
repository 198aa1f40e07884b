"""What the bridge's reading tools answer. Each blocks, and may raise `Unreadable`."""

from collections.abc import Callable

from ..._protocol.codec import Json
from .conversations import Conversation, find_conversation, list_conversations
from .database import open_snapshot
from .messages import read_attachments, read_messages
from .scope import Scope


class NotFound(Exception):
    pass


def is_failure(answer: Json) -> bool:
    """Hermes's tools report a failure inside an ordinary result, and never with `isError`."""
    return bool(answer.get("error")) or answer.get("success") is False


def conversations_list(
    scope: Scope, limit: int, platform: str | None = None, search: str | None = None
) -> Json:
    def wanted(each: Conversation) -> bool:
        is_on_it = not platform or each.platform.lower() == platform.lower()
        return is_on_it and (not search or each.mentions(search)) and scope.has(each)

    found = list_conversations(scope.entry.home, wanted, limit, search or "")
    listed = [each.summary() for each in found]
    return {"count": len(listed), "conversations": listed}


def conversation_get(scope: Scope, session_key: str) -> Json:
    return _find(scope, session_key).details()


def messages_read(scope: Scope, session_key: str, limit: int) -> Json:
    session_id = _session_id(scope, session_key)
    with open_snapshot(scope.entry.home) as db:
        messages, total = read_messages(db, session_id, limit)
    counts = {"count": len(messages), "total_in_session": total}
    return {"session_key": session_key, **counts, "messages": messages}


def attachments_fetch(scope: Scope, session_key: str, message_id: str) -> Json:
    session_id = _session_id(scope, session_key)
    with open_snapshot(scope.entry.home) as db:
        if (found := read_attachments(db, session_id, message_id)) is None:
            raise NotFound(f"Message not found: {message_id}")
    return {"message_id": message_id, "count": len(found), "attachments": found}


def channels_list(scope: Scope, platform: str | None = None) -> Json:
    channels = scope.channels()
    listed = [it for it in channels if not platform or it["platform"].lower() == platform.lower()]
    return {"count": len(listed), "channels": listed}


READERS: dict[str, Callable[..., Json]] = {
    reader.__name__: reader
    for reader in (
        conversations_list,
        conversation_get,
        messages_read,
        attachments_fetch,
        channels_list,
    )
}


def _find(scope: Scope, key: str) -> Conversation:
    """One that is out of scope looks like one that does not exist."""
    conversation = find_conversation(scope.entry.home, key)
    if conversation is None or not scope.has(conversation):
        raise NotFound(f"Conversation not found: {key}")
    return conversation


def _session_id(scope: Scope, key: str) -> str:
    if not (session_id := _find(scope, key).session_id):
        raise NotFound("No session ID for this conversation")
    return session_id
