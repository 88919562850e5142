"""The `[network]` and `[[host]]` tables. docs/network.md describes each key."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from guardfs.base.hosts import parse_pattern
from guardfs.schema.strict import PathText, StrictModel


def _host(text: str) -> str:
    if not re.fullmatch(r"\$\w+", text):
        parse_pattern(text)
    return text


class NetworkSettings(StrictModel):
    mode: Literal["open", "ask", "none"] = "ask"


class HostRule(StrictModel):
    name: Annotated[
        list[Annotated[str, AfterValidator(_host)]],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        Field(min_length=1),
    ]
    connect: Literal["allow", "ask", "deny"]
    reason: str = ""
    quiet: bool = False
    agent_only: bool = False
    first_seconds: Annotated[int, Field(gt=0)] | None = None
    base_urls_in: list[PathText] = Field(default_factory=list)
