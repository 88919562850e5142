"""Turns what the classifier found about one program into one request."""

from guardfs.base.language import tr
from guardfs.base.terms import KIND_PREFIX
from guardfs.base.text import printable, shortened
from guardfs.commands.report import Finding, Report, Script
from guardfs.core.approval.requests import CommandRequest, Kind, Need, Tool
from guardfs.core.process.tree import Actor

_MAX_SCRIPT = 1000


def command_request(report: Report, command: str, cwd: str, actor: Actor) -> CommandRequest:
    """`report` must hold a finding. The strictest one speaks for the request, and the others become notes."""
    findings = sorted(report.findings, key=lambda finding: finding.strictness, reverse=True)
    first = findings[0]
    return CommandRequest(
        risk_type=first.risk_type,
        severity=first.severity,
        message=first.approval_message,
        needs=tuple(dict.fromkeys(map(command_need, findings))),
        explanation=first.explanation,
        actor=actor,
        command=command,
        cwd=cwd,
        rule=first.rule,
        opens=tuple(dict.fromkeys(folder for finding in findings for folder in finding.opens)),
        discards=tuple(dict.fromkeys(path for finding in findings for path in finding.discards)),
        notes=tuple(dict.fromkeys(finding.approval_message for finding in findings))[1:],
        tool=Tool(first.tool, first.effective_subcommand, first.scope_hint),
    )


def command_need(finding: Finding) -> Need:
    return Need(Kind.COMMAND, finding.key, wider=(KIND_PREFIX + finding.kind,) if finding.kind else ())


def script_note(script: Script) -> str:
    return tr(
        "Script `{name}` in {source}: {text}",
        name=printable(script.name),
        source=printable(script.source),
        text=printable(shortened(script.text, _MAX_SCRIPT)),
    )
