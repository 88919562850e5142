"""Judges a tool call: its command line by the classifier, and its paths by the policy.

A call of over 64 MiB or `MAX_PATHS` paths is blocked. Inside a guard, so is one whose command and paths exceed 1 MiB.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import UNATTENDED, Operation, Scope, Verdict
from guardfs.base.text import printable, shortened
from guardfs.commands.disk import Disk
from guardfs.commands.report import Finding, Report
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.hooks.calls import Ruling, Stance, ToolCall

if TYPE_CHECKING:
    from guardfs.commands.classifier import Classifier
    from guardfs.core.approval.requests import Answer

MAX_PATHS = 2000
_MAX_PATH_BYTES = 4096
_MAX_SHOWN = 2000
_MAX_PART = 300
_MAX_FINDINGS_SHOWN = 6
_SWITCHING_OFF = ("guardfs-loosen", "off")


class MountedDisk(Disk):
    """Maps an agent's paths under `mountpoint` back to `source`, where the policy knows them."""

    def __init__(self, source: str, mountpoint: str) -> None:
        self._source = source
        self._mountpoint = mountpoint

    def real_path(self, path: str) -> str:
        return self._at_source(super().real_path(self._at_source(path)))

    def _at_source(self, path: str) -> str:
        return self._source + path.removeprefix(self._mountpoint) if is_within(path, self._mountpoint) else path


class CallJudge:
    """`sandboxed` says that the agent has its own /tmp and caches, about which nobody need be asked."""

    def __init__(self, policy: Policy, sandboxed: bool = False, disk: Disk | None = None) -> None:
        self.policy = policy
        self._disk = disk or Disk()
        self._sandboxed = sandboxed

    @cached_property
    def _classifier(self) -> "Classifier":
        from guardfs.commands.classifier import Classifier

        return Classifier(self.policy, self._disk)

    def report(self, call: ToolCall) -> Report:
        if len(call.writes) + len(call.deletes) + len(call.reads) > MAX_PATHS:
            raise ProtocolError(tr("One call may name up to {limit} paths. Split it up.", limit=MAX_PATHS))
        cwd = self._disk.real_path(_checked(call.cwd))
        report = Report() if call.command is None else self._classifier.classify_line(call.command, cwd)
        findings = [*report.findings, *self._file_findings(call, cwd)]
        if self._sandboxed:
            findings = [each for each in findings if not self._is_in_a_private_copy(each)]
        return report._replace(findings=tuple(sorted(findings, key=lambda each: each.strictness, reverse=True)))

    def while_off(self, report: Report) -> Report:
        """The findings that hold even while guarding is off: those about guardfs's own files."""
        return report._replace(findings=tuple(filter(self._is_self_protection, report.findings)))

    def without_switching_off(self, report: Report) -> Report:
        """Drops the finding about `guardfs off` in a sandbox, where the guard itself asks about that command."""
        if not self._sandboxed:
            return report
        kept = (each for each in report.findings if (each.rule, each.effective_subcommand) != _SWITCHING_OFF)
        return report._replace(findings=tuple(kept))

    def _file_findings(self, call: ToolCall, cwd: str) -> Iterator[Finding]:
        for operation, path in dict.fromkeys(_accesses(call, cwd, self._disk)):
            judge = self.policy.judge_read if operation is Operation.READ else self.policy.judge_write
            # Only a path that is in question pays for the classifier's imports.
            if judge(path).verdict is not Verdict.ALLOW or os.path.isdir(path):
                yield from self._findings_at(operation, path, call)

    def _findings_at(self, operation: Operation, path: str, call: ToolCall) -> list[Finding]:
        from guardfs.commands.calls import Call, Target
        from guardfs.commands.path_findings import PathJudge

        target = Target(path, operation, beneath=operation in (Operation.READ, Operation.DELETE))
        return PathJudge(self.policy, self._disk).findings(target, path, Call([call.tool], call.cwd, call.text))

    def _is_in_a_private_copy(self, finding: Finding) -> bool:
        path = finding.path
        return path is not None and self.policy.is_private(path) and not self._is_self_protection(finding)

    def _is_self_protection(self, finding: Finding) -> bool:
        judge = self.policy.judge_read if finding.operation is Operation.READ else self.policy.judge_write
        return finding.path is not None and judge(finding.path).layer is Layer.SELF


def reason(call: ToolCall, report: Report, ending: str = "") -> str:
    """For the agent and its user: the command, then each risk type and severity, then how the question ended."""
    lines = [f"guardfs: {shortened(call.text, _MAX_SHOWN)}"]
    for finding in report.findings[:_MAX_FINDINGS_SHOWN]:
        part = "" if finding.raw_command == call.text else f"{shortened(finding.raw_command, _MAX_PART)}: "
        lines.append(f"[{finding.risk_type}, {finding.severity}] {part}{shortened(finding.explanation, _MAX_SHOWN)}")
    if len(report.findings) > _MAX_FINDINGS_SHOWN:
        lines.append(f"(+{len(report.findings) - _MAX_FINDINGS_SHOWN})")
    return "\n".join(map(printable, filter(None, [*lines, ending])))


def ruling_on(call: ToolCall, report: Report, answer: "Answer", shown: bool = True) -> Ruling:
    """Turns an answer into a ruling. `shown` is false where the person answered another call's question."""
    if answer.allowed:
        # A wider answer also releases questions that nobody read, so only `once` stands in for the agent's own.
        is_personal = shown and answer.scope is Scope.ONCE
        return Ruling(Stance.APPROVED, tr("Approved in guardfs.")) if is_personal else Ruling(Stance.PASS)
    cause = (answer.reason or tr("the user said no")).rstrip(".。")
    ending = tr("Refused: {cause}. Do not try another way to the same end; ask the user.", cause=cause)
    if answer.approver == UNATTENDED:
        ending = tr("Refused: {cause}. Do not try another way to the same end.", cause=cause)
    return Ruling(Stance.DENY, reason(call, report, ending))


def _accesses(call: ToolCall, cwd: str, disk: Disk) -> Iterator[tuple[Operation, str]]:
    for path in map(disk.real_path, _absolute(call.writes, cwd)):
        if os.path.lexists(path):  # a tool reads the file that it edits or replaces
            yield from ((Operation.WRITE, path), (Operation.READ, path))
        else:
            yield Operation.CREATE, path
    for path in map(disk.real_name, _absolute(call.deletes, cwd)):
        yield Operation.DELETE, path
    for path in map(disk.real_path, _absolute(call.reads, cwd)):
        yield Operation.READ, path


def _absolute(names: Sequence[str], cwd: str) -> Iterator[str]:
    """Each name as a full path, in both readings of `link/..`: Node drops it, and the kernel follows the link."""
    for name in names:
        path = os.path.join(cwd, _checked(name))
        yield from dict.fromkeys((path, os.path.normpath(path)))


def _checked(path: str) -> str:
    try:
        if "\0" not in path and len(os.fsencode(path)) <= _MAX_PATH_BYTES:
            return path
    except UnicodeError:
        pass
    raise ProtocolError(
        tr("{path} is not a path that Linux takes. Name another.", path=printable(shortened(path, 200)))
    )
