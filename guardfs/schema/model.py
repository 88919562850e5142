"""The `[model]` table: which model explains a question."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from guardfs.schema.strict import PathText, StrictModel


class ModelSettings(StrictModel):
    api: Literal["openai", "anthropic"] = "openai"
    url: Annotated[str, Field(pattern=r"^https?://[^\s/]\S*$")] | None = None
    name: Annotated[str, Field(min_length=1)] | None = None
    key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    command: Annotated[list[PathText], Field(min_length=1)] | None = None
    timeout: Annotated[float, Field(gt=0, le=300)] | None = None

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either url or command")
        if self.url is not None and self.name is None:
            raise ValueError("give the model's name beside its url")
        return self
