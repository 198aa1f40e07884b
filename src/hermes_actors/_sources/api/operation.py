"""How one tool's arguments become an HTTP request."""

from typing import Any, Literal

from attrs import field, frozen

# The styles that join a list with something other than commas. Only Swagger 2.0 has tabs.
DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


@frozen(kw_only=True)
class Parameter:
    """An argument that goes in the path, the query, a header or a cookie."""

    argument: str
    name: str
    place: Literal["path", "query", "header", "cookie"]
    # One of OpenAPI's styles, or "json".
    style: str = "simple"
    explode: bool = False
    allows_reserved: bool = False
    # The value that is sent if the argument is left out.
    default: Any = None


@frozen(kw_only=True)
class Body:
    """How arguments become a request's body."""

    media_type: str = "application/json"
    # The argument that is the whole body. With none, the body is all the other arguments.
    argument: str | None = None
    files: tuple[str, ...] = ()
    # The fields of a form that have a style of their own.
    styled: tuple[Parameter, ...] = ()
    # The media types that the spec gives to the parts of a multipart form.
    part_types: dict[str, str] = field(factory=dict)
    is_required: bool = True


@frozen(kw_only=True)
class Operation:
    """One tool's request. With no `body`, arguments that are no `parameters` go in the query."""

    method: str
    # It may have {placeholders}, and a query. It follows the base URL, if there is one.
    template: str
    parameters: tuple[Parameter, ...] = ()
    body: Body | None = None
    accept: str | None = None
    # The API's own name for each argument that is listed under a safer one. The rest goes by those.
    own_names: dict[str, str] = field(factory=dict)
    # Whether a caller may add to the query what is not among the `parameters`.
    takes_any_query: bool = False
    # Each alternative names the schemes that it needs together. `None` means that nothing is said.
    security: tuple[tuple[str, ...], ...] | None = None
