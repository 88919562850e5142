"""Findings about the files that a command names, as the path policy judges them."""

import posixpath
import re

from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import Operation, RiskType, Severity, Verdict
from guardfs.commands.calls import Call, Target
from guardfs.commands.disk import Disk
from guardfs.commands.programs import program_name
from guardfs.commands.report import Finding
from guardfs.commands.shell.expansion import absolute
from guardfs.commands.shell.values import known_start, shown
from guardfs.core.policy.rules import Decision, Layer
from guardfs.core.policy.verdicts import SCRATCH_FOLDERS, Policy

_SINKS = r"/dev/(?:null|zero|full|u?random|tty|std(?:in|out|err)|(?:fd|pts|tcp|udp)/.*)|/proc/(?:self|\d+|\*)/fd/.*"
_BLOCK_DEVICES = (
    r"/dev/(?:[shv]d[a-z*]|xvd[a-z]|nvme|mmcblk|loop|md|dm-|nbd|sr\d|r?disk|mapper/|block/|zram|root$|vg\w*/)"
)
_LOOK_ALIKES = {
    RiskType.WRITE_OUTSIDE_WORKSPACE: "cp /etc/hosts fixtures/hosts",
    RiskType.PROTECTED_PATH: "cat ~/.bashrc",
    RiskType.SECRET_READ: "cat ~/.ssh/id_ed25519.pub",
}


class PathJudge:
    def __init__(self, policy: Policy, disk: Disk) -> None:
        self._policy = policy
        self._disk = disk

    @staticmethod
    def is_block_device(path: str) -> bool:
        return path.startswith("/dev/") and bool(re.match(_BLOCK_DEVICES, path))

    def resolved(self, target: Target, cwd: str) -> list[str]:
        """The real paths, with `*` for what is not known. Empty for a sink, or where the place is not known."""
        path = absolute(target.path, self._policy.home if target.in_home else cwd)
        if not target.path or not self._is_placed(path):
            return []
        path = shown(path)
        if target.names and (path.endswith(("/", "/.", "/..")) or len(target.names) > 1 or self._is_folder(path)):
            paths = [posixpath.join(path, shown(name)) for name in target.names]
        else:
            paths = [path]
        real = [self._disk.real_path(each) if target.follows else self._disk.real_name(each) for each in paths]
        return [each for each in real if not (each.startswith(("/dev/", "/proc/")) and re.fullmatch(_SINKS, each))]

    def findings(self, target: Target, path: str, call: Call) -> list[Finding]:
        if target.operation is Operation.READ:
            return self._read(target, path, call)
        is_folder = self._disk.is_folder(path)
        if is_folder and program_name(call.argv[0]) == "mkdir" and target.operation is Operation.CREATE:
            return []
        folder = is_folder or program_name(call.argv[0]) == "mkdir"
        decision = self._policy.judge_write(path, target.beneath and is_folder, folder=folder)
        if decision.verdict is Verdict.ALLOW:
            return []
        if target.beneath and self._policy.judge_write(path, folder=folder).rule != decision.rule:
            reason = tr("The folder can hold a guarded path ({rule}).", rule=decision.rule)
            # The overlay keeps guardfs's own files whatever the answer. The rest is for a person to decide.
            verdict = Verdict.ASK if decision.layer is Layer.SELF else decision.verdict
            decision = decision._replace(verdict=verdict, reason=f"{reason} {decision.reason}")
        findings = [_finding(decision, target.operation, path, call)]
        if decision.outside and decision.risk_type is RiskType.PROTECTED_PATH:
            reason = tr("This path is outside the workspace.")
            outside = Decision(Verdict.ASK, RiskType.WRITE_OUTSIDE_WORKSPACE, Severity.MEDIUM, reason)
            findings.append(_finding(outside, target.operation, path, call))
        return findings

    def _is_folder(self, path: str) -> bool:
        known = (self._policy.home, *self._policy.writable, *SCRATCH_FOLDERS)
        return path in known or self._disk.is_folder(path)

    def _is_placed(self, path: str) -> bool:
        """Whether the text tells enough to judge a path. `/etc/$name` is outside, but `~/$name` may be a workspace."""
        start = known_start(path)
        if start == path:
            return True
        if not start:
            return False
        start = posixpath.normpath(start + "x")[:-1]
        return not any(folder.startswith(start) for folder in (*self._policy.writable, *SCRATCH_FOLDERS, "/dev/null"))

    def _read(self, target: Target, path: str, call: Call) -> list[Finding]:
        program, paths = program_name(call.argv[0]), [path]
        if (
            target.beneath
            and not is_within_any(path, self._policy.workspaces)
            and not is_within(self._policy.home, path)
        ):
            paths += [f"{path}/{name}" for name in self._disk.names_in(path) or ["*"]]
        for each in paths:
            decision = self._policy.judge_read(each, lambda _, __, proposed: program in proposed.readers)
            if decision.verdict is not Verdict.ALLOW:
                return [_finding(decision, Operation.READ, each, call)]
        return []


def _act(operation: Operation, command: str, path: str) -> str:
    names = {"command": command, "path": path}
    return {
        Operation.READ: tr("{command} would read {path}.", **names),
        Operation.DELETE: tr("{command} would delete {path}.", **names),
        Operation.CREATE: tr("{command} would create {path}.", **names),
        Operation.METADATA: tr("{command} would change the permissions or attributes of {path}.", **names),
        Operation.RENAME: tr("{command} would move or replace {path}.", **names),
        Operation.LINK: tr("{command} would link {path}.", **names),
    }.get(operation, tr("{command} would write to {path}.", **names))


def _finding(decision: Decision, operation: Operation, path: str, call: Call) -> Finding:
    tool = shown(program_name(call.argv[0]))
    risk_type = decision.risk_type or RiskType.WRITE_OUTSIDE_WORKSPACE
    message = f"{_act(operation, f'`{tool}`' if tool else tr('A redirection'), path)} {decision.reason}"
    return Finding(
        rule=decision.rule or "outside-workspace",
        raw_command=shown(call.text),
        tool=tool or None,
        effective_subcommand=None,
        scope_hint=None,
        risk_type=risk_type,
        severity=decision.severity,
        approval_message=message,
        false_positive_guard=_LOOK_ALIKES.get(risk_type, "ls"),
        verdict=decision.verdict,
        explanation=message,
        key=f"{'read' if operation is Operation.READ else 'write'} {path}",
        path=path,
        operation=operation,
    )
