"""Takes one workspace's checkpoints during a run, and notices when a command destroys much."""

import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.core.policy.contents import MAX_JUDGED_BYTES
from guardfs.git.layout import Repository
from guardfs.history.checkpoints import reports
from guardfs.history.checkpoints.dirty_names import DirtyNames
from guardfs.history.checkpoints.history import History, covered
from guardfs.history.checkpoints.model import Change, Checkpoint, Gap, Limits, Progress, State, leaves
from guardfs.history.checkpoints.scanner import TooManyFilesError
from guardfs.history.eviction import for_a_moment, thin
from guardfs.history.git_damage import RecordedRepository, damage_between
from guardfs.history.store import GoOn, SetAsideError, setting_aside_if_damaged

MANY_FILES = 10
_SHARING_SECONDS = 0.5  # commands closer together than this may share a checkpoint
_REST_FACTOR = 50  # and they do so only to keep checkpoints to this fraction of the time
_LONGEST_BURST = 5  # seconds for which such commands go on sharing one
_QUIET_SECONDS = 0.4


class Recorder:
    """Any thread may call it. A failure never stops a command: it goes to `notices`. `alert` may be called in any."""

    def __init__(self, workspace: str, session: str, alert: Callable[[str], None]) -> None:
        self.workspace = workspace
        self.start: Checkpoint | None = None
        self.changes: list[Change] = []  # of the whole run, once it has ended
        self.is_repository_damaged = False
        self.notices: dict[str, None] = {}
        self._session, self._alert = session, alert
        self._dirty = DirtyNames()
        self._history: History  # once the run has a start
        self._lost_starts = 0
        self._lock = threading.RLock()
        self._last: Checkpoint | None = None  # None while no checkpoints are taken
        self._end: Checkpoint | None = None
        self._command: str | None = None  # the latest, where the last checkpoint stands for it
        self._alerted: str | None = None
        self._taken_at = self._resting_until = self._command_at = -math.inf
        self._is_sound = True  # false from a failure until the next checkpoint
        self._was_clean = False  # when `is_due` last looked
        self._has_unsaved_scan = False  # a scan has seen changes that no checkpoint holds
        self._stopping = os.eventfd(0, os.EFD_CLOEXEC)
        self._monitor = threading.Thread(target=self._watch_for_losses, name="checkpoints", daemon=True)

    def begin(self, command: str, repository: Repository | None, limits: Limits, progress: Progress) -> None:
        def begin() -> None:
            self._history = History(self.workspace, self._dirty.watch)
            self.notices |= dict.fromkeys(filter(None, [self._history.warning]))
            self._dirty.first_scan()
            earlier = self._history.timeline.newest()
            self.start = self._last = self._history.begin_run(self._session, command, repository, limits, progress)
            self._dirty.first_scan_done()
            self._name_gaps(earlier, self.start)

        with self._trying():
            try:
                with setting_aside_if_damaged():
                    begin()
            except SetAsideError as error:
                self.notices[str(error)] = None
                self.start = self._last = None
                begin()
            self._monitor.start()

    def is_due(self) -> bool:
        """Whether a harmless command must wait for `before_command`. If not, `note_command` will do for it."""
        now = time.monotonic()
        is_in_burst = now - self._command_at < _SHARING_SECONDS and now - self._taken_at < _LONGEST_BURST
        self._was_clean = False
        if self._last is None or (is_in_burst and now < self._resting_until):
            return False
        with self._lock:
            if self._dirty.is_clean and not self._has_unsaved_scan:
                self._was_clean, self._taken_at = True, now
                return False
            return not (is_in_burst and self._dirty.has_new_folder())  # which may hold any number of files

    def note_command(self, command: str) -> None:
        self._command_at = time.monotonic()
        if self._was_clean:
            self._command = command

    def before_command(self, command: str) -> None:
        with self._trying():
            if self._last is None:
                return
            began, touched = time.monotonic(), self._dirty.take()
            if touched == {} and not self._has_unsaved_scan:
                self._command, self._command_at = command, began
                return
            last = self._last
            with self._history.locked():
                self._store_command()
                self._last = self._history.take(self._session, command, touched)
            self._has_unsaved_scan, self._is_sound = False, True
            self._alert_if_destructive(last, self._last.state)
            self._thin()
            self._taken_at = self._command_at = now = time.monotonic()
            self._resting_until = now + _REST_FACTOR * (now - began)

    def end(self) -> None:
        os.eventfd_write(self._stopping, 1)
        if self._monitor.is_alive():
            self._monitor.join()
        with self._trying():
            if self.start is not None and self._last is not None:
                with self._history.locked():
                    self._store_command()
                    end = self._end = self._history.end_run(self._session, self._dirty.take())
                    self.start = self._history.find(self._session)
                self.changes = covered(self._history.changes(self.start, end))
                self.is_repository_damaged = self._is_damaged(self.start, end.state)
                self._name_gaps(self.start, end)
                self._thin(for_a_moment())
        with self._lock:
            self._last = None
            if self._lost_starts:
                self.notices[reports.thinned(self._lost_starts)] = None
            if self.start is not None:
                self._history.close()
            self._dirty.close()
            os.close(self._stopping)

    @property
    def has_lost_something(self) -> bool:
        """Once the run has ended."""
        return self.is_repository_damaged or any(change.new is None for change in self.changes)

    def covers(self, path: str) -> bool:
        """Whether the latest checkpoint can bring back all that is at a path. It does not wait for one under way."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self.latest is not None and self._history.covers(path, self.latest)
        except GuardfsError:
            return False
        finally:
            self._lock.release()

    @property
    def latest(self) -> Checkpoint | None:
        """None unless it is known to be up to date."""
        return self._last if self._is_sound else None

    def holds(self, path: str) -> bool:
        """Like `covers`, but it first takes a checkpoint if anything has changed since the last."""
        with self._lock:
            if self._last is not None:
                self.before_command(self._command or self._last.command or "")
            return self.covers(path)

    def content_at_start(self, path: str) -> bytes | None:
        """It also works after `end`."""
        if self.start is None or not is_within(path, self.workspace):
            return None
        with suppress(GuardfsError), closing(History(self.workspace)) as history:
            entry = history.entries.at(path, self.start.state)
            return entry and history.read(entry, MAX_JUDGED_BYTES)
        return None

    def can_take_back(self, path: str) -> bool:
        if self.start is None or self._end is None or not is_within(path, self.workspace):
            return False
        with suppress(GuardfsError), closing(History(self.workspace)) as history:
            return history.covers(path, self.start) and history.covers(path, self._end)
        return False

    @contextmanager
    def _trying(self) -> Iterator[None]:
        with self._lock:
            try:
                with setting_aside_if_damaged():
                    yield
            except TooManyFilesError as error:
                self._last = None
                self.notices[str(error)] = None
            except (GuardfsError, OSError) as error:
                self._dirty.distrust()
                self._is_sound = False
                self.notices[tr("A checkpoint is missing: {cause}", cause=error)] = None

    def _thin(self, go_on: GoOn = lambda: True) -> None:
        self._lost_starts += thin(self._history, go_on)

    def _store_command(self) -> None:
        if self._command is not None and self._last is not None:
            self._history.name_command(self._session, self._command)
            self._command = None

    def _name_gaps(self, earlier: Checkpoint | None, checkpoint: Checkpoint) -> None:
        """Each is named once, by the run that first meets it."""
        if earlier is None or earlier.state.checksum != checkpoint.state.checksum:
            known = self._history.entries.gaps(earlier.state) if earlier else {}
            gaps = self._history.gaps(checkpoint).items()
            new = {path: entry for path, entry in gaps if entry.gap != Gap.REBUILDABLE and path not in known}
            self.notices |= dict.fromkeys(reports.gap_lines(new, self.workspace))

    def _watch_for_losses(self) -> None:
        stopping = select.poll()
        stopping.register(self._stopping, select.POLLIN)
        if stopping.poll(_QUIET_SECONDS * 1000):
            return
        with self._lock:
            self._dirty.start()
        while True:
            with self._trying():
                self._dirty.collect()
                if self._last is not None and self._may_have_lost_much():
                    self._has_unsaved_scan = True  # in case it fails
                    state = self._history.scan(self._dirty.take(), self._last.git_dirs)
                    self._has_unsaved_scan = state.checksum != self._last.state.checksum
                    self._alert_if_destructive(self._last, state)
            if not self._dirty.wait(self._stopping) or stopping.poll(_QUIET_SECONDS * 1000):
                return

    def _may_have_lost_much(self) -> bool:
        """Spares the scan, and its copies, while files are merely being written."""
        if self._last is None or self._alerted == self._last.id:
            return False
        if self._dirty.has_missed_names:
            return True
        listing, touched = self._history.entries.listing, self._dirty.names.items()
        return any(not os.path.lexists(f"{top}/{name}") for top, names in touched for name in listing(top, names))

    def _alert_if_destructive(self, before: Checkpoint, state: State) -> None:
        if self._alerted == before.id or before.state.checksum == state.checksum:
            return
        changes = leaves(covered(self._history.entries.changes(before.state, state)))
        work = [change for change in changes if self._history.is_work(change.path, before.git_dirs)]
        moved = {change.new.digest for change in work if change.new and not change.old}
        deleted = sum(not change.new and change.old is not None and change.old.digest not in moved for change in work)
        # A checkout or a rebase deletes files too, but git has those.
        has_moved_head = any(change.path == f"{each}/logs/HEAD" for change in changes for each in before.git_dirs)
        lost_git_files = any(not change.new for change in set(changes) - set(work))
        is_damaged = lost_git_files and self._is_damaged(before, state)
        if is_damaged or (deleted >= MANY_FILES and not has_moved_head):
            self._alerted = before.id
            self._alert(reports.destruction(before, deleted, is_damaged))

    def _is_damaged(self, before: Checkpoint, state: State) -> bool:
        if not before.git_dirs or before.state.checksum == state.checksum:
            return False
        entries, read = self._history.entries, self._history.read
        changes = entries.changes(before.state, state)
        if not any(not each.new and not self._history.is_work(each.path, before.git_dirs) for each in changes):
            return False
        then, now = (RecordedRepository(before.git_dirs, entries.all_at(each), read) for each in (before.state, state))
        return bool(damage_between(then, now))
