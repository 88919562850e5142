"""Path rules, and the decisions that they lead to."""

from enum import IntEnum
from typing import Any, NamedTuple

from guardfs.base.terms import RiskType, Severity, Verdict

Table = dict[str, Any]


class Layer(IntEnum):
    """Who wrote a rule. From DEFAULT to SELF, a higher layer outranks a lower. A project's rules only tighten."""

    DEFAULT = 0
    ALLOWANCE = 1
    BUILT_IN = 2
    USER = 3
    SELF = 4
    PROJECT = 5


class Generator(NamedTuple):
    """A program that alone may write certain files: these first arguments, read from this folder."""

    argv: tuple[str, ...]
    folder: str


class Rule(NamedTuple):
    """One glob of one `[[path]]` table. `order` rises with precedence inside a layer."""

    layer: Layer
    order: int
    source: str
    glob: str
    table: Table
    generators: tuple[Generator, ...] = ()
    floating: bool = False  # applies wherever its name turns up, so a native folder can only watch for it
    version: int = 0  # which of a project's remembered files it is from


class Decision(NamedTuple):
    verdict: Verdict
    risk_type: RiskType | None = None
    severity: Severity = Severity.LOW
    reason: str = ""
    rule: str = ""
    source: str = ""
    layer: Layer = Layer.DEFAULT
    outside: bool = False  # beyond the workspace and the allowed folders
    readers: tuple[str, ...] = ()  # programs that this rule does not bind
    generators: tuple[Generator, ...] = ()
    content: str | None = None  # names the check of the new content that can let a write pass
    quiet: bool = False  # refuse with no message and no record
    discard: bool = False  # let the write seem to succeed, and keep nothing
    installable: bool = False  # an approved installer may write here
    watch: bool = True
    rewritable: bool = False  # writing the bytes that it holds already passes

    @property
    def protected(self) -> bool:
        """Only a grant for its exact name reaches such a path."""
        return self.verdict is not Verdict.ALLOW and self.layer in (Layer.BUILT_IN, Layer.SELF, Layer.PROJECT)

    @property
    def strictness(self) -> tuple[int, bool, int]:
        return self.verdict.rank, self.protected, self.severity.rank


def strictest(*decisions: Decision) -> Decision:
    return max(decisions, key=lambda decision: decision.strictness)


class Document(NamedTuple):
    """A validated policy file."""

    layer: Layer
    source: str
    content: Table
    shipped: bool = False
    workspace: str | None = None  # for a project's file
    trusted: bool = True
