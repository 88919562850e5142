"""Tells the history of each change that the overlay makes in a workspace, as the listener does for native folders."""

import os
import stat
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.base.text import printable
from guardfs.core.approval.authorize import authorize
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.core.syscalls.file_calls import Action, CallObserver, FileCall
from guardfs.runtime.guard import Guard

_ACTIONS = {
    Operation.DELETE: Action.REMOVE,
    Operation.RENAME: Action.RENAME,
    Operation.LINK: Action.LINK,
    Operation.METADATA: Action.SET_MODE,
}


def hear_change(guard: Guard, observer: CallObserver, change: Change, tid: int) -> Callable[[], Awaitable[None]] | None:
    """Returns what the change must wait for, if anything."""
    recorded = (*guard.policy.workspaces, *guard.policy.git_dirs)
    if not any(is_within_any(path, recorded) for path in change.paths):
        return None
    found = _status(change.path)
    action = (
        Action.EXCHANGE
        if change.exchange
        else _ACTIONS.get(change.operation, Action.MODIFY if found else Action.CREATE)
    )
    replaced, file_type = _status(change.target) if change.target else None, stat.S_IFDIR * change.folder
    call = FileCall(action, change.path, found, tid, change.target, replaced, file_type)
    return partial(_keep, guard, observer, call) if observer.hear(call) else None


async def _keep(guard: Guard, observer: CallObserver, call: FileCall) -> None:
    if not (reason := await trio.to_thread.run_sync(observer.keep, call)):
        return
    actor, path = guard.processes.actor(call.tid), call.target if call.replaced and call.target else call.path
    program = os.path.basename(actor.process.argv[0]) if actor.process else tr("A process")
    request = FileRequest(
        operation=Operation.DELETE if call.action is Action.REMOVE else Operation.WRITE,
        risk_type=RiskType.DANGEROUS_COMMAND,
        severity=Severity.HIGH,
        message=tr(
            "{program} wants to destroy what {path} holds, and no copy can be kept.",
            program=printable(program),
            path=printable(path),
        ),
        explanation=reason,
        needs=(Need(Kind.WRITE, path),),
        actor=actor if actor.process else None,
        path=path,
    )
    await authorize(guard.broker, lambda: request)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
