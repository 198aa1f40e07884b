"""A tool as its entry's `tools.override` shows it."""

from collections.abc import Collection, Container, Iterator, Sequence

from .._config.models import Override, Overrides
from .._protocol.codec import Json
from .._schemas.flattening import flatten
from .definitions import OfferedTool
from .patterns import IdlePattern


def new_names(overrides: Overrides, own_names: Collection[str]) -> dict[str, str]:
    """Map own names to new ones. A name that is taken is skipped, as it would mean two tools."""
    return {
        own: it.name
        for own, it in overrides.items()
        if it.name and own in own_names and it.name not in own_names
    }


def overridden(definition: Json, override: Override) -> Json:
    shown = dict(definition)
    if override.description is not None:
        shown["description"] = override.description
    if override.annotations:
        shown["annotations"] = {**shown.get("annotations", {}), **override.annotations}
    if hidden := override.arguments:
        shown["inputSchema"] = schema = dict(flatten(shown["inputSchema"]))
        if "properties" in schema:
            schema["properties"] = {
                k: v for k, v in schema["properties"].items() if k not in hidden
            }
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in hidden]
    return shown


def trusted_hints(definition: Json, override: Override | None) -> Json:
    """An override can withdraw a server's hint, but cannot add one and so waive a safeguard."""
    hints, ours = definition.get("annotations", {}), override.annotations if override else {}
    return {key: it for key, it in hints.items() if ours.get(key) is not False}


def idle_overrides(
    source: str, overrides: Overrides, tools: Sequence[OfferedTool], withheld: Container[str]
) -> Iterator[IdlePattern]:
    """Yield each name that means nothing. That is a gap if an argument is left unfixed."""
    place, definitions = (
        f"{source}: override",
        {it.definition["name"]: it.definition for it in tools},
    )
    renamed = new_names(overrides, definitions)
    for own, override in overrides.items():
        if own not in definitions:
            if own not in withheld:
                yield IdlePattern(place, own, is_a_gap=bool(override.arguments))
            continue
        if override.name not in (None, own) and own not in renamed:
            yield IdlePattern(place, str(override.name), is_a_gap=False, kind="name that is free")
        declared = flatten(definitions[own]["inputSchema"]).get("properties")
        for name in override.arguments.keys() - declared.keys() if declared else ():
            yield IdlePattern(place, name, is_a_gap=True, kind=f"argument of {own}")
