"""Turns what the classifier found into one request, the same for a hook and for the exec gate."""

from guardfs.approval.actors import Actor
from guardfs.approval.requests import Kind, Need, Request
from guardfs.base.language import tr
from guardfs.base.terms import Operation
from guardfs.base.text import printable, shortened
from guardfs.commands.report import Finding, Report, Script
from guardfs.policy.verdicts import Policy

_MAX_NOTES = 10
_MAX_SCRIPT = 1000


def command_request(report: Report, policy: Policy, command: str, cwd: str, actor: Actor | None = None) -> Request:
    """`report` must hold a finding. The strictest one speaks for the request, and the others become notes."""
    findings = sorted(report.findings, key=lambda finding: (-finding.verdict.rank, -finding.severity.rank))
    first = findings[0]
    others = list(dict.fromkeys(each.approval_message for each in findings))[1:]
    if len(others) > _MAX_NOTES:
        others[_MAX_NOTES:] = [tr("and {count} more", count=len(others) - _MAX_NOTES)]
    return Request(
        Operation.EXEC,
        first.risk_type,
        first.severity,
        first.approval_message,
        tuple(dict.fromkeys(_need(finding, policy) for finding in findings)),
        explanation=first.explanation,
        actor=actor,
        command=command,
        cwd=cwd,
        rule=first.rule,
        opens=tuple(dict.fromkeys(folder for finding in findings for folder in finding.opens)),
        discards=tuple(dict.fromkeys(path for finding in findings for path in finding.discards)),
        notes=(*others, *map(script_note, report.scripts)),
        extra={"tool": first.tool, "effective_subcommand": first.effective_subcommand, "scope_hint": first.scope_hint},
    )


def script_note(script: Script) -> str:
    return tr(
        "Script `{name}` in {source}: {text}",
        name=printable(script.name),
        source=printable(script.source),
        text=printable(shortened(script.text, _MAX_SCRIPT)),
    )


def _need(finding: Finding, policy: Policy) -> Need:
    if finding.path is None:
        return Need(Kind.COMMAND, finding.key)
    if finding.operation is Operation.READ:
        return Need(Kind.READ, finding.path, policy.judge_read(finding.path).protected)
    decision = policy.judge_write(finding.path)
    return Need(Kind.WRITE, finding.path, decision.protected, decision.installable)
