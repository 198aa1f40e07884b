"""The platforms and conversations to which a bridge is narrowed, and the channels within them."""

from pathlib import Path

from attrs import frozen

from ..._catalog.patterns import covers
from ..._config.models import Bridge
from ..._protocol.codec import Json, as_object
from .conversations import Conversation, list_conversations, read_json


@frozen
class Scope:
    """What one bridge may see and send to, by its entry's `platforms` and `conversations`."""

    entry: Bridge

    @property
    def is_narrowed(self) -> bool:
        return self.entry.platforms is not None or self.entry.conversations is not None

    def has_platform(self, platform: str) -> bool:
        if (patterns := self.entry.platforms) is None:
            return True
        return bool(platform) and covers(map(str.lower, patterns), platform.lower())

    def has(self, conversation: Conversation) -> bool:
        patterns = self.entry.conversations and tuple(map(_lower_start, self.entry.conversations))
        return self.has_platform(conversation.platform) and (
            patterns is None
            or covers(patterns, *filter(None, [conversation.key, conversation.target]))
        )

    def may_send_to(self, target: str) -> bool:
        """Hermes takes parts of names for a target, so a narrowed bridge takes only an exact id.

        This and `channels` block.
        """
        platform, colon, rest = target.partition(":")
        if self.entry.conversations is None:
            return self.has_platform(platform.strip())
        exact = f"{platform.lower()}{colon}{rest}"
        found = list_conversations(self.entry.home, lambda it: it.target == exact and self.has(it))
        channels = self._directory()
        names = (
            str(it["name"]).lower().lstrip("#")
            for it in channels
            if it["platform"] == platform.lower()
        )
        is_ambiguous = any(name.startswith(rest.lower()) for name in names)
        return bool(rest and found) and (
            exact in [it["target"] for it in channels] or not is_ambiguous
        )

    def channels(self) -> list[Json]:
        if not read_json(self._directory_file):
            return list(self._from_conversations().values())
        listed = self._directory()
        if self.entry.conversations is None:
            return listed
        permitted = self._from_conversations()
        listed = [channel for channel in listed if channel["target"] in permitted]
        known = {channel["target"] for channel in listed}
        return listed + [channel for target, channel in permitted.items() if target not in known]

    @property
    def _directory_file(self) -> Path:
        return self.entry.home / "channel_directory.json"

    def _directory(self) -> list[Json]:
        return [
            _channel(platform, channel)
            for platform, channels in as_object(
                read_json(self._directory_file).get("platforms")
            ).items()
            if self.has_platform(platform) and isinstance(channels, list)
            for channel in channels
            if isinstance(channel, dict)
        ]

    def _from_conversations(self) -> dict[str, Json]:
        channels: dict[str, Json] = {}
        for conversation in list_conversations(self.entry.home, self.has):
            if chat := conversation.origin.get("chat_id"):
                summary, platform = conversation.summary(), conversation.platform
                is_by_chat = self.entry.conversations is not None
                target = conversation.target if is_by_chat else f"{platform}:{chat}"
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


def _lower_start(pattern: str) -> str:
    """A platform's name may have any case, but an id may not."""
    start, colon, rest = pattern.partition(":")
    return start.lower() + colon + rest if colon and "*" not in start else pattern
