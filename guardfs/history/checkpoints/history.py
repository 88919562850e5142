"""A workspace's checkpoints: takes, lists and compares them. `rewind.py` goes back to one.

Any number of processes may hold a `History` of the same workspace. One thread at a time may use each.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Self

from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_parent, set_mode
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.text import printable
from guardfs.git.layout import Repository
from guardfs.history.checkpoints.copier import Copier
from guardfs.history.checkpoints.entries import Entries
from guardfs.history.checkpoints.model import Change, Checkpoint, Counts, Entry, Gap, Kind, Limits, Progress, State
from guardfs.history.checkpoints.scanner import Scanner, Touched, Watch
from guardfs.history.checkpoints.timeline import Timeline
from guardfs.history.contents import Contents
from guardfs.history.location import has_store, version_1_folder
from guardfs.history.store import Store


class History:
    """Every method may raise `StorageError`. Those that scan may raise `TooManyFilesError`."""

    def __init__(self, workspace: str, watch: Watch | None = None) -> None:
        self.workspace = workspace
        self.store = Store()
        self.contents = Contents(self.store)
        self.timeline = Timeline.of(self.store, workspace)
        self.entries = Entries(self.store, self.timeline, workspace)
        self.growths = [0, 0]  # the two largest numbers of bytes that scans of the run under way have added
        self.warning: str | None = None  # why the checkpoints of an earlier guardfs are not among these
        self._watch = watch
        self._is_locked = False
        if os.path.exists(version_1_folder(workspace)):
            from guardfs.history.migration import migrate_checkpoints

            self.warning = migrate_checkpoints(self)

    @classmethod
    def holding(cls, folder: str) -> Self | None:
        """The history of the workspace that holds a real path. Among nested ones, that with the latest run."""
        workspaces = [each for each in lineage(folder) if has_store(each)]

        def latest_start(workspace: str) -> float:
            with closing(cls(workspace)) as history:
                return max((run.time for run in history.timeline.runs()), default=0)

        return cls(max(workspaces, key=latest_start) if workspaces[1:] else workspaces[0]) if workspaces else None

    def close(self) -> None:
        self.store.close()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps others from changing this workspace's history. Other workspaces go on. Blocks may nest."""
        if self._is_locked:
            yield
            return
        with self.store.locked(str(self.timeline.id)):
            self.timeline.require_present()
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    # Reading

    def checkpoints(self, session: str | None = None) -> list[Checkpoint]:
        """The oldest first. A run that changed nothing shares its start with the checkpoint before."""
        if session is None:
            return self.timeline.all()
        own = [each for each in self.timeline.all() if each.session == session]
        start = self.timeline.start_of(session)
        return own if start is None or start in own else [start._replace(session=session), *own]

    def find(self, name: str | None = None) -> Checkpoint:
        """A checkpoint by its id, or a run's start by its session. With no name, the start of the latest run."""
        wanted = printable(name) if name is not None else next((run.start for run in self.timeline.runs()[::-1]), "")
        found = self.timeline.get(wanted) or self.timeline.start_of(wanted)
        if found is None and name is None:
            raise no_checkpoints(self.workspace)
        if found is None:
            raise UsageError(tr("There is no checkpoint {name}. `guardfs checkpoints` lists them.", name=wanted))
        return found

    def changes(self, old: Checkpoint, new: Checkpoint | None = None, git: bool = False) -> list[Change]:
        """What differs between two checkpoints, or one and the present. With `git`, the repository's files too."""
        changes = self.entries.changes(old.state, new.state if new else self.scan(git_dirs=old.git_dirs))
        git_dirs = (*old.git_dirs, *(new.git_dirs if new else ()))
        return changes if git else [change for change in changes if self.is_work(change.path, git_dirs)]

    def read(self, entry: Entry, limit: int | None = None) -> bytes:
        """A file's content or a link's target: all of it, or at least `limit` + 1 bytes."""
        size = -1 if limit is None else limit + 1
        return self.contents.read(entry.digest, size) if entry.digest and not entry.gap else b""

    def gaps(self, checkpoint: Checkpoint) -> dict[str, Entry]:
        """The paths of which a checkpoint holds no copy."""
        if self.timeline.get(checkpoint.id) is None:
            raise StorageError(
                tr("There is no checkpoint {name}. `guardfs checkpoints` lists them.", name=checkpoint.id)
            )
        return self.entries.gaps(checkpoint.state)

    def used_bytes(self) -> int:
        return self.contents.used_bytes(self.timeline.id) + self.entries.used_bytes()

    def covers(self, path: str, checkpoint: Checkpoint) -> bool:
        """Whether a checkpoint holds all that was then at a real path and beneath it, or a tool can rebuild it."""
        gaps = [
            gap for gap, entry in self.gaps(checkpoint).items() if entry.gap != Gap.REBUILDABLE or is_within(path, gap)
        ]
        overlaps = any(is_within(path, gap) or is_within(gap, path) for gap in gaps)
        return is_within_any(path, self.roots(checkpoint.git_dirs)) and not overlaps

    def is_work(self, path: str, git_dirs: Sequence[str] = ()) -> bool:
        """Whether a path is in the workspace, and is not among the repository's own files."""
        own = f"{self.workspace}/.git"
        return is_within(path, self.workspace) and not is_within_any(path, (own, *git_dirs))

    @property
    def limits(self) -> Limits:
        """Those of the latest run."""
        return Limits(*self.timeline.fact("limits", ()))

    def roots(self, git_dirs: Sequence[str] = ()) -> list[str]:
        """The workspace, then the repository's folders that lie outside it."""
        roots = [self.workspace]
        for folder in sorted(git_dirs, key=len):
            roots += [] if is_within_any(folder, roots) else [folder]
        return roots

    # Recording

    def begin_run(
        self,
        session: str,
        command: str,
        repository: Repository | None = None,
        limits: Limits | None = None,
        progress: Progress | None = None,
    ) -> Checkpoint:
        """Takes a run's first checkpoint. `repository` must have been verified: a rewind writes there."""
        with self.locked():
            if (limits := limits or Limits()) != self.limits:
                self.timeline.set_fact("limits", limits)
                self.entries.forget_stamps()  # what was too big may fit now
            previous = self.timeline.newest()
            git_dirs: tuple[str, ...] = (repository.git_dir, repository.common_dir) if repository else ()
            git_dirs = git_dirs or (previous.git_dirs if previous else ())
            start = self.add(session, "start", None, self.scan(git_dirs=git_dirs, progress=progress), git_dirs)
            self.timeline.begin_run(session, command, start)
            self.set_baseline(None)
            self.growths = [0, 0]
            return start

    def take(self, session: str, command: str | None = None, touched: Touched | None = None) -> Checkpoint:
        """Takes a checkpoint before a command of a run that has begun.

        If nothing has changed, the run's last checkpoint gets the command instead. `touched` spares the scan of the
        whole workspace: it must hold every name that changed since this object last scanned.
        """
        return self._take(session, "command", command, touched)

    def end_run(self, session: str, touched: Touched | None = None) -> Checkpoint:
        """Takes a run's last checkpoint. Later changes count as the person's."""
        with self.locked():
            end = self._take(session, "end", None, touched)
            self.set_baseline(self.entries.current)
            self.timeline.end_run(session)
            self.growths = [0, 0]
            earlier = self.timeline.before(end)
            if end.kind == "start" and earlier and earlier.state.checksum == end.state.checksum:
                self.timeline.remove(end, stand_in=earlier)
                return earlier
            return end

    def name_command(self, session: str, command: str) -> None:
        """Like `take`, for a caller who knows that nothing has changed."""
        with self.locked():
            if last := self.timeline.newest(session):
                self.timeline.set_command(last, command)
            self.set_baseline(None)

    def scan(
        self,
        touched: Touched | None = None,
        git_dirs: Sequence[str] = (),
        progress: Progress | None = None,
        unlock: bool = False,
    ) -> State:
        """Records the present state, without making it a checkpoint. `unlock` also reads what mode 000 hides."""
        unlocked: dict[str, int] = {}
        with self.locked():
            limits, roots = self.limits, self.roots(git_dirs)
            try:
                scanner = Scanner(self.entries, roots, limits.max_files, self._watch, unlocked if unlock else None)
                if touched is not None:
                    scanner.scan_touched(touched)
                if touched is None or scanner.met_hard_link:
                    scanner.updates.clear()
                    scanner.scan_all()
                if any(update.unread for update in scanner.updates):
                    used = self.used_bytes()
                    with self.contents.adding(self.timeline.id) as batch:
                        Copier(self.entries, batch, limits, unlock).copy(scanner.updates, used, progress)
                    self.growths = sorted([*self.growths, self.used_bytes() - used])[1:]
            finally:
                for path, mode in reversed(unlocked.items()):
                    with suppress(OSError), opened_parent(path) as place:
                        set_mode(*place, mode)
            return self.entries.update(scanner.updates)

    def add(self, session: str, kind: Kind, command: str | None, state: State, git_dirs: tuple[str, ...]) -> Checkpoint:
        """Makes a state the newest checkpoint."""
        with self.locked():
            return self.count(self.timeline.add(session, kind, command, state, git_dirs))

    def count(self, checkpoint: Checkpoint) -> Checkpoint:
        """Works out and stores what changed since the checkpoint before."""
        earlier = self.timeline.before(checkpoint)
        changes = self.changes(earlier, checkpoint, git=True) if earlier else []
        work = [change for change in changes if self.is_work(change.path, checkpoint.git_dirs)]
        counts, git_changed = Counts.of(covered(work)), len(work) < len(changes)
        self.timeline.set_counts(checkpoint, counts, git_changed)
        return checkpoint._replace(counts=counts, git_changed=git_changed)

    def set_baseline(self, state: State | None, edited: Sequence[str] = ()) -> None:
        """Whatever differs from the baseline is the person's own work, and so are the `edited` paths.

        While a run or a rewind is under way there is no baseline.
        """
        self.timeline.set_fact("baseline", state)
        self.timeline.set_fact("edited", edited)

    def edited_by_person(self, present: State) -> set[str]:
        """The paths that have changed since the last run or rewind ended."""
        baseline = self.timeline.fact("baseline")
        changes = self.entries.changes(State(*baseline), present) if baseline else []
        # A file that could not be read at the end may only seem to have changed.
        certain = (change for change in changes if not (change.old and change.old.gap and change.new))
        return {*self.timeline.fact("edited", ()), *(change.path for change in certain)}

    def _take(self, session: str, kind: Kind, command: str | None, touched: Touched | None) -> Checkpoint:
        with self.locked():
            last = self.timeline.newest(session)
            known = last or self.timeline.newest()
            git_dirs = known.git_dirs if known else ()
            state = self.scan(touched, git_dirs)
            self.set_baseline(None)
            if last is None or last.state.checksum != state.checksum:
                return self.add(session, kind, command, state, git_dirs)
            return last if command is None else self.timeline.set_command(last, command)


def covered(changes: Sequence[Change]) -> list[Change]:
    """Without the dependency, cache and build folders that came or went."""
    return [
        change
        for change in changes
        if not all(entry.gap == Gap.REBUILDABLE for entry in (change.old, change.new) if entry)
    ]


def no_checkpoints(folder: str) -> UsageError:
    return UsageError(
        tr("There are no checkpoints of {folder}. `guardfs run` and the agents' hooks take them.", folder=folder)
    )
