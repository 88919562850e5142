"""Turns what stands in a file operation's way into a request to the broker."""

import os
from functools import partial

from guardfs.base.terms import Operation, RiskType, Verdict
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.policy.moves import Finding
from guardfs.core.policy.rules import Layer
from guardfs.core.process.tree import Actor


def request_for(intent: Intent, judge: Judge, command: str | None = None) -> FileRequest | None:
    """None where the policy allows the operation. `command` stands in for an actor that has ended."""
    if not (findings := intent.obstacles):
        return None
    actor, hints = judge.actor, judge.hints
    change, (_, strictest_path, decision) = intent.change, findings[0]
    needs = tuple(dict.fromkeys(_need(finding, judge) for finding in findings))
    if change.operation is Operation.WRITE and all(need.kind is Kind.READ for need in needs):
        change = Change(Operation.READ, strictest_path)
    risk_type = decision.risk_type or RiskType.WRITE_OUTSIDE_WORKSPACE
    if risk_type is RiskType.SECRET_READ and change.operation is not Operation.READ:
        risk_type = RiskType.PROTECTED_PATH
    denials = [each for _, _, each in findings if each.verdict is Verdict.DENY]
    return FileRequest(
        operation=Operation.WRITE if intent.about else change.operation,
        risk_type=risk_type,
        severity=decision.severity,
        needs=needs,
        explanation=decision.reason,
        path=intent.about or change.path,
        target=change.path if intent.about and change.target else change.target or intent.link_text,
        actor=actor if actor.process else None,
        command=command,
        rule=decision.rule,
        denial=decision.reason if denials else None,
        denied_while_off=any(each.layer is Layer.SELF for each in denials),
        quiet=decision.quiet if denials else all(each.quiet for _, _, each in findings),
        effect=intent.effect,
        begins_a_save=change.operation is Operation.DELETE and not hints.only_removes(actor),
        shown=intent.shown,
        vacates=intent.vacates,
        makes_folder=change.operation is Operation.CREATE and change.folder,
        moved_away=hints.moved_away(actor) if change.operation is Operation.CREATE else (),
        change=change,
        about=intent.about,
        link_text=intent.link_text,
        diff=intent.diff,
        task=partial(hints.task_of, actor, judge.policy, change, decision) if actor.process else None,
    )


def exempt_request(finding: Finding, intent: Intent, actor: Actor) -> FileRequest:
    """Describes, for the log, an access that a rule would have stopped but for its readers or generators."""
    access, path, decision = finding
    return FileRequest(
        operation=Operation.READ if access == "read" else intent.change.operation,
        actor=actor,
        path=path,
        risk_type=decision.risk_type or RiskType.WRITE_OUTSIDE_WORKSPACE,
        severity=decision.severity,
        rule=decision.rule,
    )


def _need(finding: Finding, judge: Judge) -> Need:
    kind, path, decision = finding
    is_hook = decision.rewritable and judge.policy.is_only_a_hook(path)
    need = Need(Kind(kind), path, decision.protected, decision.installable, hook=is_hook)
    folder, name = os.path.split(path)
    if need.kind is Kind.WRITE and (side := judge.hints.side_file(name)) and name.startswith(side.owner):
        return need._replace(owner=os.path.join(folder, side.owner), journal=side.journal)
    return need
