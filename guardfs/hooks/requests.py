"""Builds a hook's question. It lists the needs that the gate and the overlay will meet when the call runs."""

import os
from collections.abc import Iterator

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import Operation, Verdict
from guardfs.commands.report import Finding, Report
from guardfs.core.approval.requests import HookRequest, Kind, Need, Tool
from guardfs.core.policy.verdicts import Policy
from guardfs.execgate.requests import command_need, script_note
from guardfs.hooks.calls import ToolCall

_MAX_NOTES = 20


def request_for(call: ToolCall, report: Report, policy: Policy) -> HookRequest:
    """One question for the whole call. The strictest finding, which comes first, gives its wording."""
    first, is_command = report.findings[0], call.command is not None
    return HookRequest(
        operation=Operation.EXEC if is_command else first.operation,
        risk_type=first.risk_type,
        severity=first.severity,
        message=first.approval_message,
        needs=tuple(dict.fromkeys(need for finding in report.findings for need in _needs(finding, policy, is_command))),
        explanation="" if first.explanation == first.approval_message else first.explanation,
        path=None if is_command else first.path,
        command=call.text,
        cwd=call.cwd,
        rule=first.rule,
        denial=tr("the policy forbids it") if report.decision is Verdict.DENY else None,
        denied_while_off=True,
        notes=tuple(_notes(call, report)),
        diff=lambda: call.preview,
        tool=Tool(first.tool, first.effective_subcommand, first.scope_hint),
        commands=tuple((each.raw_command, each.discards) for each in report.findings if each.discards),
    )


def _notes(call: ToolCall, report: Report) -> Iterator[str]:
    messages: dict[str, str] = {}
    for finding in report.findings:  # A protected path outside the workspace has two findings. One line is enough.
        messages.setdefault(finding.key, finding.approval_message)
    others = list(messages.values())[1:]
    yield from others[:_MAX_NOTES]
    if len(others) > _MAX_NOTES:
        yield tr("The answer covers {count} more.", count=len(others) - _MAX_NOTES)
    yield from map(script_note, report.scripts)
    if call.preview:
        yield tr("The change is shown as the agent announces it.")


def _needs(finding: Finding, policy: Policy, is_command: bool) -> Iterator[Need]:
    path = finding.path
    if path is None:
        yield command_need(finding)
    elif finding.operation is Operation.READ:
        yield Need(Kind.READ, path, policy.judge_read(path).protected)
    else:
        for folder in _missing_folders(path):
            if (decision := policy.judge_write(folder, folder=True)).verdict is not Verdict.ALLOW:
                yield Need(Kind.WRITE, folder, decision.protected, decision.installable)
        # `rm -r` and `cp -r` reach all beneath a name. A redirection or a file tool never does.
        may_be_a_tree = is_command and finding.tool is not None and not os.path.isfile(path)
        opens_the_home = is_within(policy.home, path)
        decision = policy.judge_write(path, folder=os.path.isdir(path))
        yield Need(Kind.WRITE, path, decision.protected, decision.installable, may_be_a_tree and not opens_the_home)


def _missing_folders(path: str) -> list[str]:
    """Those that saving `path` would have to create, the outermost first."""
    folders: list[str] = []
    while not os.path.lexists(path := os.path.dirname(path)):
        folders.insert(0, path)
    return folders
