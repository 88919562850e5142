"""Wires checkpoints into a run: when they are taken, and what the agent may ask."""

import math
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import trio

from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import Severity
from guardfs.base.text import say
from guardfs.base.wire import Message
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.questions import Question
from guardfs.core.approval.server import Connection
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.open_files import open_for_writing
from guardfs.git.layout import find_repository
from guardfs.hints.agents import find_agent
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.model import Limits
from guardfs.history.checkpoints.observer import WriteObserver
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.progress import now_and_then
from guardfs.runtime.guard import Guard
from guardfs.runtime.run.overlay_writes import hear_change
from guardfs.runtime.run.survey import Findings

_LONGEST_HOLD_SECONDS = 1.5
_SILENT_WAIT_SECONDS = 0.3


@asynccontextmanager
async def checkpointing(guard: Guard, found: Findings) -> AsyncIterator[None]:
    """Takes the first checkpoint before the block, and the last after it. An agent may start beside a slow one."""
    token = trio.lowlevel.current_trio_token()

    def publish(event: str, text: str) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(guard.broker.publish, {"event": event, "text": text})

    def show_progress(done: int, total: int) -> None:
        if is_beside and guard.exit_status is None and not any(each.is_awaited for each in recorders):
            return  # it would only disturb the agent's screen
        publish("progress", tr("taking the first checkpoint: {done} of {total} files", done=done, total=total))

    policy = guard.policy
    commands, alert = Commands(), partial(publish, "alert")
    open_files = (lambda: open_for_writing(guard.processes.init_pid)) if guard.facts.exec_gate else None

    def new_recorder(workspace: str) -> Recorder:
        dirty = found.dirty.get(workspace)
        return Recorder(workspace, guard.session, alert, open_files, commands, guard.records.is_overwritten, dirty)

    recorders = [new_recorder(workspace) for workspace in policy.workspaces]
    limits = Limits.from_table(policy.section("checkpoints"))

    def begin(recorder: Recorder) -> None:
        repository = find_repository(recorder.workspace, policy.home)
        early = found.scans.pop(recorder.workspace, None)
        recorder.begin(shlex.join(guard.command), repository, limits, now_and_then(show_progress), early)

    def record_workspace(folder: str) -> None:
        if all(each.workspace != folder for each in recorders):
            begin(recorder := new_recorder(folder))
            recorders.append(recorder)
            guard.recorders.append(recorder)

    async def begin_all() -> None:
        try:
            for recorder in list(recorders):
                await trio.to_thread.run_sync(begin, recorder)
                while recorder.notices and not is_beside:  # or else the summary has them
                    say(notice := next(iter(recorder.notices)))
                    del recorder.notices[notice]
        finally:
            begun.set()

    begun, is_beside = trio.Event(), False
    guard.nursery.start_soon(begin_all)
    try:
        with trio.move_on_after(_LONGEST_HOLD_SECONDS if _may_start_beside(guard) else math.inf):
            await begun.wait()
        if is_beside := not begun.is_set():
            say(tr("The first checkpoint is still being taken. The agent's commands and edits will wait for it."))
        guard.recorders += recorders
        guard.record_workspace = record_workspace
        if open_files:
            recorded = (*policy.workspaces, *policy.git_dirs)
            observer = WriteObserver(recorders, commands, partial(_is_allowed_folder, policy), recorded)
            guard.call_observers.append(observer)
            guard.broker.recorders.append(observer.note_answer)
            guard.before_change = partial(hear_change, guard, observer)
        guard.ask_handlers |= {"checkpoints": partial(_list, guard), "rewind": partial(_rewind, guard)}
        guard.broker.annotators.append(partial(_note_copies, recorders))
        yield
    finally:
        with trio.CancelScope(shield=True):
            with trio.move_on_after(_SILENT_WAIT_SECONDS):
                await begun.wait()
            if is_beside and not begun.is_set():
                publish("progress", tr("finishing the first checkpoint before the run ends"))
            await begun.wait()
            for recorder in recorders:
                await trio.to_thread.run_sync(recorder.end)


def _may_start_beside(guard: Guard) -> bool:
    """Only an agent, whose commands the exec gate can tell and hold. Another program could race the listener."""
    return bool(guard.facts.exec_gate) and not guard.facts.unattended and find_agent(guard.command) is not None


def _is_allowed_folder(policy: Policy, path: str) -> bool:
    return is_within_any(path, policy.writable) and not policy.is_private(path)


def _note_copies(recorders: list[Recorder], question: Question) -> None:
    paths = [path for request in question.request.destructive_commands for path in request.discards]
    if paths and all(any(recorder.covers(path) for recorder in recorders) for path in paths):
        question.notes.append(tr("A checkpoint holds a copy, so `guardfs rewind` can bring it back."))
        if question.request.severity is Severity.HIGH and len(question.request.needs) == 1:
            question.request = replace(question.request, severity=Severity.MEDIUM)


def _workspace(guard: Guard, message: Message) -> str:
    folder, workspaces = message.get("cwd"), guard.policy.workspaces
    holding = [each for each in workspaces if isinstance(folder, str) and is_within(folder, each)]
    return max(holding, key=len, default=workspaces[0])


async def _list(guard: Guard, message: Message, connection: Connection) -> Message:
    from guardfs.history.checkpoints.requests import listed

    return await trio.to_thread.run_sync(listed, _workspace(guard, message))


async def _rewind(guard: Guard, message: Message, connection: Connection) -> Message:
    from guardfs.history.checkpoints.requests import RewindRequest

    wish = await trio.to_thread.run_sync(RewindRequest, _workspace(guard, message), guard.policy, message)
    if message.get("dry_run") is True or not wish.plan.steps:
        return wish.reply()
    answer = await decide(guard.broker, wish.request(guard.processes.actor(connection.pid)))
    return await trio.to_thread.run_sync(wish.carry_out, answer)
