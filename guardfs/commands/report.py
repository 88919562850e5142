"""What the classifier found."""

from typing import Any, NamedTuple

from guardfs.base.terms import Operation, RiskType, Severity, Verdict

# The kinds of routine work. Policies and stored approvals hold these words, so they never change.


class Finding(NamedTuple):
    rule: str
    raw_command: str
    tool: str | None
    effective_subcommand: str | None
    scope_hint: str | None
    risk_type: RiskType
    severity: Severity
    approval_message: str
    false_positive_guard: str  # a look-alike that the rule lets pass
    verdict: Verdict
    explanation: str
    key: str  # equal for one command, whether it came from a line or from the gate
    path: str | None = None
    operation: Operation = Operation.EXEC
    opens: tuple[str, ...] = ()  # folders that approving this installer opens
    discards: tuple[str, ...] = ()  # what it would destroy, as far as is known
    kind: str | None = None  # the routine work that it is a case of, to which an approval may be widened
    is_remote: bool = False  # it runs on another machine, or in a container

    @property
    def strictness(self) -> tuple[int, int]:
        return self.verdict.rank, self.severity.rank

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in self._asdict().items() if name != "is_remote"}
        return fields | {"opens": list(self.opens), "discards": list(self.discards)}


class Script(NamedTuple):
    """An entry of a package.json's `scripts`."""

    name: str
    text: str
    source: str


class Report(NamedTuple):
    findings: tuple[Finding, ...] = ()
    scripts: tuple[Script, ...] = ()

    @property
    def decision(self) -> Verdict:
        verdicts = (finding.verdict for finding in self.findings)
        return max(verdicts, key=lambda verdict: verdict.rank, default=Verdict.ALLOW)

    def to_json(self) -> dict[str, Any]:
        return {
            "decision": self.decision.value,
            "findings": [finding.to_json() for finding in self.findings],
            "scripts": [script._asdict() for script in self.scripts],
        }
