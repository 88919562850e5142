"""A tool's parameters as JSON Schema, and a call's arguments checked against that."""

from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.text import shortened
from guardfs.core.policy.rules import Table
from guardfs.schema.tool_templates import is_required

_MAX_PROBLEMS = 10


def input_schema(tool: Table) -> Table:
    parameters = tool.get("parameters", {})
    return {
        "type": "object",
        "properties": {name: _property(parameter) for name, parameter in parameters.items()},
        "required": [name for name, parameter in parameters.items() if is_required(parameter)],
        "additionalProperties": False,
    }


def checked_arguments(tool: Table, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Models often send null for what they mean to leave out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    errors = Draft202012Validator(input_schema(tool)).iter_errors(given)
    problems = [
        (f"`{error.path[0]}`: " if error.path else "") + shortened(error.message, 300)
        for _, error in zip(range(_MAX_PROBLEMS), errors, strict=False)
    ]
    if problems:
        raise UsageError(tr("Bad arguments: {cause}.", cause="; ".join(problems)))
    return given


def _property(parameter: Table) -> Table:
    kind = parameter.get("type", "string")
    value = {"enum": parameter["choices"]} if "choices" in parameter else {}
    if kind == "array":
        value = {"items": {"type": "string", **value}, "minItems": int(is_required(parameter))}
    described = {"description": parameter["description"]} if parameter.get("description") else {}
    return {"type": kind, **value, **described}
