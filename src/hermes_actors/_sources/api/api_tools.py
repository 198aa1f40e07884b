"""What an API offers: its tools, and the operation behind each."""

from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from ..._catalog.definitions import OfferedTool, admit_tools
from ..._catalog.names import Rank
from ..._config.entries.apis import PLACEHOLDER
from ..._config.models import Credential, HttpTool, ToolFilter
from ..._http.statuses import SAFE_METHODS
from ..._protocol.codec import Json
from .operation import Body, Operation, Parameter


@frozen(kw_only=True)
class ApiTools:
    """The tools of one entry, and all that is needed to call them."""

    tools: Sequence[OfferedTool]
    operations: Mapping[str, Operation]
    base_url: str = ""
    # This is the spec's digest, by which an unchanged spec is known.
    digest: str = ""
    withheld: Mapping[str, str] = field(factory=dict)
    idle_excludes: Sequence[str] = ()
    # The keys are names of security schemes. The one under "" goes with every request.
    credentials: Mapping[str, Credential] = field(factory=dict, repr=False)

    def credentials_for(self, operation: Operation) -> list[Credential]:
        held = self.credentials
        needs = [list(held)] if operation.security is None else operation.security
        met = next((names for names in needs if names and held.keys() >= set(names)), ())
        return [held[name] for name in held if name in ("", *met)]


def offer(
    definition: Json, operation: Operation, rank: Rank, budget: float | None = None
) -> list[OfferedTool]:
    hints = {"annotations": {"readOnlyHint": operation.method in SAFE_METHODS}}
    tools, _ = admit_tools([definition | hints], ToolFilter(), budget)
    return [evolve(tool, rank=rank) for tool in tools]


def tools_of(tool: HttpTool) -> ApiTools:
    placeholders = dict.fromkeys(PLACEHOLDER.findall(tool.endpoint))
    parameters = [Parameter(argument=name, name=name, place="path") for name in placeholders]
    parameters += [
        Parameter(argument=name, name=name, place="query", style="plain", explode=True)
        for name in tool.query
    ]
    operation = Operation(
        method=tool.method,
        template=tool.endpoint,
        parameters=tuple(parameters),
        body=None if tool.method in (*SAFE_METHODS, "DELETE", "OPTIONS") else Body(),
    )
    definition: Json = {"name": tool.name, "inputSchema": tool.params_schema}
    definition |= {"description": tool.description} if tool.description else {}
    definition |= {"outputSchema": tool.output_schema} if tool.output_schema else {}
    return ApiTools(
        tools=offer(definition, operation, Rank.LOCAL),
        operations={tool.name: operation},
        credentials=tool.api.auth,
    )
