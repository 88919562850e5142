"""Records an accept in the history before it writes, so that it can be taken back, also after it was killed.

All accepts of one draft count as one run. Its changes to a workspace are checkpoints, and the rest are steps.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.base.terms import ACCEPT_SESSION_PREFIX
from guardfs.core.known_hosts import endpoint_record, provenance
from guardfs.core.known_hosts.endpoints import HOME
from guardfs.core.known_hosts.tracking import may_name_hosts
from guardfs.core.restore import Place
from guardfs.git.layout import find_repository
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.files import file_state_in
from guardfs.history.changes.steps import Steps
from guardfs.history.checkpoints import keeper
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.journal import Claim
from guardfs.history.checkpoints.model import Change, Limits, parent_of
from guardfs.history.checkpoints.scanner import TooManyFilesError
from guardfs.history.drafts.plan import Plan
from guardfs.history.drafts.rewinding import note_accept
from guardfs.log.limits import undo_limits

TEMPORARY_NAME = ".guardfs-accept"
Note = Callable[[Place | None], None]


class Recording:
    def __init__(self, plan: Plan) -> None:
        draft, self._policy = plan.change_set.draft, plan.change_set.policy
        self._session, self._command = ACCEPT_SESSION_PREFIX + draft.id, f"guardfs accept {draft.id}"
        self._runs = draft.runs
        self._histories: list[tuple[History, list[str]]] = []
        self._unkept: dict[str, str] = {}
        steps = [*plan.steps, *(step for each in plan.repositories for step in each.steps)]
        with ExitStack() as stack:
            # What a sandbox wrote makes no host known, however late it lands.
            provenance.begin_run(self._policy.workspaces, self._policy.git_dirs)
            stack.callback(provenance.end_run, self._policy.git_dirs)
            endpoint_record.watch([HOME, *self._policy.workspaces])
            stack.callback(endpoint_record.settle)
            for path in (step.path for step in steps if step.new and not step.new.is_folder):
                if not is_within_any(path, self._policy.workspaces) and may_name_hosts(path, self._policy.home):
                    provenance.note_write(path)
            store = stack.enter_context(closing(Steps()))
            self._copies = stack.enter_context(closing(Copies(store, self._session, undo_limits(self._policy))))
            for workspace in filter(os.path.isdir, draft.workspaces):
                with suppress(TooManyFilesError):  # its changes become steps
                    self._begin(stack, workspace, steps)
            self._stack = stack.pop_all()
        self.way_back = f"guardfs {'rewind' if self._histories else 'undo --session'} {self._session}"

    def close(self) -> None:
        with suppress(StorageError):  # on a full disk the journal stays, and the next scan reads it
            self._stack.close()

    @contextmanager
    def of(self, step: Change) -> Iterator[Note]:
        """Keeps what a step replaces. Call the result just before the change, with the file that was built."""
        if cause := self._unkept.get(step.path):
            raise StorageError(tr("guardfs cannot keep a copy of what is there now, because {cause}", cause=cause))
        if journal := next((each.journal for each, roots in self._histories if is_within_any(step.path, roots)), None):
            journal.add(f"{parent_of(step.path)}/{TEMPORARY_NAME}", claim := Claim(Command()))

            def claim_path(_: Place | None) -> None:
                journal.add(step.path, claim)
                journal.touch()

            yield claim_path
            return
        record = self._copies.take(step.path)
        if record.lacks_copy and not is_in_rebuildable(step.path):
            cause = tr("it does not fit within `max_megabytes` under [undo]")
            raise StorageError(tr("guardfs cannot keep a copy of what is there now, because {cause}", cause=cause))

        def add_step(built: Place | None) -> None:
            changed = record.before._replace(mode=step.new.mode) if record.before and step.new else None
            record.after = file_state_in(*built) if built else changed
            self._copies.add([record])

        try:
            yield add_step
        except (OSError, StorageError):
            self._copies.remove([record])
            raise

    def _begin(self, stack: ExitStack, workspace: str, steps: Sequence[Change]) -> None:
        session, history = self._session, stack.enter_context(closing(History(workspace)))
        stack.enter_context(history.locked())
        first = history.timeline.start_of(session)
        limits, repository = (
            Limits.from_table(self._policy.section("checkpoints")),
            find_repository(workspace, self._policy.home),
        )
        start = history.begin_run(session, self._command, repository, limits, is_heard=True)
        stack.callback(self._end, history)
        note_accept(history, self._runs, session)
        if first:
            history.timeline.begin_run(session, self._command, first._replace(time=time.time()), is_heard=True)
        self._histories.append((history, roots := history.roots(start.git_dirs)))
        replaced = (path for path, old, _ in steps if old and old.is_file and is_within_any(path, roots))
        listed = {path: entry for path in replaced if (entry := history.entries.at(path, start.state))}
        for path, entry in keeper.lacking(history, listed).items():
            if not is_in_rebuildable(path) or keeper.fits(history, entry.size):
                self._unkept |= keeper.keep(history, session, {path: entry})

    def _end(self, history: History) -> None:
        is_recorded = False
        try:
            history.end_run(self._session)
            is_recorded = True
        finally:
            if history.journal:
                history.journal.close(is_recorded)
