"""What an API offers: its tools, and the operation behind each."""

import math
from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from ..._catalog.definitions import OfferedTool, admit_tools
from ..._catalog.names import Rank
from ..._config.entries.apis import PLACEHOLDER
from ..._config.models import Credential, HttpTool, ToolFilter
from ..._http.statuses import SAFE_METHODS
from ..._protocol.codec import Json
from ..source import Unfit
from .argument_names import rename, with_safe_names
from .operation import Body, Operation, Parameter


class Unreachable(Unfit):
    """A spec cannot be had just now. It is worth trying for `patience` seconds."""

    def __init__(self, message: str, patience: float = math.inf) -> None:
        super().__init__(message)
        self.patience = patience


@frozen(kw_only=True)
class ApiTools:
    """The tools of one entry, and all that is needed to call them."""

    tools: Sequence[OfferedTool]
    operations: Mapping[str, Operation]
    base_url: str = ""
    # The hash of each of the spec's files, by which an unchanged spec is known.
    digests: Mapping[str, str] = field(factory=dict)
    withheld: Mapping[str, str] = field(factory=dict)
    idle_excludes: Sequence[str] = ()
    # The keys are names of security schemes. The one under "" goes with every request.
    credentials: Mapping[str, Credential] = field(factory=dict, repr=False)

    def credentials_for(self, operation: Operation) -> list[Credential]:
        held = self.credentials
        needs = [list(held)] if operation.security is None else operation.security
        met = next((names for names in needs if names and held.keys() >= set(names)), ())
        return [held[name] for name in held if name in ("", *met)]


@frozen
class _Renaming:
    """Renames arguments. Unlike a `partial` it compares by value, so an unchanged tool is equal."""

    names: Mapping[str, str]

    def __call__(self, arguments: Json) -> Json:
        return rename(self.names, arguments)


def offer(
    definition: Json, operation: Operation, rank: Rank, budget: float | None = None
) -> tuple[list[OfferedTool], Operation]:
    """Return the tool, with safe names for its arguments, and the operation that maps them back."""
    schema, own_names = with_safe_names(definition["inputSchema"])
    hints = {"annotations": {"readOnlyHint": operation.method in SAFE_METHODS}}
    tools, _ = admit_tools([definition | hints | {"inputSchema": schema}], ToolFilter(), budget)
    # Descriptions speak of the API's own names, so a model may well use those.
    coerce = _Renaming({own: name for name, own in own_names.items()}) if own_names else None
    offered = [evolve(tool, rank=rank, coerce=coerce) for tool in tools]
    return offered, evolve(operation, own_names=own_names)


def tools_of(tool: HttpTool) -> ApiTools:
    placeholders = dict.fromkeys(PLACEHOLDER.findall(tool.endpoint))
    parameters = [Parameter(argument=name, name=name, place="path") for name in placeholders]
    parameters += [
        Parameter(argument=name, name=name, place="query", style="plain", explode=True)
        for name in tool.query
    ]
    body = None if tool.method in (*SAFE_METHODS, "DELETE", "OPTIONS") else Body()
    operation = Operation(
        method=tool.method,
        template=tool.endpoint,
        parameters=tuple(parameters),
        body=body,
        takes_any_query=body is None,
    )
    definition: Json = {"name": tool.name, "inputSchema": tool.params_schema}
    definition |= {"description": tool.description} if tool.description else {}
    definition |= {"outputSchema": tool.output_schema} if tool.output_schema else {}
    tools, operation = offer(definition, operation, Rank.LOCAL)
    return ApiTools(tools=tools, operations={tool.name: operation}, credentials=tool.api.auth)
