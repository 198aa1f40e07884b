"""Reading the configuration again: on request, on SIGHUP, or when its files or store change."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Never

import trio

from .._config.models import Config
from .._errors import ConfigError, GatewayError
from ..actors import Context
from .changes import Change
from .core import Core
from .presence import Presence

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")

_WATCH_SECONDS = 0.25


class Reloader:
    def __init__(self, core: Core, load: Callable[[], Config]) -> None:
        self._core = core
        self._load = load
        self._loading = trio.Lock()
        # The version that is being applied, and the wait for its servers.
        self._applying = 0, trio.CancelScope()

    async def reload(self) -> list[Change]:
        """Raises `ConfigError` or `StoreError`, having changed nothing."""
        async with self._loading:
            presence = self._core.presence
            wanted = presence.newest_version if presence else 0
            try:
                config = await trio.to_thread.run_sync(self._load, abandon_on_cancel=True)
                if config.is_blank:
                    raise ConfigError(
                        f"{config.path} is empty. To stop every server, write `mcp_servers: {{}}`"
                    )
                if config.version != self._core.config.version:
                    self._check_whole(config)
                if presence is not None:
                    presence.refusal = None
                with trio.CancelScope() as waiting:
                    self._applying = config.version or 0, waiting
                    return await self._core.sources.apply(config)
            except ConfigError as error:
                reason = self._core.redactor.text(str(error))
                if presence is not None and self._core.config.version not in (None, wanted):
                    presence.refusal = wanted, reason
                raise ConfigError(f"nothing was reloaded: {reason}") from None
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
        sought, was_emptied = 0, False
        async with trio.open_nursery() as reloads:
            while True:
                await presence.next_report()
                newest, (refused, _) = presence.newest_version, presence.refusal or (0, "")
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
        """Polling sees a file that is replaced, linked or on another machine, as events do not."""
        loaded = previous = _stamps(self._core.config.files)
        ctx.ready()
        while True:
            await trio.sleep(_WATCH_SECONDS)
            now = await trio.to_thread.run_sync(_stamps, self._core.config.files)
            # An editor may be half way through saving, so a change must stand for one round.
            if now == previous != loaded:
                loaded = now
                await self.reload_and_log()
            previous = now

    def _check_whole(self, config: Config) -> None:
        """With part of a version in force, nobody could say what this replica runs."""
        for name in sorted(config.refused.keys() - self._core.config.refused.keys()):
            self._core.redactor.add(config.secrets)
            raise ConfigError(config.refused[name])


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = status.st_ino, status.st_size, status.st_ctime_ns
    return stamps
