"""Notices when a run deletes many files or damages the repository."""

from collections.abc import Callable, Sequence

from guardfs.base.rebuildable import DELETED_UNASKED
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.edits import net_changes
from guardfs.history.checkpoints.history import History, covered
from guardfs.history.checkpoints.model import Change, Checkpoint, Entry, Gap, State, leaves

MANY_FILES = 10


class Losses:
    """One run's losses in one workspace. It alerts at most once for each checkpoint."""

    def __init__(self, history: History, session: str, alert: Callable[[str], None]) -> None:
        self.alerted: str | None = None  # the id of the checkpoint that the last alert named
        self._history, self._session, self._alert = history, session, alert

    def alert_if_destructive(self, before: Checkpoint, state: State) -> None:
        if self.alerted == before.id or before.state.checksum == state.checksum:
            return
        if not self._history.edits.has_deletion(self._session, before.number):
            return
        changes = leaves(covered(net_changes(self._history.edits.of(self._session, before.number))))
        work = [change for change in changes if self._history.is_work(change.path, before.git_dirs)]
        moved = {change.new.digest for change in work if change.new and not change.old}
        deleted = sum(entry.digest not in moved for entry in deleted_work(self._without_own_output(work)))
        # A checkout or a rebase deletes files too, but git has those.
        head_logs = [f"{each}/{name}" for each in before.git_dirs for name in ("logs/HEAD", "reftable/tables.list")]
        has_moved_head = any(change.path in head_logs for change in changes)
        lost_git_files = any(not change.new for change in set(changes) - set(work))
        is_damaged = lost_git_files and self.is_damaged(before, state)
        if is_damaged or (deleted >= MANY_FILES and not has_moved_head):
            self.alerted = before.id
            self._alert(reports.destruction(before, deleted, is_damaged))

    def _without_own_output(self, changes: Sequence[Change]) -> Sequence[Change]:
        """Leaves out the files that the run itself made, in a folder such as `htmlcov`."""
        output = {
            change.path
            for change in changes
            if not DELETED_UNASKED.isdisjoint(change.path.removeprefix(self._history.workspace).split("/")[:-1])
        }
        if output:
            output -= {each.path for each in net_changes(self._history.edits.of(self._session)) if each.old}
        return [change for change in changes if change.path not in output]

    def is_damaged(self, before: Checkpoint, state: State) -> bool:
        """Whether the run has damaged the repository since a checkpoint."""
        return has_damaged_repository(self._history, self._session, before, state)


def has_damaged_repository(history: History, session: str, before: Checkpoint, state: State) -> bool:
    if before.state.checksum == state.checksum:
        return False
    from guardfs.history.git_damage import RecordedRepository, breaks_jujutsu, damage_between

    deleted = [change.path for change in net_changes(history.edits.of(session, before.number)) if not change.new]
    if breaks_jujutsu(history.workspace, deleted):
        return True
    if not before.git_dirs or all(history.is_work(path, before.git_dirs) for path in deleted):
        return False
    states = (history.entries.all_at(each) for each in (before.state, state))
    then, now = (RecordedRepository(before.git_dirs, each, history.read) for each in states)
    return bool(damage_between(then, now))


def deleted_work(changes: Sequence[Change]) -> list[Entry]:
    """What was deleted, without build output."""
    return [old for _, old, new in changes if old and not new and old.gap != Gap.OUTPUT]
