"""Loading the middleware that a configuration names, and again when its code is edited."""

from collections.abc import Sequence

import trio

from .._config.models import NamedFunction
from .._errors import ConfigError
from .._platform.code_files import digest_of_code
from .._sources.services import Services
from .._toolbox.middleware import Middleware, load_middleware
from .._toolbox.toolbox import LoadFailed
from .changes import Change

_LOAD_SECONDS = 60


class LoadedMiddleware:
    """The version of each middleware that last loaded. A program's own come after the file's."""

    def __init__(self, services: Services, given: Sequence[Middleware]) -> None:
        self._services, self._given = services, given
        # Each with the digest of its code.
        self._loaded: dict[NamedFunction, tuple[str, Middleware]] = {}

    async def load(self, wanted: Sequence[NamedFunction]) -> tuple[list[Middleware], list[Change]]:
        """Raises `ConfigError` if one has no version that loads, since it may be a safeguard."""
        loaded, changes = {}, []
        for each in dict.fromkeys(wanted):
            name, old = f"middleware {each.path.name}:{each.attribute}", self._loaded.get(each)
            digest = await trio.to_thread.run_sync(digest_of_code, each.path)
            try:
                loaded[each] = old if old and old[0] == digest else (digest, await self._load(each))
            except LoadFailed as failure:
                why = self._services.clean(f"does not load: {failure}")
                if old is None:
                    raise ConfigError(f"the {name} {why}") from None
                loaded[each] = old
                changes.append(Change("kept", name, f"as it was. It {why}"))
            if old and loaded[each] is not old:
                changes.append(Change("restarted", name, "changed: its files"))
        self._loaded = loaded
        return [*(loaded[each][1] for each in wanted), *self._given], changes

    async def _load(self, wanted: NamedFunction) -> Middleware:
        self._services.families.adopt_strays()
        with trio.move_on_after(_LOAD_SECONDS):
            return await trio.to_thread.run_sync(
                load_middleware, wanted.path, wanted.attribute, abandon_on_cancel=True
            )
        raise LoadFailed(f"it has taken over {_LOAD_SECONDS} s")
