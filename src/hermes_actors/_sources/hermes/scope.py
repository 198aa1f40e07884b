"""The platforms and conversations to which a bridge is narrowed, and the channels within them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from attrs import frozen

from ..._config.models import Bridge
from ..._wire.codec import Json, as_object
from .conversations import Conversation, list_conversations, read_json


@frozen
class Scope:
    entry: Bridge

    def has_platform(self, platform: str) -> bool:
        patterns = self.entry.platforms
        return patterns is None or _matches([each.lower() for each in patterns], platform.lower())

    def has(self, conversation: Conversation) -> bool:
        patterns = self.entry.conversations
        return self.has_platform(conversation.platform) and (
            patterns is None or _matches(patterns, conversation.key, conversation.target)
        )

    def may_send_to(self, target: str) -> bool:
        """Hermes takes names, and parts of names, for a target. Narrowed, we take only an id.

        This and `channels` block.
        """
        platform, colon, rest = target.partition(":")
        if self.entry.conversations is None:
            return self.has_platform(platform.strip())
        exact = f"{platform.lower()}{colon}{rest}"
        found = list_conversations(self.entry.home, lambda it: it.target == exact and self.has(it))
        return bool(rest and found)

    def channels(self) -> list[Json]:
        directory = read_json(self.entry.home / "channel_directory.json")
        if not directory:
            return list(self._from_conversations().values())
        listed = [
            _channel(platform, as_object(channel))
            for platform, channels in as_object(directory.get("platforms")).items()
            if self.has_platform(platform) and isinstance(channels, list)
            for channel in channels
            if isinstance(channel, dict)
        ]
        if self.entry.conversations is None:
            return listed
        permitted = self._from_conversations()
        listed = [channel for channel in listed if channel["target"] in permitted]
        known = {channel["target"] for channel in listed}
        return listed + [channel for target, channel in permitted.items() if target not in known]

    def _from_conversations(self) -> dict[str, Json]:
        channels: dict[str, Json] = {}
        for conversation in list_conversations(self.entry.home, self.has):
            if chat := conversation.origin.get("chat_id"):
                summary, platform = conversation.summary(), conversation.platform
                is_narrowed = self.entry.conversations is not None
                target = conversation.target if is_narrowed else f"{platform}:{chat}"
                name = summary["display_name"] or summary["chat_name"]
                fields = {"platform": platform, "name": name, "chat_type": summary["chat_type"]}
                channels.setdefault(target, {"target": target, **fields})
        return channels


def _channel(platform: str, fields: Json) -> Json:
    chat = fields.get("id", fields.get("chat_id", ""))
    return {
        "target": f"{platform}:{chat}" if chat else platform,
        "platform": platform,
        "name": fields.get("name", fields.get("display_name", "")),
        "chat_type": fields.get("type", ""),
    }


def _matches(patterns: Sequence[str], *spellings: str) -> bool:
    return any(it == p or fnmatchcase(it, p) for p in patterns for it in spellings if it)
