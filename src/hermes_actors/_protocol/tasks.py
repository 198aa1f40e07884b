"""The names that MCP's tasks go by, which differ between the eras.

A legacy client asks for a task with `task` in its call, and fetches the result with `tasks/result`.
A modern one declares an extension. Its server then chooses, and `tasks/get` has the result.
"""

from typing import Final

from .._errors import RpcError
from .jsonrpc import MISSING_REQUIRED_CLIENT_CAPABILITY
from .values import Json, as_object

EXTENSION: Final = "io.modelcontextprotocol/tasks"
RELATED_KEY: Final = "io.modelcontextprotocol/related-task"
LEGACY_CAPABILITY: Final[Json] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
LEGACY_METHODS: Final = ("tasks/get", "tasks/result", "tasks/list", "tasks/cancel")
MODERN_METHODS: Final = ("tasks/get", "tasks/update", "tasks/cancel")


def has_extension(capabilities: Json) -> bool:
    return EXTENSION in as_object(capabilities.get("extensions"))


def with_extension(capabilities: Json) -> Json:
    return capabilities | {
        "extensions": {EXTENSION: {}, **as_object(capabilities.get("extensions"))}
    }


def has_legacy_tasks(capabilities: Json) -> bool:
    """Whether a legacy server runs tool calls as tasks."""
    requests = as_object(as_object(capabilities.get("tasks")).get("requests"))
    return "call" in as_object(requests.get("tools"))


def without_tasks(capabilities: Json) -> Json:
    kept = {key: value for key, value in capabilities.items() if key != "tasks"}
    if has_extension(kept):
        kept["extensions"] = {k: v for k, v in kept["extensions"].items() if k != EXTENSION}
    return kept


def support_of(definition: Json) -> str:
    """Whether a legacy server's tool is "forbidden" to be a task, "optional" or "required"."""
    return str(definition.get("execution", {}).get("taskSupport", "forbidden"))


def as_optional(definition: Json) -> Json:
    return definition | {"execution": definition.get("execution", {}) | {"taskSupport": "optional"}}


def related_id(params: Json) -> str | None:
    task_id = as_object(as_object(params.get("_meta")).get(RELATED_KEY)).get("taskId")
    return task_id if isinstance(task_id, str) else None


def extension_missing() -> RpcError:
    needed = {"requiredCapabilities": with_extension({})}
    message = f"This needs the client to declare the extension {EXTENSION}"
    return RpcError(MISSING_REQUIRED_CLIENT_CAPABILITY, message, needed)


def wants_extension(error: RpcError) -> bool:
    needed = as_object(as_object(error.data).get("requiredCapabilities"))
    return error.code == MISSING_REQUIRED_CLIENT_CAPABILITY and has_extension(needed)
