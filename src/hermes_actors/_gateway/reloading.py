"""Reading the configuration again: on request, on SIGHUP, or when its files or store change."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Never

import trio
from attrs import evolve

from .._config.loading import Mistake
from .._config.models import Agent, Config
from .._errors import ConfigError, GatewayError
from .._store.engines.connection import StoreError
from ..actors import Context
from .changes import Change
from .core import Core
from .presence import Presence

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")

_WATCH_SECONDS = 0.25


class Reloader:
    """Loads, checks and applies new configurations, one at a time."""

    def __init__(
        self, core: Core, load: Callable[[], Config], check: Callable[[Config], None]
    ) -> None:
        """`check` raises `ConfigError` for a configuration that the fronts cannot serve."""
        self._core = core
        self._load = load
        self._check = check
        self._loading = trio.Lock()
        # The version that is being applied, and the wait for its servers.
        self._applying = 0, trio.CancelScope()
        # The files as `watch` last loaded them. This outlives it, so a crash hides no edit.
        self._watched = _stamps(core.sources.files)

    async def reload(self) -> list[Change]:
        """Raises `ConfigError` or `StoreError`, having done no more than revoke credentials."""
        async with self._loading:
            presence, sources, config = self._core.presence, self._core.sources, None
            wanted = presence.newest_version if presence else 0
            try:
                config = await trio.to_thread.run_sync(self._load, abandon_on_cancel=True)
                if config.is_blank:
                    raise ConfigError(
                        f"{config.path} is empty. To stop every server, write `mcp_servers: {{}}`"
                    )
                self._check(config)
                if config.version != self._core.config.version:
                    self._check_whole(config)
                sources.refusal = None
                with trio.CancelScope() as waiting:
                    self._applying = config.version or 0, waiting
                    try:
                        changes = await sources.apply(config)
                    finally:
                        revoked = await self._revoke_for_good(config)
                    return changes + revoked
            except ConfigError as error:
                reason = self._core.redactor.text(str(error))
                ended = await self._revoke(config or error)
                if (running := self._core.config.version) != wanted:
                    sources.refusal = None if running is None else wanted, reason
                raise ConfigError(f"nothing was reloaded: {reason}{ended}") from None
            except StoreError as error:
                raise StoreError(f"{error}{await self._revoke(error)}") from None
            why = "a newer one came before its servers had started"
            return [Change("warning", f"version {config.version}", why)]

    async def reload_and_log(self) -> None:
        try:
            changes = await self.reload()
        except GatewayError as error:
            logger.warning("%s", error)
        else:
            audit.info("reloaded: %s", "\n".join(map(str, changes)) or "nothing has changed")

    async def follow(self, ctx: Context[Never], presence: Presence) -> None:
        """Apply each version that is pushed. One that is refused is tried again by a reload."""
        ctx.ready()
        sources, sought, was_emptied = self._core.sources, 0, False
        async with trio.open_nursery() as reloads:
            while True:
                await presence.next_report()
                newest, (refused, _) = presence.newest_version, sources.refusal or (0, "")
                # A database that was made anew gives the same numbers to other texts.
                is_known = newest in (self._core.config.version, refused) and not was_emptied
                if (was_emptied := newest == 0) or is_known:
                    continue
                version, waiting = self._applying
                if version < newest:  # A server that is slow to start must not hold it up.
                    waiting.cancel()
                if newest != sought or not self._loading.locked():
                    sought = newest
                    reloads.start_soon(self.reload_and_log)

    async def watch(self, ctx: Context[Never]) -> None:
        """Reload when a file changes. Unlike events, polling sees one that is linked or remote."""
        previous = self._watched
        ctx.ready()
        while True:
            await trio.sleep(_WATCH_SECONDS)
            now = await trio.to_thread.run_sync(_stamps, self._core.sources.files)
            # An editor may be half way through saving, so a change must stand for one round.
            if now == previous != self._watched:
                self._watched = now
                await self.reload_and_log()
            previous = now

    async def _revoke_for_good(self, config: Config) -> list[Change]:
        """Revoke in the store the tokens that `config` has dropped.

        This is done only once it is in force, since a slip in a file could hide every agent.
        """
        if self._core.live.address is None or self._core.config.agents is not config.agents:
            return []
        with trio.CancelScope(shield=True):
            names = await self._core.roster.hold()
        return [Change("revoked", f"agent {it}", "its old token, for good") for it in names]

    def _check_whole(self, config: Config) -> None:
        """Refuse a pushed version with a new mistake, so that no replica runs part of one."""
        running = self._core.config
        for new, old in (config.refused, running.refused), (config.locked_out, running.locked_out):
            for name in sorted(new.keys() - old.keys()):
                self._core.redactor.add(config.secrets)
                raise ConfigError(new[name])

    async def _revoke(self, refused: Config | GatewayError) -> str:
        """A reload that is refused grants nothing, but it ends each credential that it lacks.

        Otherwise a slip anywhere would leave a leaver's token good. Return the words for that.
        """
        running = self._core.config
        named = _agents_in(refused)
        if named is None and running.agents:
            named = await trio.to_thread.run_sync(_agents_now, running, abandon_on_cancel=True)
        if named is None:
            return ""
        kept = {name: it for name, it in running.agents.items() if _admits(named.get(name), it)}
        if not (revoked := [name for name in running.agents if name not in kept]):
            return ""
        await self._core.sources.apply(evolve(running, agents=kept, secrets_failure=None))
        why = "it is gone, or its token is gone or changed"
        return "".join(f"\n{Change('revoked', f'agent {name}', why)}" for name in revoked)


def _agents_in(refused: Config | GatewayError) -> Mapping[str, Agent] | None:
    """Return the agents of a refused configuration, or `None` if it cannot even be parsed."""
    if isinstance(refused, Config):
        return None if refused.is_blank else refused.agents
    return refused.agents if isinstance(refused, Mistake) else None


def _agents_now(running: Config) -> Mapping[str, Agent] | None:
    """Read the agents of the text in force again, with the variables as they are now. Blocks."""
    try:
        return _agents_in(running.read_again()) if running.read_again else None
    except ConfigError as error:
        return _agents_in(error)


def _admits(new: Agent | None, old: Agent) -> bool:
    return new is not None and (new.token, new.anonymous) == (old.token, old.anonymous)


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = status.st_ino, status.st_size, status.st_ctime_ns
    return stamps
