"""Tells the history of each change that the overlay makes in a workspace, as the listener does for native folders."""

import os
import stat
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from guardfs.base.paths import is_within_any
from guardfs.base.terms import Operation
from guardfs.core.approval.authorize import authorize
from guardfs.core.approval.changes import Change
from guardfs.core.syscalls.file_calls import Action, CallObserver, FileCall
from guardfs.core.syscalls.requests import loss_request
from guardfs.runtime.guard import Guard

_ACTIONS = {
    Operation.DELETE: Action.REMOVE,
    Operation.RENAME: Action.RENAME,
    Operation.LINK: Action.LINK,
    Operation.METADATA: Action.SET_MODE,
}


def hear_change(
    guard: Guard, observer: CallObserver, change: Change, tid: int, is_further_step: bool
) -> Callable[[], Awaitable[None]] | None:
    """Returns what the change must wait for, if anything."""
    recorded = (*guard.policy.workspaces, *guard.policy.git_dirs)
    if not (is_within_any(change.path, recorded) or (change.target and is_within_any(change.target, recorded))):
        return None
    found = _status(change.path)
    action = (
        Action.EXCHANGE
        if change.exchange
        else _ACTIONS.get(change.operation, Action.MODIFY if found else Action.CREATE)
    )
    replaced, file_type = _status(change.target) if change.target else None, stat.S_IFDIR * change.folder
    call = FileCall(
        action,
        change.path,
        found,
        tid,
        change.target,
        replaced,
        file_type,
        on_overlay=True,
        is_further_step=is_further_step,
    )
    return partial(_keep, guard, observer, call) if observer.hear(call) else None


async def _keep(guard: Guard, observer: CallObserver, call: FileCall) -> None:
    if reason := await trio.to_thread.run_sync(observer.keep, call):
        request = loss_request(call, guard.processes.actor(call.tid), reason)
        await authorize(guard.broker, lambda: request)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
