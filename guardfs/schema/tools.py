"""The `[[tool]]` tables: a project's commands, served as MCP tools. docs/mcp.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from guardfs.schema.strict import PathText, StrictModel
from guardfs.schema.tool_templates import DEFAULT_TIMEOUT, PARAMETER_NAME, placeholders

RESERVED_PREFIX = "guardfs_"
MAX_TIMEOUT = 86_400


class Parameter(StrictModel):
    type: Literal["string", "integer", "number", "boolean", "array"] = "string"
    description: str = ""
    required: bool | None = None
    choices: Annotated[list[PathText], Field(min_length=1)] | None = None
    flag: Annotated[str, Field(pattern=r"^-[^\s=\x00]+$")] | None = None

    @model_validator(mode="after")
    def _choices_are_texts(self) -> Self:
        if self.choices and self.type not in ("string", "array"):
            raise ValueError("`choices` goes with the type string or array")
        return self


class Tool(StrictModel):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    description: str
    argv: Annotated[list[PathText], Field(min_length=1)]
    parameters: dict[Annotated[str, Field(pattern=f"^{PARAMETER_NAME}$")], Parameter] = Field(default_factory=dict)
    timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT)] = DEFAULT_TIMEOUT

    @model_validator(mode="after")
    def _template_fits_the_parameters(self) -> Self:
        if self.name.startswith(RESERVED_PREFIX):
            raise ValueError(f"names that start with {RESERVED_PREFIX} are guardfs's own: choose another")
        if placeholders(self.argv[0]) or self.argv[0].startswith("-"):
            raise ValueError("`argv` must start with a program, not with a parameter or an option")
        for word in self.argv:
            self._check_word(word)
        used = {name for word in self.argv for name in placeholders(word)}
        for name in (name for name in self.parameters if name not in used):
            raise ValueError(f"`argv` does not use the parameter {name}: add {{{name}}} to it")
        return self

    def _check_word(self, word: str) -> None:
        names = placeholders(word)
        if len(names) > 1:
            raise ValueError(f"{word} holds several parameters: give each a word of its own")
        for name in names:
            if name not in self.parameters:
                raise ValueError(f"{word} names no parameter: declare {name}, or write {{{{{name}}}}} for plain text")
            parameter = self.parameters[name]
            if parameter.flag and word != f"{{{name}}}":
                raise ValueError(f"{name} has a `flag`, so write {{{name}}} as a word of its own")
            if word.startswith("-") and not parameter.choices and not re.match(r"-+[^-={][^={]*=", word):
                raise ValueError(f"in {word} a value could name any option: write --option={{{name}}}, or use `flag`")
