"""How a new configuration differs from the running one, and the words for what a reload did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from attrs import evolve, fields, frozen

from .._addresses import source_name

if TYPE_CHECKING:  # `reload` prints changes, and must not pay for the loader.
    from .._config.models import Config, Server, Settings, SourceEntry

_FIXED_AT_START = ("host", "port", "tls")


@frozen
class Change:
    """One thing that a reload did, or could not do."""

    # "started", "stopped", "restarted", "updated", "failed", "refused", "kept", "revoked" or
    # "warning".
    action: str
    # A source, or a part of the configuration.
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.action} {self.name}".rstrip() + (f": {self.detail}" if self.detail else "")


def with_what_must_stay(old: Config, new: Config) -> tuple[Config, list[Change]]:
    """Carry over what a reload cannot change: entries with a mistake, the listener, the store."""
    broken = {entry.name: entry for entry in old.entries if entry.name in new.refused}
    kept = [Change("kept", name, f"as it was. {new.refused[name]}") for name in broken]
    moved = [key for key in differences(old.settings, new.settings) if key in _FIXED_AT_START]
    kept += [
        Change("kept", f"gateway.{key}", "it changes when the gateway is next run")
        for key in [*moved, *["store"] * (old.store != new.store)]
    ]
    settings = evolve(new.settings, **{key: getattr(old.settings, key) for key in moved})
    refused = {name: why for name, why in new.refused.items() if name not in broken}
    entries = (*new.entries, *broken.values())
    return evolve(new, settings=settings, entries=entries, refused=refused, store=old.store), kept


def changed_sections(old: Config, new: Config) -> Iterator[Change]:
    for name in old.agents:
        if name in new.locked_out:
            yield Change("revoked", f"agent {name}", "its token is gone")
    for key in differences(old.settings, new.settings):
        yield Change("updated", f"gateway.{key}")
    for key, name in [
        ("policies", "policies"),
        *((key, key) for key in ("agents", "roles", "auth", "notify", "search", "middleware")),
        ("resources", "resources"),
        ("model_endpoint", "auxiliary.mcp"),
    ]:
        if getattr(old, key) != getattr(new, key):
            yield Change("updated", name)


def changed_servers(old: Config, new: Config) -> Iterator[Change]:
    """What became of each MCP server's entry. A project's is named with its project."""

    def by_label(config: Config) -> dict[str, Server]:
        found = {source_name(it.name): it for it in config.servers}
        for path, project in config.projects.items():
            found |= {f"{source_name(it.name)} ({path})": it for it in project.entries}
        return found

    before, after = by_label(old), by_label(new)
    broken = {
        f"{source_name(name)} ({path})": why
        for path, project in new.projects.items()
        for name, why in project.refused.items()
    }
    for label in (it for it in before if it not in after):
        yield (
            Change("kept", label, f"as it was. {broken[label]}")
            if label in broken
            else Change("stopped", label)
        )
    for label, server in after.items():
        if label not in before:
            yield Change("started", label)
        elif before[label] != server:
            action = "restarted" if before[label].differs_at_start(server) else "updated"
            yield Change(action, label, f"changed: {', '.join(differences(before[label], server))}")


def differences(old: SourceEntry | Settings, new: SourceEntry | Settings) -> list[str]:
    """Return the names of the keys that differ. Their values may be secret."""
    if type(old) is not type(new):
        return ["type"]
    return [f.name for f in fields(type(old)) if getattr(old, f.name) != getattr(new, f.name)]
