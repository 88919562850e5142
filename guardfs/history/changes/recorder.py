"""Undo's part in a running guard: it keeps what changes and commands destroy, and says when it cannot."""

import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import trio

from guardfs.base.kernel import pidfd_open
from guardfs.base.language import tr
from guardfs.base.text import printable, shortened
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import CommandRequest, Request
from guardfs.core.policy.verdicts import Policy
from guardfs.history.changes.command_recorder import CommandRecorder, Stakes
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.file_recorder import FileRecorder
from guardfs.history.changes.polling import changed_and_still
from guardfs.history.changes.steps import Step, Steps
from guardfs.history.progress import now_and_then
from guardfs.log.limits import undo_limits

if TYPE_CHECKING:
    from guardfs.history.checkpoints.recorder import Recorder

_LOOKED_UP = 50  # paths, while a question waits
_GLANCE_SECONDS = 0.01
_NAMED = 3


class UndoRecorder:
    """`updated` shows a changed question to its approvers again.

    What the checkpoints of `recorders` can bring back is not called lost.
    """

    def __init__(
        self,
        session: str,
        policy: Policy,
        nursery: trio.Nursery,
        updated: Callable[[Question], None],
        recorders: Sequence["Recorder"] = (),
    ) -> None:
        self._recorders = recorders
        self._copies = Copies(Steps(), session, undo_limits(policy))
        self.files = FileRecorder(self._copies)
        self._commands = CommandRecorder(self._copies, policy)
        self._nursery = nursery
        self._updated = updated
        self._settling = trio.Lock()
        self._running: dict[Hashable, tuple[CommandRequest, list[Step]]] = {}

    def annotate(self, question: Question) -> None:
        if path := self.files.cannot_keep(question.request):
            question.notes.append(_cannot_be_undone([path]))
        elif self._copies.would_overfill(self.files.size_at_stake(question.request)):
            question.notes.append(_store_is_full())
        for request in question.request.destructive_commands:
            if (stakes := self._commands.glance(request, _GLANCE_SECONDS)) is not None:
                question.notes += self._notes(stakes)
            else:
                question.notes.append(checking := tr("Still checking whether this can be taken back."))
                self._nursery.start_soon(self._annotate_later, question, request, checking)

    async def keep_discards(self, request: CommandRequest, report: Callable[[int, int], None]) -> None:
        """`report` hears, in a thread, how many names of how many are kept."""
        key = request.actor.identity if request.actor else object(), request.discards
        if key in self._running:  # `mv` comes here for each file that it makes
            return
        with trio.CancelScope(shield=True):
            steps = await trio.to_thread.run_sync(self._commands.keep, request, now_and_then(report))
        self._running[key] = request, steps
        self._nursery.start_soon(self._settle_after, request, steps, key)

    async def close(self) -> None:
        """Call this once the overlay and the commands have ended."""
        while self._running:
            await self._settle(next(iter(self._running)))
        async with self._settling:
            await trio.to_thread.run_sync(self._close)

    def summary(self) -> list[str]:
        missed = [path for path in self._copies.missed if not any(each.can_take_back(path) for each in self._recorders)]
        dropped = [group.path for group in self._copies.dropped]
        lines = [_cannot_be_undone(missed)] if missed else []
        if dropped:
            lines.append(tr("For lack of room, the undo store dropped its copies of: {paths}", paths=_named(dropped)))
        return [*lines, *map(printable, self._copies.troubles)]

    def _close(self) -> None:
        self.files.close()
        self._copies.close()
        self._copies.steps.close()

    async def _annotate_later(self, question: Question, request: CommandRequest, checking: str) -> None:
        stakes = await trio.to_thread.run_sync(self._commands.survey, request, abandon_on_cancel=True)
        question.notes.remove(checking)
        question.notes += self._notes(stakes)
        self._updated(question)

    def _notes(self, stakes: Stakes) -> list[str]:
        first, rest = stakes.beyond[:_LOOKED_UP], stakes.beyond[_LOOKED_UP:]
        lost = [path for path in first if not any(each.covers(path) for each in self._recorders)]
        return _notes(stakes._replace(beyond=lost + rest), self._copies)

    async def _settle_after(self, request: CommandRequest, steps: list[Step], key: Hashable) -> None:
        if request.pid is None:
            await changed_and_still([step.path for step in steps])
        else:
            with suppress(OSError):
                process = pidfd_open(request.pid)
                try:
                    await trio.lowlevel.wait_readable(process)
                finally:
                    os.close(process)
        await self._settle(key)

    async def _settle(self, key: Hashable) -> None:
        with trio.CancelScope(shield=True):
            async with self._settling:
                if key in self._running:
                    await trio.to_thread.run_sync(self._commands.settle, *self._running.pop(key))


def notes_with_no_guard(request: Request, policy: Policy) -> list[str]:
    copies = Copies(Steps(), "", undo_limits(policy))
    return [
        note
        for part in request.destructive_commands
        for note in _notes(CommandRecorder(copies, policy).survey(part), copies)
    ]


def keep_with_no_guard(request: Request, session: str, policy: Policy) -> None:
    """For a hook that ends before its command starts. The steps stay open, so undo brings back only what is gone."""
    with closing(Steps()) as steps, closing(Copies(steps, session, undo_limits(policy))) as copies:
        for part in request.destructive_commands:
            CommandRecorder(copies, policy).keep(part)


def _notes(stakes: Stakes, copies: Copies) -> list[str]:
    if stakes.beyond:
        return [_cannot_be_undone(stakes.beyond)]
    return [_store_is_full()] if copies.would_overfill(stakes.size) else []


def _store_is_full() -> str:
    return tr("This fills the undo store. Copies will be dropped: first of what a tool rebuilds, then the largest.")


def _cannot_be_undone(paths: list[str]) -> str:
    return tr("This cannot be undone, being too big to keep or unreadable: {paths}", paths=_named(paths))


def _named(paths: list[str]) -> str:
    return ", ".join(shortened(printable(path), 200) for path in paths[:_NAMED]) + (", …" if paths[_NAMED:] else "")
