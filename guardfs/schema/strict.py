"""What all tables of a policy file have in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints

PathText = Annotated[str, StringConstraints(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)  # a text is a list of one


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)
