"""What the gateway's own tools for a model's context have in common.

They are in no catalog, where they would take names from the agents that have not chosen them.
Instead, a step answers each before the step of rights looks its name up.
"""

from collections.abc import Collection

from ..._errors import ValidationError
from ..._protocol.codec import Json, is_object
from ..._protocol.payloads import members_of, opened, payload_in
from ..._schemas.validation import Schema, TooCostly
from ..call import Call


class BuiltIn:
    """One such tool: its definition, and the reading of its arguments."""

    def __init__(
        self,
        name: str,
        description: str,
        required: Collection[str],
        properties: Json,
        *,
        is_read_only: bool = True,
    ) -> None:
        needs = {"required": list(required)} if required else {}
        schema = {
            "type": "object",
            "properties": properties,
            **needs,
            "additionalProperties": False,
        }
        self.name, self._schema = name, Schema(schema)
        self.definition: Json = {
            "name": name,
            "description": description,
            "inputSchema": schema,
            "annotations": {"readOnlyHint": is_read_only},
        }

    def is_named_in(self, call: Call) -> bool:
        return call.found is None and call.params["name"] == self.name

    def arguments_of(self, call: Call) -> Json:
        """An object among them stays as it came. Raises `ValidationError`."""
        try:
            given = {
                key: self._read(key, it) for key, it in members_of(call.params["arguments"]).items()
            }
        except ValueError as error:
            raise ValidationError(f"The arguments of {self.name} cannot be read: {error}") from None
        given = {key: value for key, value in given.items() if value is not None}
        # These schemas do not look inside an object, so its size must not count against them.
        shallow: Json = {key: {} if is_object(it) else it for key, it in given.items()}
        try:
            meant, problems = self._schema.mend(shallow, "ours")
        except TooCostly:
            meant, problems = {}, ["they are far too large"]
        if problems:
            raise ValidationError(f"The arguments do not fit {self.name}: {'; '.join(problems)}")
        return meant | {key: it for key, it in given.items() if is_object(it)}

    def _read(self, key: str, value: object) -> object:
        """Models often write an object out as text."""
        wanted = self._schema.definition["properties"].get(key, {}).get("type")
        if wanted == "object" and not is_object(value) and isinstance(text := opened(value), str):
            value = payload_in(text)
        return value if is_object(value) else opened(value)
