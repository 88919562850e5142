"""A workspace's checkpoints: takes, lists and compares them. `rewind.py` goes back to one.

Any number of processes may hold a `History` of the same workspace. One thread at a time may use each.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple, Self

from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_parent, set_mode
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.text import printable
from guardfs.git.layout import Repository
from guardfs.history import disk_room
from guardfs.history.checkpoints.edits import Edit, Edits, net_changes
from guardfs.history.checkpoints.entries import Entries, FolderUpdate
from guardfs.history.checkpoints.journal import Journal, all_claims, attributed, remove_abandoned
from guardfs.history.checkpoints.model import (
    MEGABYTE,
    Change,
    Checkpoint,
    Counts,
    Entry,
    Gap,
    Kind,
    Limits,
    Progress,
    State,
)
from guardfs.history.checkpoints.scanner import Scanner, TooManyFilesError, Touched, Watch
from guardfs.history.checkpoints.timeline import Timeline
from guardfs.history.contents import Contents
from guardfs.history.location import (
    has_store,
    note_identity,
    present_path,
    require_in_place,
    version_1_folder,
    workspace_id,
)
from guardfs.history.store import Store


class EarlyScan(NamedTuple):
    """A whole scan that was made with no lock. It holds while the store still has the same `basis`."""

    basis: object
    result: list[FolderUpdate] | TooManyFilesError


class History:
    """Every method may raise `StorageError`. `begin_run` may raise `TooManyFilesError`."""

    def __init__(self, workspace: str, watch: Watch | None = None, number: int = 0) -> None:
        self.workspace = workspace
        self.store = Store()
        self.contents = Contents(self.store)
        self.timeline = Timeline(self.store, number or workspace_id(self.store, workspace))
        self.entries = Entries(self.store, self.timeline, workspace)
        self.edits = Edits(self.store, self.timeline, workspace)
        self.journal: Journal | None = None  # of the run that this process guards, if its writes are heard
        self.growths = [0, 0]  # the two largest numbers of bytes that scans of the run under way have added
        self.lost_starts = 0  # how many starts of runs were evicted for lack of room
        self.warning: str | None = None  # why the checkpoints of an earlier guardfs are not among these
        self._watch = watch
        self._is_locked = False
        if os.path.exists(version_1_folder(workspace)):
            from guardfs.history.migration import migrate_checkpoints

            self.warning = migrate_checkpoints(self)

    @classmethod
    def holding(cls, folder: str) -> Self | None:
        """The history of the workspace that holds a real path. Among nested ones, that with the latest run."""
        disk_room.use_reserve_if_full()
        workspaces = [each for each in lineage(folder) if has_store(each)]

        def latest_start(workspace: str) -> float:
            with closing(cls(workspace)) as history:
                return max((run.time for run in history.timeline.runs()), default=0)

        return cls(max(workspaces, key=latest_start) if workspaces[1:] else workspaces[0]) if workspaces else None

    @classmethod
    def naming(cls, name: str) -> list[Self]:
        """The histories that have a checkpoint or a run of this name, wherever their workspaces lie."""
        holders = (
            "SELECT workspace FROM checkpoints WHERE id = ?1 UNION SELECT workspace FROM starts WHERE session = ?1"
        )
        with closing(Store()) as store:
            found = store.rows(
                f"SELECT path, id FROM workspaces WHERE id IN ({holders}) ORDER BY path", printable(name)
            )
            return [cls(present_path(store, number, path), number=number) for path, number in found]

    def close(self) -> None:
        self.store.close()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps others from changing this workspace's history. Other workspaces go on. Blocks may nest."""
        if self._is_locked:
            yield
            return
        with self.store.locked(str(self.timeline.id)):
            require_in_place(self.store, self.timeline.id, self.workspace)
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
        wanted = printable(name) if name is not None else next((run.session for run in self.timeline.runs()[::-1]), "")
        start = self.timeline.start_of(wanted)
        found = self.timeline.get(wanted) or (start and start._replace(session=wanted))
        if found is None and name is None:
            raise no_checkpoints(self.workspace)
        if found is None:
            raise UsageError(tr("There is no checkpoint {name}. `guardfs checkpoints` lists them.", name=wanted))
        return found

    def changes(self, old: Checkpoint, new: Checkpoint | None = None, git: bool = False) -> list[Change]:
        """What differs between two checkpoints, or one and the present. With `git`, the repository's files too."""
        changes = self.entries.changes(old.state, new.state if new else self.scan(git_dirs=old.git_dirs))
        changes = self.edits.with_copies(changes)
        git_dirs = (*old.git_dirs, *(new.git_dirs if new else ()))
        return changes if git else [change for change in changes if self.is_work(change.path, git_dirs)]

    def changes_by(self, session: str, git_dirs: Sequence[str] = ()) -> list[Change]:
        """What a run's own programs changed in the workspace."""
        return self.work_of(self.edits.of(session), git_dirs)

    def work_of(self, edits: Sequence[Edit], git_dirs: Sequence[str]) -> list[Change]:
        """What edits add up to, without caches and the repository's own files."""
        return covered([change for change in net_changes(edits) if self.is_work(change.path, git_dirs)])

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
        return self.contents.used_bytes(self.timeline.id) + self.entries.used_bytes() + self.edits.used_bytes()

    def is_work(self, path: str, git_dirs: Sequence[str] = ()) -> bool:
        """Whether a path is in the workspace, and is not among the repository's own files."""
        own = f"{self.workspace}/.git", f"{self.workspace}/.jj"
        return is_within(path, self.workspace) and not is_within_any(path, (*own, *git_dirs))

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
        is_heard: bool = False,
        early: EarlyScan | None = None,
    ) -> Checkpoint:
        """Takes a run's first checkpoint. `repository` must have been verified: a rewind writes there."""
        with self.locked():
            disk_room.keep_reserve()
            lacked_room = any(entry.gap == Gap.NO_ROOM for entry in self.entries.gaps(self.entries.current).values())
            if (limits := limits or Limits()) != self.limits or lacked_room:
                self.timeline.set_fact("limits", limits)
                self.entries.forget_stamps()  # what was too big may fit now
                early = None
            git_dirs = self._git_dirs(repository)
            if early and early.basis == self._basis(git_dirs):
                state = self._store_early(early, progress)
            else:
                state = self.scan(git_dirs=git_dirs, progress=progress, max_files=limits.max_files)
            start = self.add(session, "start", None, state, git_dirs)
            self.timeline.begin_run(session, command, start, is_heard)
            note_identity(self.store, self.timeline.id, self.workspace)
            self.end_unheard_run()
            self._note_activity(session)
            self.journal = Journal(self.timeline.id, session) if is_heard else None
            self.growths = [0, 0]
            return start

    def scan_early(self, repository: Repository | None, limits: Limits) -> EarlyScan:
        """Does the looking for `begin_run`, and writes nothing."""
        basis = self._basis(git_dirs := self._git_dirs(repository))
        scanner = Scanner(self.entries, self.roots(git_dirs), limits.max_files, self._watch)
        try:
            scanner.scan_all()
        except TooManyFilesError as error:
            return EarlyScan(basis, error)
        return EarlyScan(basis, scanner.updates)

    def _basis(self, git_dirs: Sequence[str]) -> object:
        return self.timeline.id, self.entries.current, self.limits, self.roots(git_dirs)

    def _git_dirs(self, repository: Repository | None) -> tuple[str, ...]:
        if repository:
            return repository.git_dir, repository.common_dir
        return previous.git_dirs if (previous := self.timeline.newest()) else ()

    def _store_early(self, early: EarlyScan, progress: Progress | None) -> State:
        if isinstance(updates := early.result, TooManyFilesError):
            raise updates
        if any(update.unread for update in updates):
            self._copy(updates, progress, unlock=False, may_evict=True)
        return self._record(updates, is_whole=True)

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
            self.timeline.end_run(session)
            self.end_unheard_run()
            self.growths = [0, 0]
            earlier = self.timeline.before(end)
            is_idle = end.kind == "start" and end == self.timeline.newest() and not self.timeline.has_edits_after(end)
            if is_idle and earlier and earlier.kind == "end" and earlier.state.checksum == end.state.checksum:
                self.timeline.remove(end, stand_in=earlier)
                return earlier
            return end

    def name_command(self, session: str, command: str) -> None:
        """Like `take`, for a caller who knows that nothing has changed."""
        with self.locked():
            if last := self.timeline.newest(session):
                self.timeline.set_command(last, command)

    def scan(
        self,
        touched: Touched | None = None,
        git_dirs: Sequence[str] = (),
        progress: Progress | None = None,
        unlock: bool = False,
        max_files: int | None = None,
        cover: Sequence[str] = (),
        follow_links: bool = True,
        is_own: bool = False,
    ) -> State:
        """Records the present state and who changed it, without making it a checkpoint.

        `unlock` also reads what mode 000 hides. The folders of `cover` are recorded even if they look like caches.
        Unless `follow_links` is false, meeting a hard link leads to a scan of everything. With `is_own`, the caller
        has made the changes and stored their edits.
        """
        unlocked: dict[str, int] = {}
        with self.locked():
            roots = self.roots(git_dirs)
            try:
                scanner = Scanner(self.entries, roots, max_files, self._watch, unlocked if unlock else None, cover)
                if touched is not None:
                    scanner.scan_touched(touched)
                if is_whole := touched is None or (scanner.met_hard_link and follow_links):
                    scanner.updates.clear()
                    scanner.scan_all()
                if any(update.unread for update in scanner.updates):
                    self._copy(scanner.updates, progress, unlock, may_evict=not unlock or touched is not None)
            finally:
                for path, mode in reversed(unlocked.items()):
                    with suppress(OSError), opened_parent(path) as place:
                        set_mode(*place, mode)
            return self.entries.update(scanner.updates) if is_own else self._record(scanner.updates, is_whole)

    def _copy(self, updates: Sequence[FolderUpdate], progress: Progress | None, unlock: bool, may_evict: bool) -> None:
        """Where the size limit leaves no room, it evicts first, and passes the limit only by what cannot be evicted.

        A rewind's scan, which unlocks the whole workspace, may not evict, since its target could go.
        """
        from guardfs.history.checkpoints.copier import Copier

        limits, before = self.limits, self.used_bytes()

        def copy_within(room: float) -> tuple[int, int]:
            """Returns how many bytes it added, and how many found no room."""
            used = self.contents.used_bytes(self.timeline.id)  # no row changes meanwhile, and counting them is slow
            with self.contents.adding(self.timeline.id, room=min(room, disk_room.room_for_copies(unlock))) as batch:
                Copier(self.entries, batch, limits, unlock).copy(updates, before, progress)
            return self.contents.used_bytes(self.timeline.id) - used, batch.lacking

        try:
            room = limits.max_megabytes * MEGABYTE - before if may_evict else math.inf
            is_limited = room < disk_room.room_for_copies()
            added, lacking = copy_within(room)
            if lacking and is_limited:
                from guardfs.history.eviction import thin

                self.contents.release(self.timeline.id, self.entries.unused_digests())
                self.lost_starts += thin(self, room=added + lacking)
                added, _ = copy_within(math.inf)
        except StorageError:
            with suppress(StorageError):  # the disk may be full of copies that no state names
                self.contents.release(self.timeline.id, self.entries.unused_digests())
                self.store.shrink(lambda: True)
            raise
        self.growths = sorted([*self.growths, added])[1:]

    def _record(self, updates: Sequence[FolderUpdate], is_whole: bool) -> State:
        # Read only now: a name is claimed before it changes, so these hold every claim on what the scan has seen.
        journals, unheard = all_claims(self.timeline.id, self.journal), self.timeline.fact("unheard")
        if not unheard and not any(journal.by_path for journal in journals):
            state = self.entries.update(updates)
        else:
            # Stored first, so that the next scan makes up for one that is killed between the two steps.
            self.timeline.set_fact("unattributed", since := self.timeline.fact("unattributed") or self.entries.current)
            changes = self.entries.changes(State(*since), state := self.entries.update(updates))
            self.edits.add(list(attributed(changes, journals, unheard)))
            self.timeline.set_fact("unattributed", None)
        if is_whole:
            remove_abandoned(journals)
        return state

    def add(self, session: str, kind: Kind, command: str | None, state: State, git_dirs: tuple[str, ...]) -> Checkpoint:
        """Makes a state the newest checkpoint."""
        with self.locked():
            return self.count(self.timeline.add(session, kind, command, state, git_dirs))

    def count(self, checkpoint: Checkpoint) -> Checkpoint:
        """Works out and stores what a checkpoint's run changed since its checkpoint before, or what a rewind did."""
        edits = self.edits_of(checkpoint)
        counts = Counts.of(self.work_of(edits, checkpoint.git_dirs))
        git_changed = not all(self.is_work(edit.change.path, checkpoint.git_dirs) for edit in edits)
        self.timeline.set_counts(checkpoint, counts, git_changed)
        return checkpoint._replace(counts=counts, git_changed=git_changed)

    def edits_of(self, checkpoint: Checkpoint) -> list[Edit]:
        """Those that its counts are of."""
        if checkpoint.kind == "rewind":
            return self.edits.of(checkpoint.session)
        earlier = self.timeline.before(checkpoint, checkpoint.session)
        edits = self.edits.of(checkpoint.session, earlier.number) if earlier else []
        return [edit for edit in edits if edit.after < checkpoint.number]

    def end_unheard_run(self) -> None:
        """Later changes count as other people's, unless the run whose writes are not heard still has its guard."""
        if (session := self.timeline.fact("unheard")) and not self.timeline.is_live(session):
            self.timeline.set_fact("unheard", None)

    def _note_activity(self, session: str) -> None:
        if not self.timeline.is_heard(session):
            self.timeline.set_fact("unheard", session)

    def _take(self, session: str, kind: Kind, command: str | None, touched: Touched | None) -> Checkpoint:
        with self.locked():
            last = self.timeline.newest(session)
            known = last or self.timeline.newest()
            git_dirs = known.git_dirs if known else ()
            state = self.scan(touched, git_dirs)
            self._note_activity(session)
            if last is None or last.state.checksum != state.checksum or self.timeline.has_edits_after(last):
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
