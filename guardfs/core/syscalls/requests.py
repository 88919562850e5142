"""The questions about a write that the policy allows, but that would lose a file or reach one outside."""

import os

from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.requests import Effect, FileRequest, Kind, Need
from guardfs.core.approval.tasks import Extent, Reach, Task
from guardfs.core.process.tree import Actor
from guardfs.core.syscalls.file_calls import Action, FileCall


def loss_request(call: FileCall, actor: Actor, reason: str) -> FileRequest:
    """For a call that would destroy what cannot be kept. `reason` says why it cannot."""
    path = call.target if call.replaced and call.target else call.path
    message = tr(
        "{program} wants to destroy what {path} holds, and no copy can be kept.",
        program=_program(actor),
        path=printable(path),
    )
    return _request(call, actor, path, RiskType.DANGEROUS_COMMAND, message, reason)


def shared_file_request(call: FileCall, actor: Actor) -> FileRequest:
    """For a write to a hard link that cannot be given an inode of its own."""
    message = tr(
        "{program} wants to change {path}, which has another name outside the workspace.",
        program=_program(actor),
        path=printable(call.path),
    )
    reason = tr("A hard link shares its content, so the other file changes too.")
    return _request(call, actor, call.path, RiskType.WRITE_OUTSIDE_WORKSPACE, message, reason)


def _request(call: FileCall, actor: Actor, path: str, risk_type: RiskType, message: str, reason: str) -> FileRequest:
    removes, process = call.action is Action.REMOVE, actor.process
    is_a_command = process is not None and not actor.processes.is_agent(process)
    reaches = (Reach(os.path.dirname(path), Extent.FOLDER),)
    return FileRequest(
        operation=Operation.DELETE if removes else Operation.WRITE,
        risk_type=risk_type,
        severity=Severity.HIGH,
        message=message,
        explanation=reason,
        needs=(Need(Kind.WRITE, path),),
        actor=actor if process else None,
        path=path,
        effect=Effect.REMOVE if removes else Effect.SAVE,
        task=lambda: Task(process, reaches) if process and is_a_command else None,
    )


def _program(actor: Actor) -> str:
    return printable(os.path.basename(actor.process.argv[0])) if actor.process else tr("A process")
