"""Records one workspace during a run: takes its checkpoints, and keeps what is about to be lost."""

import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.text import printable
from guardfs.core.policy.contents import MAX_JUDGED_BYTES
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.git.layout import Repository
from guardfs.history.checkpoints import keeper, reports
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.dirty_names import DirtyNames
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.git_data import GitData
from guardfs.history.checkpoints.history import EarlyScan, History
from guardfs.history.checkpoints.journal import HEARTBEAT_SECONDS, Claim
from guardfs.history.checkpoints.losses import Losses, deleted_work
from guardfs.history.checkpoints.model import MEGABYTE, Change, Checkpoint, Entry, Gap, Limits, Progress, State, leaves
from guardfs.history.checkpoints.scanner import TooManyFilesError, by_folder
from guardfs.history.checkpoints.writes import Writes, destroys
from guardfs.history.eviction import for_a_moment, thin
from guardfs.history.store import GoOn, SetAsideError, setting_aside_if_damaged

if TYPE_CHECKING:
    from guardfs.history.checkpoints.remedies import Remedy

_SHARING_SECONDS = 0.5  # commands closer together than this may share a checkpoint
_REST_FACTOR = 50  # and they do so only to keep checkpoints to this fraction of the time
_LONGEST_BURST = 5  # seconds for which such commands go on sharing one
_QUIET_SECONDS = 0.4
_SHORT_SCAN_SECONDS = 0.05
# The sooner a write is recorded, the sooner somebody else's next change to that file can be told from it.
_FIRST_LOOK_SECONDS = 0.005
_FEW_CLAIMS = 32  # more are recorded only once the run has stopped writing
_WRITES_REST_FACTOR = 4


class Recorder:
    """Any thread may call it. A failure never stops a command: it goes to `notices`. `alert` may be called in any.

    `open_files` gives the paths that the run has open for writing. Without it, the run's writes are not heard.
    `is_overwritten` tells whether somebody else has changed a file since the overlay did.
    """

    def __init__(
        self,
        workspace: str,
        session: str,
        alert: Callable[[str], None],
        open_files: Callable[[], set[str]] | None = None,
        commands: Commands | None = None,
        is_overwritten: Callable[[str], bool] = lambda path: False,
        dirty: DirtyNames | None = None,
    ) -> None:
        self.workspace = workspace
        self.start: Checkpoint | None = None
        self.changes: list[Change] = []  # of the whole run, once it has ended
        self.is_repository_damaged = False
        self.notices: dict[str, None] = {}
        self._session, self._alert = session, alert
        self.commands = commands or Commands()
        self._open_files, self._is_overwritten = open_files, is_overwritten
        self._writes: Writes | None = None
        self._roots: Sequence[str] = ()
        self._prefixes: tuple[str, ...] = ()  # the roots, each ending in a slash
        self._has_claims, self._is_ending = threading.Event(), threading.Event()
        self._follower = threading.Thread(target=self._follow_writes, name="writes", daemon=True)
        self._has_lost_files = self._has_seen_deletion = self._is_follower_idle = False
        self._dirty = dirty or DirtyNames()
        self._history: History  # once the run has a start
        self._losses: Losses
        self._lock = threading.RLock()
        self._last: Checkpoint | None = None  # None while no checkpoints are taken
        self._end: Checkpoint | None = None
        self._command: str | None = None  # the latest, where the last checkpoint stands for it
        self._taken_at = self._resting_until = self._command_at = -math.inf
        self._is_sound = True  # false from a failure until the next checkpoint
        self._was_clean = False  # when `is_due` last looked
        self._has_unsaved_scan = False  # a scan has seen changes that no checkpoint holds
        self.has_begun = threading.Event()  # also after a failure
        self.is_awaited = False  # whether something has had to wait for that
        self._stopping = os.eventfd(0, os.EFD_CLOEXEC)
        self._monitor = threading.Thread(target=self._watch_for_losses, name="checkpoints", daemon=True)

    def begin(
        self,
        command: str,
        repository: Repository | None,
        limits: Limits,
        progress: Progress,
        early: EarlyScan | None = None,
    ) -> None:
        """`early` must have been watched by this recorder's `dirty`. It counts only if nothing has changed since."""

        def begin() -> None:
            self._history = History(self.workspace, self._dirty.watch)
            self._losses = Losses(self._history, self._session, self._alert)
            self.notices |= dict.fromkeys(filter(None, [self._history.warning]))
            scan = early if self._dirty.take() == {} else None
            earlier = self._history.timeline.newest()
            is_heard = self._open_files is not None
            self.start = self._last = self._history.begin_run(
                self._session, command, repository, limits, progress, is_heard, scan
            )
            self._roots = self._history.roots(self.start.git_dirs)
            self._prefixes = tuple(f"{root.rstrip('/')}/" for root in self._roots)
            self._writes = None
            if journal := self._history.journal:
                journal.is_overwritten = self._is_overwritten
                self._writes = Writes(self.workspace, journal, GitData(self.start.git_dirs))
            self._name_gaps(earlier, self.start)

        with ExitStack() as finishing, self._trying():
            finishing.callback(self.has_begun.set)
            try:
                with setting_aside_if_damaged():
                    begin()
            except SetAsideError as error:
                self.notices[str(error)] = None
                self.start = self._last = None
                begin()
            self._monitor.start()
            if self._writes:
                self._follower.start()

    def wait_until_begun(self) -> None:
        """An agent may start beside a slow first checkpoint, but its commands and its writes wait for it."""
        if not self.has_begun.is_set():
            self.is_awaited = True
            self.has_begun.wait()

    # Writes

    def records(self, path: str) -> bool:
        return self._writes is not None and f"{path}/".startswith(self._prefixes)

    def is_git_draft(self, path: str) -> bool:
        return (writes := self._writes) is not None and writes.git.is_draft(path)

    def is_git_lock(self, path: str) -> bool:
        return (writes := self._writes) is not None and writes.git.is_lock(path)

    def must_record_first(self, call: FileCall, command: Command) -> bool:
        """It never waits for a checkpoint."""
        try:
            return self._writes is not None and any(map(self.records, self._writes.unrecorded(call, command)))
        except GuardfsError:
            return True

    def record_first(self, call: FileCall, command: Command) -> str | None:
        """Records what a call is about to change, and keeps what it would destroy. Returns why, if it cannot."""
        failures = {call.path: tr("a checkpoint has failed")} if destroys(call, call.path) else {}
        with self._trying():
            if (writes := self._writes) is None or self._last is None:
                return None
            paths = list(filter(self.records, writes.unrecorded(call, command)))
            caches = list(filter(None, map(writes.cache_above, paths)))
            self._scan([*caches, *paths], caches, is_first=True)
            gaps = [self._history.entries.gaps_within(path) for path in paths if destroys(call, path)]
            lost = {
                path: entry for each in gaps for path, entry in each.items() if writes.needs_copy(path, entry, command)
            }
            removed = (
                [call.path]
                if call.action is Action.REMOVE
                else [call.target]
                if call.action is Action.RENAME and call.target
                else []
            )
            failures = keeper.keep(self._history, self._session, lost, removed, self._make_room) if lost else {}
        for path, cause in failures.items():
            return tr("No copy of {path} can be kept, because {cause}.", path=printable(path), cause=cause)
        return None

    def claim(self, call: FileCall, command: Command, is_asked: bool = False) -> None:
        if writes := self._writes:
            is_urgent = writes.claim(call, command, is_asked)
            if (is_urgent or (self._is_follower_idle and writes.journal.claims)) and not self._has_claims.is_set():
                self._has_claims.set()

    @property
    def has_unrecorded_writes(self) -> bool:
        return (writes := self._writes) is not None and bool(writes.journal.claims)

    def record_writes(self, in_new_folders: bool = True) -> None:
        """Records the writes that have finished."""
        with self._trying():
            if self._writes and self._last and (finished := self._finished(in_new_folders)):
                with self._history.locked():
                    self._dirty.discard(by_folder(finished))
                    if is_news := not all(map(self._has_come_and_gone, finished)):
                        self._scan(list(finished))
                    self._writes.journal.release(finished)
                self._has_seen_deletion |= is_news and not all(map(os.path.lexists, finished))

    def _has_come_and_gone(self, path: str) -> bool:
        """As a lock file does. No scan would find a change there."""
        return not os.path.lexists(path) and not self._history.entries.at(path, self._history.entries.current)

    def _finished(self, in_new_folders: bool = True) -> dict[str, Claim]:
        return self._writes.finished(self._open_files, in_new_folders) if self._writes and self._open_files else {}

    def _scan(self, paths: Sequence[str], cover: Sequence[str] = (), is_first: bool = False) -> State:
        assert self._last is not None and self._writes is not None
        self._dirty.discard(touched := by_folder(paths))
        self._has_unsaved_scan = True
        state = self._history.scan(
            touched, self._last.git_dirs, unlock=is_first, cover=cover, follow_links=not is_first
        )
        self._writes.set_caches(self._history.entries.caches())
        return state

    def _follow_writes(self) -> None:
        writes = self._writes
        assert writes is not None
        resting_until, pause = 0.0, _FIRST_LOOK_SECONDS
        while not self._is_ending.is_set():
            self._is_follower_idle = True  # before it looks at the claims, so that a new one is seen or wakes it
            self._is_follower_idle = not (writes.journal.claims or self._has_seen_deletion)
            if self._has_claims.wait(None if self._is_follower_idle else pause):
                self._is_follower_idle, pause = False, _FIRST_LOOK_SECONDS
                is_busy = writes.count() > _FEW_CLAIMS
                if self._is_ending.wait(HEARTBEAT_SECONDS if is_busy else pause):
                    return
                self._has_claims.clear()
            pause = min(2 * pause, HEARTBEAT_SECONDS) if writes.has_urgent_claims else HEARTBEAT_SECONDS
            writes.journal.touch()
            is_quiet = (now := time.monotonic()) - writes.heard_at > HEARTBEAT_SECONDS
            if now >= resting_until and (is_quiet or writes.count() <= _FEW_CLAIMS):
                began = time.thread_time()
                self.record_writes(in_new_folders=is_quiet)  # a new folder may yet turn out to be a cache
                resting_until = time.monotonic() + min(1, _WRITES_REST_FACTOR * (time.thread_time() - began))
                if is_quiet and self._has_seen_deletion:
                    self._check_deletions()

    def _check_deletions(self) -> None:
        self._has_seen_deletion = False
        with self._trying():
            if self._last is not None:
                self._losses.alert_if_destructive(self._last, self._history.entries.current)

    # Checkpoints

    def note_process(self, pid: int, command: str) -> None:
        """This process is about to start one of the agent's commands."""
        self.commands.note(pid, command)

    def is_due(self) -> bool:
        """Whether a harmless command must wait for `before_command`. If not, `note_command` will do for it."""
        if not self.has_begun.is_set():
            return True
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

    def is_surely_not_due(self) -> bool:
        """Like `not is_due()`, but false where that would wait for a scan."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return not self.is_due()
        finally:
            self._lock.release()

    def note_command(self, command: str) -> None:
        self._command_at = time.monotonic()
        if self._was_clean:
            self._command = command

    def before_command(self, command: str) -> None:
        self.wait_until_begun()
        with self._trying():
            if self._last is None:
                return
            began, finished = time.monotonic(), self._finished()
            touched = self._dirty.take()
            if touched is not None:
                for folder, names in by_folder(finished).items():
                    touched.setdefault(folder, set()).update(names)
                paths = (f"{folder}/{name}" for folder, names in touched.items() for name in names)
                if all(self.is_git_lock(path) and self._has_come_and_gone(path) for path in paths):
                    touched = {}  # all that `git status` leaves
            if touched == {} and not self._has_unsaved_scan:
                self._command = command
                self._rest(began)
                return
            last = self._last
            with self._history.locked():
                self._store_command()
                self._last = self._history.take(self._session, command, touched)
                if self._writes:
                    self._writes.journal.release(finished)
                    self._writes.set_caches(self._history.entries.caches())
            self._has_unsaved_scan, self._is_sound = False, True
            self._losses.alert_if_destructive(last, self._last.state)
            self._thin()
            self._rest(began)

    def _rest(self, began: float) -> None:
        self._taken_at = self._command_at = now = time.monotonic()
        self._resting_until = now + _REST_FACTOR * (now - began)

    def end(self) -> None:
        os.eventfd_write(self._stopping, 1)
        self._is_ending.set()
        self._has_claims.set()
        for thread in (self._monitor, self._follower):
            if thread.is_alive():
                thread.join()
        with self._trying():
            if self.start is not None and self._last is not None:
                with self._history.locked():
                    self._store_command()
                    end = self._end = self._history.end_run(self._session, self._dirty.take())
                    self.start = self._history.find(self._session)
                changes = self._history.changes_by(self._session, self.start.git_dirs)
                self._has_lost_files = bool(deleted_work(leaves(changes)))
                self.changes = changes
                self.is_repository_damaged = self._losses.is_damaged(self.start, end.state)
                self._name_gaps(self.start, end)
                self._thin(for_a_moment())
        with self._lock:
            self._last = None
            if self.start is not None and self._history.lost_starts:
                self.notices[reports.thinned(self._history.lost_starts)] = None
            if writes := self._writes:
                self._writes = None
                writes.close(is_recorded=self._end is not None)
            if self.start is not None:
                self._history.close()
            self._dirty.close()
            os.close(self._stopping)

    @property
    def is_complete(self) -> bool:
        """Whether the run's last checkpoint was taken."""
        return self._end is not None

    @property
    def has_lost_something(self) -> bool:
        """Once the run has ended."""
        return self.is_repository_damaged or self._has_lost_files

    def covers(self, path: str, is_promised: bool = False) -> bool:
        """Whether all that is at a path has a copy, or will get one before it goes. It waits for no checkpoint.

        What the run itself made gets one only from a command that is let through on that promise.
        """
        if not self._lock.acquire(timeout=_SHORT_SCAN_SECONDS):
            return False
        try:
            if self.latest is None or not is_within_any(path, self._roots):
                return False
            is_in_store = self._history.timeline.get(self.latest.id) is not None
            if not is_in_store or any(is_within(path, cache) for cache in self._history.entries.caches()):
                return False
            lacking = self._lacking(path)
            if not is_promised and any(self._history.edits.is_by(self._session, *each) for each in lacking.items()):
                return False
            size, are_files = (
                sum(each.size for each in lacking.values()),
                all(each.is_file for each in lacking.values()),
            )
            return not lacking or (self._writes is not None and are_files and keeper.fits(self._history, size))
        except GuardfsError:
            return False
        finally:
            self._lock.release()

    def _lacking(self, path: str) -> dict[str, Entry]:
        gaps = keeper.lacking(self._history, self._history.entries.gaps_within(path))
        return {each: entry for each, entry in gaps.items() if entry.gap != Gap.REBUILDABLE}

    def is_excused(self, path: str) -> bool:
        """Whether a path is, or lies in, a folder that was a cache when the run began."""
        return self._writes is not None and self._writes.is_excused(path)

    @property
    def has_failed_to_start(self) -> bool:
        """Whether there is no first checkpoint, as on a full disk or above `max_files`."""
        return self.start is None

    @property
    def latest(self) -> Checkpoint | None:
        """None unless it is known to be up to date."""
        return self._last if self._is_sound else None

    def holds(self, path: str) -> bool:
        """Like `covers`, but it first takes a checkpoint if anything has changed, and makes room.

        A cache that has appeared there during the run is copied too, since the agent may have planted its sign.
        """
        with self._trying():
            if self._last is None or not is_within_any(path, self._roots):
                return False
            self.before_command(self._command or self._last.command or "")
            if (writes := self._writes) and path != self.workspace:
                near = (each for each in writes.caches if is_within(each, path) or is_within(path, each))
                if new := [each for each in near if not writes.is_excused(each)]:
                    self._scan(new, new)
                if not keeper.fits(self._history, size := sum(entry.size for entry in self._lacking(path).values())):
                    self._make_room(size)
            # A command on the whole workspace, such as git's, seldom destroys its large files. Each is kept as it goes.
            return self.covers(path, is_promised=True) or bool(writes and path == self.workspace and self.latest)
        return False

    def holds_own_work(self, path: str) -> bool:
        """Whether all at a path is as this run wrote it, and has a copy already or is a cache. It may block."""
        with self._trying():
            if self._last is None or not is_within_any(path, self._roots):
                return False
            self.before_command(self._command or self._last.command or "")
            entries, edits, paths = self._history.entries, self._history.edits, [path]
            state = entries.current
            for each in paths:
                if (entry := entries.at(each, state)) is None or entry.gap not in (Gap.NONE, Gap.REBUILDABLE):
                    return False
                if not edits.is_by(self._session, each, entry):
                    return False
                paths += [f"{each}/{name}" for name in entries.listing(each)] if entry.is_folder else []
            return self.latest is not None
        return False

    def remedy(self, command: int | None = None, index: bool = False) -> "Remedy | None":
        """What takes back the run, or one of its commands. Call it once the run has ended."""
        from guardfs.history.checkpoints.remedies import remedy_for

        if self.start is not None:
            with suppress(GuardfsError), closing(History(self.workspace)) as history:
                return remedy_for(history, self._session, command, index)
        return None

    def content_at_start(self, path: str) -> bytes | None:
        """It also works after `end`."""
        if self.start is None or not is_within(path, self.workspace):
            return None
        with suppress(GuardfsError), closing(History(self.workspace)) as history:
            entry = history.entries.at(path, self.start.state)
            return entry and history.read(entry, MAX_JUDGED_BYTES)
        return None

    def deleted_earlier(self, path: str) -> bytes:
        """The content of a file that an earlier run deleted. Empty if none did, or if a run has made it again."""
        if is_within(path, self.workspace):
            with suppress(GuardfsError), closing(History(self.workspace)) as history:
                entry = history.edits.deleted_before(self._session, path)
                if entry and entry.is_file and not entry.gap:
                    return history.read(entry, MAX_JUDGED_BYTES)
        return b""

    def can_take_back(self, path: str) -> bool:
        """Whether the run changed a path, and a rewind would take that back. Call it once the run has ended."""
        return path in self._restorable

    @cached_property
    def _restorable(self) -> set[str]:
        return remedy.restored if (remedy := self.remedy()) else set()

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
        self._history.lost_starts += thin(self._history, go_on)

    def _make_room(self, size: int) -> None:
        if size < self._history.limits.max_megabytes * MEGABYTE:  # or every other run's history would go in vain
            self._history.lost_starts += thin(self._history, room=size)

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
            if self._writes and any(entry.gap == Gap.TOO_BIG for entry in new.values()):
                self.notices[tr("Before a run destroys such a file, guardfs keeps a copy or asks.")] = None

    def _watch_for_losses(self) -> None:
        stopping = select.poll()
        stopping.register(self._stopping, select.POLLIN)
        if stopping.poll(_QUIET_SECONDS * 1000):
            return
        while True:
            with self._trying():
                self._dirty.collect()
                if self._last is not None and self._may_have_lost_much():
                    self._has_unsaved_scan = True  # in case it fails
                    state = self._history.scan(self._dirty.take(), self._last.git_dirs)
                    self._has_unsaved_scan = state.checksum != self._last.state.checksum
                    self._losses.alert_if_destructive(self._last, state)
            if not self._dirty.wait(self._stopping) or stopping.poll(_QUIET_SECONDS * 1000):
                return

    def _may_have_lost_much(self) -> bool:
        """Spares the scan, and its copies, while files are merely being written."""
        if self._last is None or self._losses.alerted == self._last.id:
            return False
        if self._writes:
            return False  # its deletions are heard
        if self._dirty.has_missed_names:
            return True
        listing, touched = self._history.entries.listing, self._dirty.names.items()
        return any(not os.path.lexists(f"{top}/{name}") for top, names in touched for name in listing(top, names))
