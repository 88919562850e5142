"""Plans a rewind, and carries it out."""

import errno
import os
import stat
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.core import restore
from guardfs.history.checkpoints.entries import changes_between
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Checkpoint, Entry, Gap, Progress, State, ancestors
from guardfs.history.git_damage import RecordedRepository, damage_between

# "left": it differs but is sound, and stays. "repaired": what it lost comes back, and no branch moves.
GitOutcome = Literal["same", "left", "repaired", "restored"]
_DRAFT = ".guardfs-rewind"


class Plan(NamedTuple):
    target: Checkpoint
    paths: tuple[str, ...]  # only these and what lies beneath them, or everything
    git: bool
    force: bool
    steps: list[Change]  # from the present to the target, in order of path
    left: dict[str, str]  # the paths that stay as they are, with the reasons
    rebuildable: list[Change]  # the dependency and build folders that came or went, which stay as they are too
    repository: GitOutcome


class Result(NamedTuple):
    before: Checkpoint  # a rewind to this one takes the rewind back
    done: list[Change]
    left: dict[str, str]


def plan_rewind(
    history: History, target: Checkpoint, paths: Sequence[str] = (), git: bool = False, force: bool = False
) -> Plan:
    """Works out what a rewind would do. It changes nothing, and takes no checkpoint."""
    with history.locked():
        present = history.scan(git_dirs=target.git_dirs, unlock=True)
        return _Planner(history, Plan(target, tuple(paths), git, force, [], {}, [], "same"), present).plan()


def rewind(history: History, shown: Plan, progress: Progress | None = None) -> Result:
    """Records the present as the newest checkpoint, then takes those steps of the plan that still apply."""
    git_dirs = shown.target.git_dirs
    with history.locked():
        history.find(shown.target.id)  # it may have been thinned out meanwhile
        present = history.scan(git_dirs=git_dirs, unlock=True)
        replaced = (step.old.digest for step in shown.steps if step.old and step.old.digest and not step.old.gap)
        if not all(map(history.contents.is_intact, replaced)):  # copying them again repairs that
            history.entries.forget_stamps()
            present = history.scan(git_dirs=git_dirs, unlock=True)
        scanned = time.time_ns()
        before = history.timeline.newest() or shown.target
        if before.state.checksum != present.checksum:
            before = history.add(before.session, "rewind", None, present, before.git_dirs)
        plan = _Planner(history, shown, present).plan()
        agreed = set(shown.steps)
        # An agent's own `git status` rewrites the index at any moment. That is no reason to restore half of git.
        steps = [step for step in plan.steps if step in agreed or _is_routine(history, shown, step)]
        left = plan.left | {step.path: tr("it changed during the rewind") for step in set(plan.steps) - set(steps)}
        edited = sorted(history.edited_by_person(present) - {step.path for step in steps})
        history.set_baseline(None, edited)
        left |= _take_steps(history, steps, scanned, progress)
        history.set_baseline(history.scan(git_dirs=git_dirs, unlock=True), edited)
    return Result(before, [step for step in steps if step.path not in left], left)


def _take_steps(history: History, steps: Sequence[Change], scanned: int, progress: Progress | None) -> dict[str, str]:
    """Returns why each path that failed did so. `scanned` is when the scan that found each `old` ended."""
    failures: dict[str, str] = {}
    unlinked: set[tuple[int, int]] = set()

    def require_unchanged(place: restore.Place, old: Entry | None) -> None:
        """There is no copy of a file that has changed since the scan."""
        try:
            status = os.lstat(place.name, dir_fd=place.folder)
        except FileNotFoundError:
            return
        if stat.S_ISSOCK(status.st_mode) or (stat.S_ISDIR(status.st_mode) and old and old.is_folder):
            return
        inode = status.st_dev, status.st_ino
        changed_at = status.st_mtime_ns if inode in unlinked else status.st_ctime_ns  # losing a name changes the ctime
        if not old or (old.mode, old.size) != (status.st_mode, status.st_size) or changed_at > scanned:
            raise OSError(errno.ESTALE, tr("it changed during the rewind"))
        if status.st_nlink > 1:
            unlinked.add(inode)

    # Removals come first, to make room, and a folder's after those in it.
    ordered = [step for step in reversed(steps) if not step.new] + [step for step in steps if step.new]
    for done, (path, old, new) in enumerate(ordered, 1):
        try:
            with restore.reached(path) as place:
                if new is None:
                    require_unchanged(place, old)
                    restore.remove(place)
                elif old and old.is_folder and new.is_folder:
                    restore.set_metadata(place, _wanted(history, new))
                else:
                    restore.replace(place, _wanted(history, new), _DRAFT, partial(require_unchanged, place, old))
        except (OSError, StorageError) as error:
            failures[path] = getattr(error, "strerror", None) or str(error).removesuffix(".")
        if progress:
            progress(done, len(ordered))
    return failures


def _wanted(history: History, entry: Entry) -> restore.Wanted:
    fill = partial(history.contents.write_to, entry.digest)
    return restore.Wanted(entry.mode, fill, history.read(entry) if entry.is_link else b"")


def _is_routine(history: History, shown: Plan, step: Change) -> bool:
    is_index = step.path.endswith("/index") and not history.is_work(step.path, shown.target.git_dirs)
    return is_index and shown.repository == "restored"


class _Planner:
    def __init__(self, history: History, wish: Plan, present: State) -> None:
        self._history, self._wish = history, wish
        self._now, self._then = history.entries.all_at(present), history.entries.all_at(wish.target.state)
        self._edited = set() if wish.force else history.edited_by_person(present)
        self._git_dirs = wish.target.git_dirs or self._new_git_dirs()
        self._left: dict[str, str] = {}

    def plan(self) -> Plan:
        roots = self._history.roots(self._wish.target.git_dirs)
        changes = [change for change in changes_between(self._now, self._then) if is_within_any(change.path, roots)]
        own = {change.path for change in changes if self._is_repository_file(change.path)}
        git_steps, outcome = self._repository_steps([change for change in changes if change.path in own])
        steps, rebuildable = [], []
        for change in self._chosen([change for change in changes if change.path not in own]):
            if all(entry.gap == Gap.REBUILDABLE for entry in (change.old, change.new) if entry):
                rebuildable.append(change)
            elif reason := self._obstacle(change):
                self._left[change.path] = reason
            else:
                steps.append(change)
        steps = self._possible(sorted(steps + git_steps), [change.path for change in rebuildable if change.old])
        return self._wish._replace(steps=steps, left=self._left, rebuildable=rebuildable, repository=outcome)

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
        above = {folder for path in paths if path in self._then for folder in ancestors(path)}
        return [
            change
            for change in changes
            if is_within_any(change.path, paths) or (change.path in above and not (change.old and change.old.is_folder))
        ]

    def _obstacle(self, change: Change) -> str | None:
        if change.new and change.new.gap:
            return tr("the checkpoint holds no copy, because {cause}", cause=gap_cause(change.new))
        if change.old and change.old.gap and (change.old.is_folder or not self._wish.force):
            text = tr("guardfs cannot keep a copy of what is there now, because {cause}", cause=gap_cause(change.old))
            return text if change.old.is_folder else text + tr(". `--force` replaces it for good")
        if change.path in self._edited:
            return tr("it was changed after the last run or rewind ended. `--force` takes it back too")
        return None

    def _possible(self, steps: list[Change], rebuildable: list[str]) -> list[Change]:
        """Drops the steps that a path which stays makes impossible: above it, and beneath it."""
        occupied = {folder for path in (*self._left, *rebuildable) if path in self._now for folder in ancestors(path)}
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
        then, now = (RecordedRepository(self._git_dirs, each, self._history.read) for each in (self._then, self._now))
        damage = damage_between(then, now)
        if damage.is_broken or wanted:
            if not self._has_new_commits(now):
                return self._copied(self._all_but_other_worktrees(changes, now, damage.is_broken)), "restored"
            self._left[now.common_dir] = tr(
                "its branches were changed after the last run or rewind ended. `--force` takes them back too"
            )
        if steps := self._copied([change for change in changes if change.path in damage.missing]):
            return steps, "repaired"
        return [], "left" if then.refs != now.refs or (not wanted and self._index_differs(then, now)) else "same"

    def _index_differs(self, then: RecordedRepository, now: RecordedRepository) -> bool:
        """By size, since `git status` rewrites the times in it."""
        sizes = {entry and entry.size for entry in (each.entries.get(f"{each.git_dir}/index") for each in (then, now))}
        return len(sizes) > 1

    def _has_new_commits(self, now: RecordedRepository) -> bool:
        """Whether the person has moved this worktree's branch. A fetch or a `git status` does not count."""
        own = (f"{now.git_dir}/HEAD", f"{now.common_dir}/refs/stash")
        others = self._other_branches(now)
        moved = (path for path in self._edited if path in self._now and self._now[path].is_file and path not in others)
        return any(path in own or path.startswith(f"{now.common_dir}/refs/heads/") for path in moved)

    def _other_worktrees(self, now: RecordedRepository) -> list[str]:
        """Their git folders, without the main worktree's."""
        top = f"{now.common_dir}/worktrees/"
        heads = (path for path in self._now if path.startswith(top) and path[len(top) :].partition("/")[2] == "HEAD")
        return [folder for path in heads if (folder := path.removesuffix("/HEAD")) != now.git_dir]

    def _other_branches(self, now: RecordedRepository) -> set[str]:
        """The ref files and reflogs of the branches that other worktrees have checked out."""
        folders = {*self._other_worktrees(now), now.common_dir} - {now.git_dir}
        heads = ((now.read(f"{folder}/HEAD") or b"").decode(errors="surrogateescape").strip() for folder in folders)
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
            if change.new and change.new.gap:
                self._left[change.path] = self._obstacle(change) or ""
        return [change for change in changes if change.path not in self._left]


def gap_cause(entry: Entry) -> str:
    match entry.gap:
        case Gap.REBUILDABLE:
            return tr("it is a dependency, cache or build folder")
        case Gap.TOO_BIG:
            return tr("it is too big")
        case Gap.TOO_DEEP:
            return tr("it is nested too deeply")
    return tr("it cannot be read")
