"""Wires checkpoints into a run: when they are taken, what the agent may ask, and what the summary says."""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import trio

from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import Severity
from guardfs.base.text import printable, say
from guardfs.base.wire import Message
from guardfs.core.approval.authorize import decide
from guardfs.core.approval.questions import Question
from guardfs.core.approval.server import Connection
from guardfs.git.layout import find_repository
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.model import Counts, Limits
from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.requests import RewindRequest, listed
from guardfs.history.progress import now_and_then
from guardfs.runtime.guard import Guard

_LISTED_CHANGES = 8


@asynccontextmanager
async def checkpointing(guard: Guard) -> AsyncIterator[None]:
    """The first checkpoint is complete before the block begins, and the last is taken after it."""
    token = trio.lowlevel.current_trio_token()

    def publish(event: str, text: str) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(guard.broker.publish, {"event": event, "text": text})

    def show_progress(done: int, total: int) -> None:
        publish("progress", tr("taking the first checkpoint: {done} of {total} files", done=done, total=total))

    policy = guard.policy
    recorders = [Recorder(workspace, guard.session, partial(publish, "alert")) for workspace in policy.workspaces]
    limits = Limits.from_table(policy.section("checkpoints"))
    try:
        for recorder in recorders:
            repository = find_repository(recorder.workspace, policy.home)
            begin = partial(recorder.begin, shlex.join(guard.command), repository, limits, now_and_then(show_progress))
            await trio.to_thread.run_sync(begin)
            while recorder.notices:
                say(notice := next(iter(recorder.notices)))
                del recorder.notices[notice]
        guard.recorders += recorders
        guard.ask_handlers |= {"checkpoints": partial(_list, guard), "rewind": partial(_rewind, guard)}
        guard.broker.annotators.append(partial(_note_copies, recorders))
        guard.summary_parts.insert(0, lambda: [line for each in recorders for line in _summary(each, len(recorders))])
        yield
    finally:
        with trio.CancelScope(shield=True):
            for recorder in recorders:
                await trio.to_thread.run_sync(recorder.end)


def _note_copies(recorders: list[Recorder], question: Question) -> None:
    paths = [path for request in question.request.destructive_commands for path in request.discards]
    if paths and all(any(recorder.covers(path) for recorder in recorders) for path in paths):
        question.notes.append(tr("A checkpoint holds a copy, so `guardfs rewind` can bring it back."))
        if question.request.severity is Severity.HIGH and len(question.request.needs) == 1:
            question.request = replace(question.request, severity=Severity.MEDIUM)


def _summary(recorder: Recorder, workspaces: int) -> list[str]:
    counts, lines = Counts.of(recorder.changes), list(recorder.notices)
    if recorder.start is None:
        return lines
    where = printable(recorder.workspace) if workspaces > 1 else tr("the workspace")
    command = f"guardfs rewind {recorder.start.id}"
    if recorder.has_lost_something:
        lines.append(tr("In {folder}: {counts}.", folder=where, counts=reports.counted(counts) or tr("git only")))
        lines += reports.change_lines(recorder.changes, recorder.workspace, _LISTED_CHANGES)
        lines += ["  " + tr("The git repository has been damaged.")] if recorder.is_repository_damaged else []
        lines.append(tr("`{command}` takes that back.", command=command))
    elif any(counts) and os.isatty(2):
        changed = tr("In {folder}: {counts}.", folder=where, counts=reports.counted(counts))
        lines.append(f"{changed} {tr('`{command}` takes that back.', command=command)}")
    return lines


def _workspace(guard: Guard, message: Message) -> str:
    folder, workspaces = message.get("cwd"), guard.policy.workspaces
    holding = [each for each in workspaces if isinstance(folder, str) and is_within(folder, each)]
    return max(holding, key=len, default=workspaces[0])


async def _list(guard: Guard, message: Message, connection: Connection) -> Message:
    return await trio.to_thread.run_sync(listed, _workspace(guard, message))


async def _rewind(guard: Guard, message: Message, connection: Connection) -> Message:
    wish = await trio.to_thread.run_sync(RewindRequest, _workspace(guard, message), guard.policy, message)
    if message.get("dry_run") is True or not wish.plan.steps:
        return wish.reply()
    answer = await decide(guard.broker, wish.request(guard.processes.actor(connection.pid)))
    return await trio.to_thread.run_sync(wish.carry_out, answer)
