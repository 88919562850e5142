"""The shape of one `[[command]]` table. docs/commands.md describes each key."""

import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, model_validator

from guardfs.base.language import tr
from guardfs.base.terms import Severity, Verdict
from guardfs.schema.strict import ONE_OR_MORE


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(tr("is not a regular expression: {cause}", cause=error)) from error
    return text


def _form(text: str) -> str:
    if not shlex.split(text):
        raise ValueError(tr("needs a program, such as '.venv/bin/python _cli.py'"))
    return text


Name = Annotated[str, Field(min_length=1)]
Pattern = Annotated[Name, AfterValidator(_pattern)]
Texts = Annotated[list[str], ONE_OR_MORE]
Programs = Annotated[list[Annotated[str, Field(pattern=r"^[^/\s]+$")]], ONE_OR_MORE]
Flags = Annotated[list[Annotated[str, Field(pattern=r"^-\S+$")]], ONE_OR_MORE]
Forms = Annotated[list[Annotated[str, AfterValidator(_form)]], ONE_OR_MORE]
Condition = Literal[
    "many_files", "find_removes", "path_operand", "existing_branch", "http_delete", "broad_kill", "whole_listing"
]


class CommandRule(BaseModel):
    """A new rule, or with the `id` of an earlier one, the keys to change in it."""

    model_config = ConfigDict(extra="forbid")

    id: Name | None = None
    enabled: StrictBool = True

    program: Programs = []
    subcommand: Texts = []
    verb: Texts = []
    any_flag: Flags = []
    all_flags: list[Flags] = []
    no_flag: Flags = []
    valued_flags: Flags = []
    any_operand: Pattern | None = None
    no_operand: Pattern | None = None
    text: Pattern | None = None
    when: Condition | None = None
    kind: Literal["project_install", "rebuildable_removal"] | None = None
    except_form: Forms = []
    lines_only: StrictBool = False
    host_only: StrictBool = False

    verdict: Verdict = Verdict.ASK
    risk_type: Literal[
        "dangerous_command", "dependency_or_environment_change", "project_rule", "secret_read", "unparsed_command"
    ] = "project_rule"
    severity: Severity = Severity.MEDIUM
    global_flag: Flags = []
    reason: str = ""
    opens: Texts = []
    discards: Literal["operands", "destination", "work_folder"] | None = None

    match: Texts = []
    not_match: Texts = []

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.id and not self.program:
            raise ValueError(tr("needs `program` for a new rule, or the `id` of the rule to change"))
        return self
