"""Making a server's tool definitions safe to list.

Clients check a tool list as a whole, so one malformed definition that we passed on would cost
them every tool of every server. Well-formed definitions pass untouched.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from attrs import Factory, field, frozen

from .._config.models import Policy, ToolFilter
from .._protocol.codec import Json
from .._protocol.headers import marks_arguments
from .._schemas.slips import Reader
from .._schemas.validation import Schema
from .._store.tables.pins import hash_of
from .injection import scan
from .names import Rank
from .patterns import covers, covers_loosely

_MAX_NAME_CHARACTERS = 1024
_COMPILE_SECONDS = 0.25
_FIELD_TYPES = {
    "title": str,
    "description": str,
    "annotations": dict,
    "execution": dict,
    "icons": list,
    "outputSchema": dict,
    "_meta": dict,
}
_ENTRY_TYPES = {**_FIELD_TYPES, "name": str, "mimeType": str, "size": int, "arguments": list}
_ANNOTATION_TYPES = {
    "title": str,
    "readOnlyHint": bool,
    "destructiveHint": bool,
    "idempotentHint": bool,
    "openWorldHint": bool,
}
_TASK_SUPPORT = ("forbidden", "optional", "required")
_SCHEMA_TYPES = {"$schema": str, "properties": dict, "required": list}


@frozen
class OfferedTool:
    """A tool as its source gives it: a well-formed MCP definition under its original name."""

    definition: Json
    rank: Rank = Rank.SERVER
    warnings: tuple[str, ...] = field(default=(), eq=False)
    # Whether some of its arguments are to be repeated in HTTP headers.
    marks_arguments: bool = False
    # What the tool itself asks for. The configuration overrides it.
    policy: Policy = field(factory=Policy)
    # The gateway's own, to which no rule of the configuration applies.
    is_built_in: bool = False
    # Mends arguments before they are validated.
    coerce: Callable[[Json], Json] | None = None
    # Who makes sense of the slips in its arguments.
    reader: Reader = "ours"
    input_schema: Schema = field(
        default=Factory(lambda tool: Schema(tool.definition["inputSchema"]), takes_self=True),
        eq=False,
    )

    @cached_property
    def digest(self) -> str:
        """The hash of its definition, to which pins and grants are tied."""
        return hash_of(self.definition)

    @cached_property
    def output_schema(self) -> Schema | None:
        declared = self.definition.get("outputSchema")
        return None if declared is None else Schema(declared)


def compile_budget() -> float:
    """The time until which the schemas of a list that begins now are compiled."""
    return time.monotonic() + _COMPILE_SECONDS


def admit_tools(
    listed: Iterable[object], wanted: ToolFilter, budget: float | None = None
) -> tuple[list[OfferedTool], list[str]]:
    """Return the tools that pass the filter, and a line about each one that had to be left out."""
    by_name: dict[str, Json] = {}
    ambiguous: set[str] = set()
    problems = []
    for raw in listed:
        name = raw.get("name") if isinstance(raw, dict) else None
        if not isinstance(raw, dict) or not _is_name(name):
            problems.append(f"a tool with no usable name is left out: {str(raw)[:80]}")
        elif _passes(raw["name"], wanted) and by_name.setdefault(raw["name"], raw) != raw:
            ambiguous.add(raw["name"])

    tools = []
    budget = budget or compile_budget()
    for name, raw in by_name.items():
        schema = raw.get("inputSchema") or {}
        if name in ambiguous:
            problems.append(f"tool {name!r} is left out: it is listed twice, in different forms")
        elif not isinstance(schema, dict) or not _admits_objects(schema.get("type")):
            problems.append(f"tool {name!r} is left out: its inputSchema is not of an object")
        else:
            tools.append(_repair(raw, schema, budget))
    return tools, problems


def admit_entries(listed: Iterable[object], handle: str) -> tuple[list[Json], set[str]]:
    """Like `admit_tools`, for resources, templates and prompts, whose name is under `handle`."""
    entries: dict[str, Json] = {}
    problems = set()
    for raw in listed:
        if not isinstance(raw, dict) or not isinstance(raw.get(handle), str):
            problems.add(f"one with no {handle} is left out")
            continue
        dropped: list[str] = []
        entry = {"name": raw[handle], **_keep_well_typed(raw, _ENTRY_TYPES, "", dropped)}
        for key, is_sound in [("icons", is_icon), ("arguments", _is_prompt_argument)]:
            if not all(map(is_sound, entry.get(key, ()))):
                dropped.append(key)
                entry[key] = list(filter(is_sound, entry[key]))
        problems |= {f"a malformed {key} is left out" for key in dropped}
        entries.setdefault(raw[handle], entry)
    return list(entries.values()), problems


def _is_prompt_argument(argument: object) -> bool:
    return isinstance(argument, dict) and isinstance(argument.get("name"), str)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARACTERS and name.isprintable()


def _passes(name: str, wanted: ToolFilter) -> bool:
    is_included = wanted.include is None or covers(wanted.include, name)
    return is_included and not covers_loosely(wanted.exclude, name)


def _admits_objects(declared: object) -> bool:
    return declared in (None, "object") or (isinstance(declared, list) and "object" in declared)


def _flaw(schema: Schema, budget: float) -> str | None:
    """Past the budget, a schema is compiled at its first use instead."""
    if time.monotonic() < budget:
        schema.prepare()
    return schema.flaw


def _repair(raw: Json, schema: Json, budget: float) -> OfferedTool:
    dropped: list[str] = []
    tool = _keep_well_typed(raw, _FIELD_TYPES, "", dropped)
    tool["inputSchema"] = {**_repair_schema(schema, "inputSchema.", dropped), "type": "object"}
    if "outputSchema" in tool:
        tool["outputSchema"] = _repair_schema(tool["outputSchema"], "outputSchema.", dropped)
        if _flaw(Schema(tool["outputSchema"]), budget):  # Clients compile it while they list.
            dropped.append("outputSchema")
            del tool["outputSchema"]
    if tool.get("execution", {}).get("taskSupport", "optional") not in _TASK_SUPPORT:
        dropped.append("execution.taskSupport")
        tool["execution"] = {k: v for k, v in tool["execution"].items() if k != "taskSupport"}
    if "annotations" in tool:
        tool["annotations"] = _keep_well_typed(
            tool["annotations"], _ANNOTATION_TYPES, "annotations.", dropped
        )
    if not all(map(is_icon, tool.get("icons", ()))):
        dropped.append("icons")
        del tool["icons"]
    warnings = [f"its malformed {key} is left out" for key in dropped]
    warnings += [f"its description looks like prompt injection: {kind}" for kind in scan(tool)]
    if flaw := _flaw(checked := Schema(tool["inputSchema"]), budget):
        warnings.append(f"its inputSchema is broken, so its arguments go unchecked: {flaw}")
    return OfferedTool(
        tool,
        input_schema=checked,
        warnings=tuple(warnings),
        marks_arguments=marks_arguments(schema),
    )


def is_icon(icon: object) -> bool:
    return (
        isinstance(icon, dict)
        and isinstance(icon.get("src"), str)
        and isinstance(icon.get("mimeType", ""), str)
        and icon.get("theme", "dark") in ("dark", "light")
        and isinstance(sizes := icon.get("sizes", []), list)
        and all(isinstance(size, str) for size in sizes)
    )


def _repair_schema(raw: Json, where: str, dropped: list[str]) -> Json:
    schema = _keep_well_typed(raw, _SCHEMA_TYPES, where, dropped)
    if not all(isinstance(name, str) for name in schema.get("required", ())):
        dropped.append(f"{where}required")
        del schema["required"]
    if "properties" in schema:
        # Older clients take only objects here. These two mean the same as `false` and `true`.
        schema["properties"] = {
            name: value if isinstance(value, dict) else {"not": {}} if value is False else {}
            for name, value in schema["properties"].items()
        }
    return schema


def _keep_well_typed(raw: Json, types: Mapping[str, type], where: str, dropped: list[str]) -> Json:
    wrong = [key for key in raw if not isinstance(raw[key], types.get(key, object))]
    dropped += [where + key for key in wrong if raw[key] is not None]
    return {key: value for key, value in raw.items() if key not in wrong}
