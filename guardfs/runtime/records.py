"""A guard's records: the log, the watcher's reports of escapes, and the copies for undo."""

import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import trio

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import Operation, Outcome, Scope
from guardfs.base.wire import Message
from guardfs.core.approval.changes import Change, ChangeObserver
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import CommandRequest
from guardfs.core.known_hosts.tracking import tracking_provenance
from guardfs.core.sandbox.plan import Kind
from guardfs.history.eviction import prune
from guardfs.log.run_log import RunLog
from guardfs.log.store import Log, Row
from guardfs.watch.watcher import Watcher

if TYPE_CHECKING:
    from guardfs.history.changes.recorder import UndoRecorder
    from guardfs.runtime.guard import Guard

_PRUNE_EVERY = 20_000  # rows


class Records(ChangeObserver):
    """Records while its block runs."""

    def __init__(self, guard: "Guard") -> None:
        self._guard = guard
        self._token = trio.lowlevel.current_trio_token()
        self._log = Log()
        facts = {
            "unattended": guard.facts.unattended,
            "network": guard.facts.network,
            "draft": guard.facts.draft or None,
        }
        self.run_log = RunLog(self._log, guard.session, guard.command, guard.policy.workspaces, self._stored, **facts)
        names = guard.plan.watched_only if guard.plan else ()
        mounts = guard.plan.mounts if guard.plan and guard.facts.exec_gate else ()
        heard = [mount.path for mount in mounts if mount.kind in (Kind.NATIVE, Kind.LAYER)]
        self._watcher = Watcher(guard.policy, self._escaped, self._warn, names, self._content_at_start, heard)
        self._undo_recorder: UndoRecorder | None = None
        self._pruner = threading.Thread(target=self._start_log_and_prune, daemon=True)
        self._has_threads = self._closing = self._has_ended = False
        self._provenance = ExitStack()
        self._rows = 0
        self._escapes: set[str] = set()
        self._has_let_through = self._has_approved = False
        self._warnings: dict[str, None] = {}

    async def __aenter__(self) -> "Records":
        self._guard.broker.recorders.append(self.run_log.record)
        self._guard.broker.annotators.append(self.annotate)
        self._provenance.enter_context(
            tracking_provenance(self._guard.policy, self._guard.broker, self._guard.report_fault)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        self.start()
        with trio.CancelScope(shield=True), self._provenance:
            if self._undo_recorder is not None:
                await self._undo_recorder.close()
            async with trio.open_nursery() as nursery:  # both mostly wait for the disk
                nursery.start_soon(trio.to_thread.run_sync, self._provenance.pop_all().close)
                await trio.to_thread.run_sync(self._finish)

    def start(self) -> None:
        """Begins the watcher's first look, the log's first row and pruning, in threads."""
        if not self._has_threads:
            self._has_threads = True
            self._watcher.start()
            self._pruner.start()

    def follow_changes(self) -> None:
        self._watcher.follow()

    def is_overwritten(self, path: str) -> bool:
        return self._watcher.expected.is_overwritten(path)

    async def keep(self, change: Change) -> None:
        await self._undo().files.keep(change)

    def begin(self, change: Change) -> None:
        self._watcher.expected.begin(change)
        self._undo().files.begin(change)

    def end(self, change: Change, inode: int = 0) -> None:
        self._undo().files.end(change, inode)
        self._watcher.expected.end(change)

    def before_write(self, fd: int) -> None:
        self._undo().files.before_write(fd)

    def after_write(self, fd: int) -> None:
        self._undo().files.after_write(fd)

    def annotate(self, question: Question) -> None:
        self._undo().annotate(question)

    async def keep_discards(self, request: CommandRequest) -> None:
        await self._undo().keep_discards(request, self._show_progress)

    def log_end(self, **details: object) -> None:
        """Writes the guard's last row, once."""
        if self._has_ended:
            return
        self._has_ended = True
        try:
            counts = {"refused": self._guard.broker.refusal_count, "escapes": len(self._escapes)}
            self.run_log.note("ended", status=self._guard.exit_status, **counts, **details)
        except GuardfsError as error:
            self._tell(str(error))

    def warnings(self) -> list[str]:
        """Call this once the guard's work has ended."""
        notices = (notice for recorder in self._guard.recorders for notice in recorder.notices)
        of_undo = self._undo_recorder.summary() if self._undo_recorder else ()
        return [*notices, *self._warnings, *of_undo, *self._guard.faults]

    def has_news(self, to_a_person: bool) -> bool:
        """Whether the short form of the review may have anything to say."""
        if self._guard.broker.refusal_count or self._escapes or self._has_let_through:
            return True
        if self._has_approved and to_a_person:
            return True
        return any(each.has_lost_something or (to_a_person and each.changes) for each in self._guard.recorders)

    def _content_at_start(self, path: str) -> bytes | None:
        contents = (recorder.content_at_start(path) for recorder in self._guard.recorders)
        return next((content for content in contents if content is not None), None)

    def _undo(self) -> "UndoRecorder":
        if self._undo_recorder is None:
            from guardfs.history.changes.recorder import UndoRecorder

            guard = self._guard
            self._undo_recorder = UndoRecorder(
                guard.session, guard.policy, guard.nursery, guard.broker.updated, guard.recorders
            )
        return self._undo_recorder

    def _start_log_and_prune(self) -> None:
        try:
            self.run_log.start()
            prune(self._guard.policy, lambda: not self._closing)
        except GuardfsError as error:
            self._tell(str(error))

    def _finish(self) -> None:
        self._watcher.stop()
        self._pruner.join()
        is_complete = all(recorder.is_complete for recorder in self._guard.recorders)
        self.log_end(warnings=self.warnings(), checkpoint_missing=not is_complete)
        self._log.close()

    def _stored(self, row: Row) -> None:
        self._publish({"event": "record", "record": row.to_json()})
        details = row.details
        if row.decision == Outcome.ALLOW:
            self._has_approved |= details.get("event") == "answered"
            self._has_let_through |= "number" in details  # of a command that an unattended run let through
            self._has_let_through |= "protected" in details and details.get("scope") == Scope.TASK
        self._rows += 1
        if not self._rows % _PRUNE_EVERY and not self._pruner.is_alive():
            self._pruner = threading.Thread(target=self._start_log_and_prune, daemon=True)
            self._pruner.start()

    def _escaped(self, path: str, operation: Operation) -> None:
        if self._guard.plan and self._guard.plan.layer_at(path):
            return  # the sandbox writes to its draft there, so this is the person's own change
        self._escapes.add(path)
        try:
            self.run_log.escape(path, operation)
        except GuardfsError as error:
            self._tell(str(error))

    def _warn(self, text: str) -> None:
        self._tell(text)
        with suppress(GuardfsError):
            self.run_log.note("warning", text=text)

    def _tell(self, text: str) -> None:
        self._warnings[text] = None
        self._publish({"event": "warning", "text": text})

    def _show_progress(self, done: int, total: int) -> None:
        text = tr("keeping copies for undo: {done} of {total}", done=done, total=total)
        self._publish({"event": "progress", "text": text})

    def _publish(self, event: Message) -> None:
        """Any thread may call this."""
        if self._guard.broker.listeners:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._guard.broker.publish, event)
