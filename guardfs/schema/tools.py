"""The `[[tool]]` tables: a project's commands, served as MCP tools. docs/mcp.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from guardfs.base.language import tr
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
            raise ValueError(tr("`choices` goes with the type string or array"))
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
            raise ValueError(
                tr("names that start with {prefix} are guardfs's own: choose another", prefix=RESERVED_PREFIX)
            )
        if placeholders(self.argv[0]) or self.argv[0].startswith("-"):
            raise ValueError(tr("`argv` must start with a program, not with a parameter or an option"))
        for word in self.argv:
            self._check_word(word)
        used = {name for word in self.argv for name in placeholders(word)}
        for name in (name for name in self.parameters if name not in used):
            raise ValueError(tr("`argv` does not use the parameter {name}: add {{{name}}} to it", name=name))
        return self

    def _check_word(self, word: str) -> None:
        names = placeholders(word)
        if len(names) > 1:
            raise ValueError(tr("{word} holds several parameters: give each a word of its own", word=word))
        for name in names:
            if name not in self.parameters:
                raise ValueError(
                    tr(
                        "{word} names no parameter: declare {name}, or write {{{{{name}}}}} for plain text",
                        word=word,
                        name=name,
                    )
                )
            parameter = self.parameters[name]
            if parameter.flag and word != f"{{{name}}}":
                raise ValueError(tr("{name} has a `flag`, so write {{{name}}} as a word of its own", name=name))
            if word.startswith("-") and not parameter.choices and not re.match(r"-+[^-={][^={]*=", word):
                raise ValueError(
                    tr(
                        "in {word} a value could name any option: write --option={{{name}}}, or use `flag`",
                        word=word,
                        name=name,
                    )
                )
