"""What all tables of a policy file have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

PathText = Annotated[str, StringConstraints(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)
