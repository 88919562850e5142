"""Plans a rewind, and carries it out."""

import errno
import os
import stat
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.terms import ACCEPT_SESSION_PREFIX
from guardfs.core import restore
from guardfs.history import disk_room
from guardfs.history.checkpoints import databases, keeper
from guardfs.history.checkpoints.edits import Author, Command, Edit
from guardfs.history.checkpoints.entries import changes_between
from guardfs.history.checkpoints.git_data import GitData
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import (
    Change,
    Checkpoint,
    Entry,
    Gap,
    Progress,
    State,
    ancestors,
    gap_cause,
    parent_of,
)
from guardfs.history.checkpoints.packed_refs import PackedRefs
from guardfs.history.checkpoints.restorer import Restorer
from guardfs.history.checkpoints.reversal import Obstacles, Reversal, conflict, is_mode_only
from guardfs.history.contents import new_hash
from guardfs.history.git_damage import RecordedRepository, breaks_jujutsu, damage_between
from guardfs.history.location import is_lost, note_identity

# "left": it differs but is sound, and stays. "repaired": what it lost comes back, and no branch moves.
GitOutcome = Literal["same", "left", "repaired", "restored"]


class Plan(NamedTuple):
    target: Checkpoint
    paths: tuple[str, ...]  # only these and what lies beneath them, or everything
    git: bool
    force: bool
    steps: list[Change]  # from the present to the target, in order of path
    left: dict[str, str]  # the paths that stay as they are, with the reasons
    rebuildable: list[Change]  # the dependency and build folders that came or went, which stay as they are too
    repository: GitOutcome
    command: int | None = None  # only this command of the run
    merged: Mapping[bytes, bytes] = {}  # by digest, the contents that hold other people's changes without the run's
    is_certain: bool = True  # false if nobody knows who made some of the changes
    others: int = 0  # how many paths keep a change that is not the run's
    last_seen: State | None = None  # of a workspace that has been deleted whole


class Result(NamedTuple):
    before: Checkpoint  # a rewind to this one takes the rewind back
    done: list[Change]
    left: dict[str, str]


def plan_rewind(
    history: History,
    target: Checkpoint,
    paths: Sequence[str] = (),
    git: bool = False,
    force: bool = False,
    command: int | None = None,
) -> Plan:
    """Works out how to take back what the target's run did after it. It changes nothing, and takes no checkpoint."""
    disk_room.use_reserve_if_full()
    with history.locked():
        if command is not None and command not in history.edits.commands(target.session):
            raise UsageError(tr("That run has no command {number}. `guardfs checkpoints` lists them.", number=command))
        last_seen = None
        if is_lost(history.store, history.timeline.id, history.workspace):
            last_seen = None if force else _last_seen(history, target)
            force, command = True, None  # nothing is there that could be in the way
        if target.kind == "rewind":
            git = git or target.git_changed
        git = git or (target.session.startswith(ACCEPT_SESSION_PREFIX) and not paths)  # commits arrived with the files
        present = history.scan(git_dirs=target.git_dirs, unlock=True)
        wish = Plan(target, tuple(paths), git, force, [], {}, [], "same", command, last_seen=last_seen)
        return _Planner(history, wish, present).plan()


def _last_seen(history: History, target: Checkpoint) -> State | None:
    """The newest recorded state after the target's in which the workspace held anything."""
    later = (each.state for each in reversed(history.checkpoints()) if each.number > target.number)
    inside = f"{history.workspace}/"
    return next((each for each in later if any(path.startswith(inside) for path in history.entries.all_at(each))), None)


def rewind(history: History, shown: Plan, progress: Progress | None = None) -> Result:
    """Records the present as the newest checkpoint, then takes those steps of the plan that still apply."""
    target, session = shown.target, f"rewind-{os.urandom(4).hex()}"
    with history.locked():
        history.find(target.id)  # it may have been thinned out meanwhile
        present = history.scan(git_dirs=target.git_dirs, unlock=True)
        replaced = (step.old.digest for step in shown.steps if step.old and step.old.digest and not step.old.gap)
        if not all(map(history.contents.is_intact, replaced)):  # copying them again repairs that
            history.entries.forget_stamps()
            present = history.scan(git_dirs=target.git_dirs, unlock=True)
        scanned = time.time_ns()
        plan = _Planner(history, shown, present).plan()
        agreed = set(shown.steps)
        # An agent's own `git status` rewrites the index at any moment. That is no reason to restore half of git.
        steps = [step for step in plan.steps if step in agreed or _is_routine(history, shown, step)]
        unmerged = {step.path: plan.left[step.path] for step in steps if step.path in plan.left}
        left = {path: reason for path, reason in plan.left.items() if path not in unmerged}
        left |= {step.path: tr("it changed during the rewind") for step in set(plan.steps) - set(steps)}
        history.end_unheard_run()
        before = history.add(session, "rewind", f"guardfs rewind {target.id}", present, target.git_dirs)
        for path, entry in keeper.lacking(history, _replaced_files(steps)).items():
            if (cause := keeper.keep(history, session, {path: entry}).get(path)) and not shown.force:
                left[path] = tr("guardfs cannot keep a copy of what is there now, because {cause}", cause=cause)
        steps = [step for step in steps if step.path not in left]
        with history.contents.adding(history.timeline.id) as batch:
            for content in plan.merged.values():
                batch.add_bytes(content)
        # Its edits are stored first, so that an interrupted rewind can be reversed too.
        reversed_edits = history.edits.of(target.session) if target.kind == "rewind" else []
        undoes = reversed_edits[0].undoes if reversed_edits else None if shown.force else target.session
        history.edits.add([(step, Author(session, Command())) for step in steps])
        history.count(before)
        left |= (failures := _take_steps(Restorer(history, target.state), steps, scanned, progress))
        with suppress(StorageError):  # the disk may be full now, and the caller must still learn what was done
            history.edits.forget(session, failures)
            history.edits.finish_rewind(session, undoes)
            note_identity(history.store, history.timeline.id, history.workspace)
            state = history.scan(git_dirs=target.git_dirs, unlock=True, is_own=True)
            _note_copies(history, session, steps, state, left)
            before = history.count(before)
        return Result(before, [step for step in steps if step.path not in left], unmerged | left)


def _note_copies(history: History, session: str, steps: Sequence[Change], state: State, left: Collection[str]) -> None:
    """A file that has come back may be one that checkpoints only list. The store still has its content."""
    copies = {}
    for path, _, new in (step for step in steps if step.path not in left):
        if new and new.is_file and not new.gap and (now := history.entries.at(path, state)) and now.gap:
            copies[path] = now, new.digest
    history.edits.add_kept(session, copies)


def _replaced_files(steps: Sequence[Change]) -> dict[str, Entry]:
    return {step.path: step.old for step in steps if step.old and step.old.is_file and not is_mode_only(step)}


def _take_steps(restorer: Restorer, steps: Sequence[Change], scanned: int, progress: Progress | None) -> dict[str, str]:
    """Returns why each path that failed did so. `scanned` is when the scan that found each `old` ended."""
    failures: dict[str, str] = {}

    def require_unchanged(place: restore.Place, old: Entry | None) -> None:
        """There is no copy of a file that has changed since the scan."""
        try:
            status = os.lstat(place.name, dir_fd=place.folder)
        except FileNotFoundError:
            return
        if stat.S_ISSOCK(status.st_mode) or (stat.S_ISDIR(status.st_mode) and old and old.is_folder):
            return
        inode = status.st_dev, status.st_ino
        changed_at = status.st_mtime_ns if inode in restorer.relinked else status.st_ctime_ns
        if not old or (old.mode, old.size) != (status.st_mode, status.st_size) or changed_at > scanned:
            raise OSError(errno.ESTALE, tr("it changed during the rewind"))
        if status.st_nlink > 1:
            restorer.relinked.add(inode)

    # Removals come first, to make room, and a folder's after those in it.
    ordered = [step for step in reversed(steps) if not step.new] + [step for step in steps if step.new]
    for done, step in enumerate(ordered, 1):
        path, old, new = step
        try:
            with restore.reached(path, set() if path == restorer.workspace else None) as place:
                if new is None:
                    require_unchanged(place, old)
                    restore.remove(place)
                elif is_mode_only(step):
                    restore.set_metadata(place, restorer.wanted(path, new))
                else:
                    restorer.put_back(place, step, new, partial(require_unchanged, place, old))
        except (OSError, StorageError) as error:
            failures[path] = getattr(error, "strerror", None) or str(error).removesuffix(".")
        if progress:
            progress(done, len(ordered))
    return failures


def _is_routine(history: History, shown: Plan, step: Change) -> bool:
    is_index = step.path.endswith("/index") and not history.is_work(step.path, shown.target.git_dirs)
    return is_index and shown.repository == "restored"


class _Planner:
    def __init__(self, history: History, wish: Plan, present: State) -> None:
        self._history, self._wish = history, wish
        self._now, self._then = history.entries.all_at(present), history.entries.all_at(wish.target.state)
        self._exact = self._then
        self._git_dirs = wish.target.git_dirs or self._new_git_dirs()
        self._left: dict[str, str] = {}
        self._conflicts: set[str] = set()  # both the run and somebody else changed them, and no merge is clean
        self._edited: set[str] = set()  # those, and the paths that only others changed
        self._unmerged: set[str] = set()  # in a deleted workspace: they come back with the run's changes in them
        self._has_packed_commits = False  # of somebody else's, on a branch that would go back
        if wish.last_seen:
            self._add_others_work(history.entries.all_at(wish.last_seen))
        elif not wish.force:
            self._leave_others_changes()

    def _add_others_work(self, seen: dict[str, Entry]) -> None:
        """Aims at a deleted workspace as it was last seen, without the run's edits.

        That may have been halfway through its deletion, so what others deleted comes back too.
        """
        history, exact, git_dirs = self._history, self._then, self._git_dirs
        reversal = Reversal(history, history.edits.to_take_back(self._wish.target), seen.get)
        conflicts = {member for path in reversal.conflicts if path in seen for member in databases.family(path)}
        own = {path: entry for path, entry in reversal.wanted.items() if path not in conflicts}
        later = {path: entry for path, entry in (seen | own).items() if entry}
        deleted = {path: entry for path, entry in exact.items() if databases.family(path)[0] not in later}
        work = {path: entry for path, entry in (deleted | later).items() if history.is_work(path, git_dirs)}
        work |= {each: seen[each] for path in work for each in ancestors(path) if each in seen and each not in work}
        # A repository is of one moment: the later one if others have worked in it, and it is sound.
        changed = (change.path for change in changes_between(exact, later) if not change.path.endswith("/index"))
        is_later = not all(history.is_work(path, git_dirs) for path in changed)
        if is_later and git_dirs:
            then, last = (RecordedRepository(git_dirs, each, history.read) for each in (exact, seen))
            is_later = not damage_between(then, last).is_broken
        moment = seen if is_later else exact
        git = {path: entry for path, entry in moment.items() if not history.is_work(path, git_dirs)}
        files = {path for path, entry in work.items() if not entry.is_folder}
        wanted = {path: entry for path, entry in (work | git).items() if files.isdisjoint(ancestors(path))}
        self._then = self._exact = wanted
        self._unmerged = {path for path in reversal.conflicts if path in seen and path in work}
        self._wish = self._wish._replace(merged=reversal.merged)

    def _leave_others_changes(self) -> None:
        """Aims at the present without the run's edits, in place of the target's exact state."""
        history, exact = self._history, self._then
        edits = history.edits.to_take_back(self._wish.target, self._wish.command)
        reversal = Reversal(history, edits, self._now.get)
        wanted = {path: entry for path, entry in (self._now | reversal.wanted).items() if entry}
        self._conflicts = set(reversal.conflicts)
        for path in sorted(path for path in reversal.wanted if path in wanted and wanted[path] != self._now.get(path)):
            for folder in (each for each in ancestors(path) if is_within_any(each, history.roots(self._git_dirs))):
                if folder not in wanted and path not in self._conflicts:  # somebody else has removed it
                    wanted[folder] = (
                        old if (old := exact.get(folder)) and old.is_folder else Entry(stat.S_IFDIR | 0o755)
                    )
                elif folder in wanted and not wanted[folder].is_folder:
                    self._conflicts.add(path)
        others = {change.path for change in changes_between(exact, wanted)} if self._wish.command is None else set()
        self._then, self._edited = wanted, self._conflicts | others
        self._wish = self._wish._replace(
            merged=reversal.merged,
            is_certain=all(edit.is_certain for edit in edits),
            others=sum(history.is_work(path, self._git_dirs) for path in others),
        )
        if self._wish.target.git_dirs:
            self._correct_packed_refs(edits)

    def _correct_packed_refs(self, edits: Sequence[Edit]) -> None:
        start, now, planned = map(self._repository, (self._exact, self._now, self._then))
        path = f"{now.common_dir}/packed-refs"
        if len({each.entries.get(path) for each in (start, now, planned)}) == 1 or now.ref_store.uses_reftable:
            return
        packed = PackedRefs(start, now, (edit.change for edit in edits))
        only_packed = (name for name in now.refs if name != "HEAD" and not packed.is_moved_by_others(name))
        self._edited -= {f"{now.common_dir}/{name}" for name in only_packed}
        kept = {each.removeprefix(f"{now.common_dir}/") for each in self._other_branches(now)}
        if not (corrections := packed.corrections(planned, kept)):
            return
        branches = (name for name in corrections.keys() - kept if name.startswith(("refs/heads/", "refs/stash")))
        self._has_packed_commits = any(map(packed.is_moved_by_others, branches))
        digest = new_hash(content := packed.content(planned, corrections)).digest()
        self._wish = self._wish._replace(merged={**self._wish.merged, digest: content})
        self._then[path] = Entry((self._now.get(path) or Entry(stat.S_IFREG | 0o644)).mode, len(content), digest)
        for name in corrections:
            if (entry := self._then.get(loose := f"{now.common_dir}/{name}")) and not entry.is_folder:
                del self._then[loose]

    def _repository(self, entries: Mapping[str, Entry]) -> RecordedRepository:
        def read(entry: Entry) -> bytes:
            return self._wish.merged[entry.digest] if entry.digest in self._wish.merged else self._history.read(entry)

        return RecordedRepository(self._git_dirs, entries, read)

    def plan(self) -> Plan:
        roots = self._history.roots(self._wish.target.git_dirs)
        changes = [change for change in changes_between(self._now, self._then) if is_within_any(change.path, roots)]
        git = GitData(self._git_dirs)
        changes = [change for change in changes if not (change.new and change.new.is_file and git.is_lock(change.path))]
        own = {change.path for change in changes if self._is_repository_file(change.path)}
        git_steps, outcome = self._repository_steps([change for change in changes if change.path in own])
        jujutsu = [change for change in changes if is_within(change.path, f"{self._history.workspace}/.jj")]
        git_steps += (jujutsu_steps := self._jujutsu_steps(jujutsu, outcome))
        if jujutsu and not jujutsu_steps and outcome == "same" and not self._wish.paths:
            outcome = "left"
        own.update(change.path for change in jujutsu)
        steps, rebuildable = [], []
        obstacles = Obstacles(self._history, self._conflicts, self._wish.force)
        for change in self._chosen([change for change in changes if change.path not in own]):
            if all(entry.gap == Gap.REBUILDABLE for entry in (change.old, change.new) if entry):
                rebuildable.append(change)
            elif reason := obstacles.to(change):
                self._left[change.path] = reason
            else:
                steps.append(change)
        steps = self._with_whole_databases(steps)
        steps = self._possible(sorted(steps + git_steps), [change.path for change in rebuildable if change.old])
        left = self._left | {step.path: conflict() for step in steps if step.path in self._unmerged}
        return self._wish._replace(steps=steps, left=left, rebuildable=rebuildable, repository=outcome)

    def _new_git_dirs(self) -> tuple[str, ...]:
        """A repository that was made after the checkpoint is the workspace's own too."""
        path = f"{self._history.workspace}/.git"
        return (path, path) if f"{path}/HEAD" in self._now and path not in self._then else ()

    def _is_repository_file(self, path: str) -> bool:
        """A submodule is a nested repository, wherever its git folder lies."""
        return is_within_any(path, self._git_dirs) and not is_within(path, f"{self._git_dirs[0]}/modules")

    def _chosen(self, changes: list[Change]) -> list[Change]:
        if not (paths := self._wish.paths):
            return changes
        for path in paths:
            if path not in self._now and path not in self._then:
                raise UsageError(tr("{path} is in neither the checkpoint nor what is covered now.", path=path))
        named = {member for path in paths for member in databases.family(path)}
        above = {folder for path in named if path in self._then for folder in ancestors(path)}
        return [
            change
            for change in changes
            if not named.isdisjoint(lineage(change.path))
            or (change.path in above and not (change.old and change.old.is_folder))
        ]

    def _with_whole_databases(self, steps: list[Change]) -> list[Change]:
        """A database with the journal of another moment is corrupt, so its files go back together or not at all."""
        taken = {step.path for step in steps}
        for family in {databases.family(path) for path in (*self._now, *self._exact) if databases.is_journal(path)}:
            is_split = any(self._now.get(path) != self._exact.get(path) and path not in taken for path in family)
            if is_split and (entry := self._exact.get(family[0])) and entry.is_file:
                reason = tr("a database goes back only together with its journal")
                self._left |= dict.fromkeys(taken.intersection(family), reason)
        return [step for step in steps if step.path not in self._left]

    def _jujutsu_steps(self, changes: list[Change], git: GitOutcome) -> list[Change]:
        """Its operations name git's commits, so all of it goes back when git does, or when it is broken."""
        folder, paths = f"{self._history.workspace}/.jj", self._wish.paths
        is_broken = breaks_jujutsu(self._history.workspace, (change.path for change in changes if not change.old))
        named = [path for path in paths if is_within(path, folder)]
        is_wanted = git == "restored" or (self._wish.git and self._left.keys().isdisjoint(self._git_dirs))
        if not changes or not (is_wanted or (is_broken and (not paths or is_within_any(folder, paths)))):
            return self._copied([change for change in changes if is_within_any(change.path, named)])
        if any(is_within(path, folder) for path in self._edited):
            self._left[folder] = tr("its branches were moved again since. `--force` takes that back too")
            return []
        return self._copied(changes)

    def _possible(self, steps: list[Change], rebuildable: list[str]) -> list[Change]:
        """Drops the steps that a path which stays makes impossible: above it, and beneath it."""
        removed, stepped = (
            {step.path for step in steps if step.old and step.old.is_folder},
            {step.path for step in steps},
        )
        staying = [path for path in self._now if parent_of(path) in removed and path not in stepped]
        occupied = {folder for path in (*staying, *rebuildable) for folder in ancestors(path)}
        blocked = {path for path in self._left if not (path in self._now and self._now[path].is_folder)}
        possible = []
        for step in steps:
            if step.path in occupied and not (step.new and step.new.is_folder):
                if step.new:
                    self._left[step.path] = tr("a folder is in its place, and not all in that can be removed")
            elif not blocked or blocked.isdisjoint(ancestors(step.path)):
                possible.append(step)
        return possible

    def _repository_steps(self, changes: list[Change]) -> tuple[list[Change], GitOutcome]:
        paths, wanted = self._wish.paths, self._wish.git
        if not changes:
            return [], "same"
        if paths and not wanted and not any(is_within_any(folder, paths) for folder in self._git_dirs):
            chosen = [change for change in changes if is_within_any(change.path, paths)]
            return (self._copied(self._chosen(changes)), "repaired") if chosen else ([], "same")
        then, now = map(self._repository, (self._then, self._now))
        damage = damage_between(then, now)
        if damage.is_broken or wanted:
            if not self._has_new_commits(now):
                changes = changes if damage.is_broken or self._wish.force else self._without_new_objects(changes, now)
                return self._copied(self._all_but_other_worktrees(changes, now, damage.is_broken)), "restored"
            self._left[now.common_dir] = tr("its branches were moved again since. `--force` takes that back too")
        if steps := self._copied([change for change in changes if change.path in damage.missing]):
            return steps, "repaired"
        return [], "left" if then.refs != now.refs or (not wanted and self._index_differs(then, now)) else "same"

    def _without_new_objects(self, changes: list[Change], now: RecordedRepository) -> list[Change]:
        """Somebody else's tag, stash or index may name the run's objects, so they stay."""
        if f"{now.git_dir}/HEAD" not in self._then:
            return changes
        return [change for change in changes if change.new or not is_within(change.path, f"{now.common_dir}/objects")]

    def _index_differs(self, then: RecordedRepository, now: RecordedRepository) -> bool:
        """By size, since `git status` rewrites the times in it."""
        sizes = {entry and entry.size for entry in (each.entries.get(f"{each.git_dir}/index") for each in (then, now))}
        return len(sizes) > 1

    def _has_new_commits(self, now: RecordedRepository) -> bool:
        """Whether the person has moved this worktree's branch. A fetch or a `git status` does not count."""
        if now.ref_store.uses_reftable:
            return self._has_others_refs_in_tables(now)
        if self._has_packed_commits:
            return True
        own = (f"{now.git_dir}/HEAD", f"{now.common_dir}/refs/stash")
        others = self._other_branches(now)
        moved = (path for path in self._edited if path not in others and self._is_moved_ref(path))
        return any(path in own or path.startswith(f"{now.common_dir}/refs/heads/") for path in moved)

    def _has_others_refs_in_tables(self, now: RecordedRepository) -> bool:
        """All refs share the tables, so one cannot go back while somebody else's, or another worktree's, stays."""
        if any(is_within_any(path, [f"{each}/reftable" for each in self._git_dirs]) for path in self._edited):
            return True
        then = self._repository(self._exact)
        others = (path.removeprefix(f"{now.common_dir}/") for path in self._other_branches(now))
        return not self._wish.force and any(
            name in now.refs and now.refs[name] != then.refs.get(name) for name in others
        )

    def _is_moved_ref(self, path: str) -> bool:
        entry = self._now.get(path) or (self._then.get(path) if path in self._conflicts else None)
        return entry is not None and entry.is_file

    def _other_worktrees(self, now: RecordedRepository) -> list[str]:
        """Their git folders, without the main worktree's."""
        top = f"{now.common_dir}/worktrees/"
        heads = (path for path in self._now if path.startswith(top) and path[len(top) :].partition("/")[2] == "HEAD")
        return [folder for path in heads if (folder := path.removesuffix("/HEAD")) != now.git_dir]

    def _other_branches(self, now: RecordedRepository) -> set[str]:
        """The ref files and reflogs of the branches that other worktrees have checked out."""
        folders = {*self._other_worktrees(now), now.common_dir} - {now.git_dir}
        heads = (os.fsdecode(now.ref_store.head_in(folder)) for folder in folders)
        branches = [head.removeprefix("ref: ") for head in heads if head.startswith("ref: ")]
        return {f"{now.common_dir}/{logs}{branch}" for branch in branches for logs in ("", "logs/")}

    def _all_but_other_worktrees(self, changes: list[Change], now: RecordedRepository, is_broken: bool) -> list[Change]:
        """Other worktrees go on with their own work, so their files and the newer objects stay, unless damaged."""
        theirs = self._other_worktrees(now)
        if now.git_dir != now.common_dir:
            theirs += [f"{now.common_dir}/{name}" for name in ("HEAD", "index", "logs/HEAD")]
        if not theirs:
            return changes
        theirs += self._other_branches(now)
        faulty = {f"{now.common_dir}/{name}" for name in now.faults()} if is_broken else set()
        kept = [
            change.path
            for change in changes
            if change.old
            and change.path not in faulty
            and (
                is_within_any(change.path, theirs)
                or (not change.new and is_within(change.path, f"{now.common_dir}/objects"))
            )
        ]
        staying = {*kept, *(folder for path in kept for folder in ancestors(path))}
        return [change for change in changes if change.path not in staying]

    def _copied(self, changes: list[Change]) -> list[Change]:
        """The changes to the repository for which there are copies."""
        for change in changes:
            if (new := self._history.edits.with_copy(change.path, change.new)) and new.gap:
                self._left[change.path] = tr("the checkpoint holds no copy, because {cause}", cause=gap_cause(new))
        return [change for change in changes if change.path not in self._left]
