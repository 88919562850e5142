"""Turns what stands in a file operation's way into a request to the broker."""

import os

from guardfs.approval.actors import Actor
from guardfs.approval.changes import Change
from guardfs.approval.requests import Kind, Need, Request
from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType
from guardfs.overlay.habits import moved_away, only_removes
from guardfs.overlay.intents import Intent
from guardfs.overlay.wording import sentence
from guardfs.policy.moves import Finding

_MAX_NOTES = 10


def request_for(intent: Intent, findings: list[Finding], actor: Actor, command: str | None = None) -> Request:
    """The strictest finding comes first. `command` stands in for an actor that has ended."""
    change, (_, strictest_path, decision) = intent.change, findings[0]
    needs = tuple({Need(Kind(kind), path, each.protected, each.installable): None for kind, path, each in findings})
    if change.operation is Operation.WRITE and all(need.kind is Kind.READ for need in needs):
        change = Change(Operation.READ, strictest_path)
    program = actor.process.argv[0] if actor.process else (command or "").partition(" ")[0]
    deletes = change.operation is Operation.DELETE
    may_begin_a_save = change.operation is not Operation.METADATA and not (deletes and only_removes(actor))
    notes = _unsaid(needs, change, intent.about)
    if deletes and may_begin_a_save and not intent.about:
        notes += (tr("The answer also lets it put a new file in its place."),)
    return Request(
        operation=Operation.WRITE if intent.about else change.operation,
        risk_type=decision.risk_type or RiskType.WRITE_OUTSIDE_WORKSPACE,
        severity=decision.severity,
        message=sentence(change, os.path.basename(program) or tr("A process"), intent.about, intent.link_text),
        needs=needs,
        explanation=decision.reason,
        path=intent.about or change.path,
        target=change.path if intent.about and change.target else change.target or intent.link_text,
        actor=actor if actor.process else None,
        command=command,
        rule=decision.rule,
        makes_folder=change.operation is Operation.CREATE and change.folder,
        moves_folder=change.operation is Operation.RENAME and (change.folder or change.exchange),
        may_begin_a_save=may_begin_a_save,
        discards=moved_away(actor) if change.operation is Operation.CREATE else (),
        notes=notes,
        diff=intent.diff,
    )


def _unsaid(needs: tuple[Need, ...], change: Change, about: str | None) -> tuple[str, ...]:
    """What an approval covers beyond what the sentence says."""
    reads = [need.name for need in needs if need.kind is Kind.READ and change.operation is not Operation.READ]
    others = [need.name for need in needs if need.name not in (*change.paths, about) and need.kind is Kind.WRITE]
    notes = [tr("The answer also lets it read {path}.", path=path) for path in reads[:_MAX_NOTES]]
    notes += [tr("The answer also covers {path}.", path=path) for path in others[:_MAX_NOTES]]
    more = len(reads) + len(others) - len(notes)
    return (*notes, tr("and {count} more", count=more)) if more else tuple(notes)
