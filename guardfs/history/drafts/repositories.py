"""Plans how a draft's commits arrive in the repositories that exist already. A new repository lands as plain files.

Objects are verified and only ever added. Refs are merged by name, and the index by path. Git's settings, its hooks and
its other files are left to the plain merge.

Git verifies the objects in a sandbox, without the draft's settings.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from guardfs.base.files import HOST
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import Verdict
from guardfs.base.text import printable
from guardfs.git import objects
from guardfs.git.layout import is_git_folder
from guardfs.git.refs import OBJECT_ID
from guardfs.git.scratch import GitError, ScratchRepository, scratch_repository
from guardfs.history.checkpoints.model import Change, Entry, ancestors, parent_of
from guardfs.history.drafts.branches import Branches
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.versions import location, on_disk, opened

_FOLDER, _FILE = Entry(stat.S_IFDIR | 0o755), stat.S_IFREG | 0o644
_IN_WORKTREE = r"(?:worktrees/[^/]+/)?"
# These mean nothing once their command has ended, or git makes them again.
_PASSING = r"ORIG_HEAD|FETCH_HEAD|COMMIT_EDITMSG|AUTO_MERGE|gc\.\w+|sharedindex\.\w+|info/refs|.*\.lock"
# A merge or rebase that is under way belongs with the HEAD and the index.
_UNDER_WAY = r"[A-Z_]+|(?:rebase-merge|rebase-apply|sequencer)(?:/.*)?"
_MERGED = re.compile(
    rf"(?s){_IN_WORKTREE}(?:(?:objects|refs|logs|reftable)(?:/.*)?|packed-refs|index|{_PASSING}|{_UNDER_WAY})"
)


class RepositoryPlan(NamedTuple):
    folder: str  # the common git folder
    paths: list[str]  # the draft's changes that this plan stands for
    is_chosen: bool
    steps: list[Change]  # in an order that leaves the repository sound after each
    moves: list[tuple[str, bytes | None]]  # each ref that gets a new value
    notes: list[str]  # the same in words
    left: dict[str, str]  # the folder and a reason, if nothing of it can land


class _RefusedError(Exception):
    pass


def plan_repositories(change_set: ChangeSet, paths: Sequence[str], named: Collection[str]) -> list[RepositoryPlan]:
    """With `paths`, a repository is chosen whole, by its git folder or one above that."""
    is_common = cache(lambda folder: is_git_folder(folder) and not os.path.lexists(f"{folder}/commondir"))
    holder = cache(lambda folder: next(filter(is_common, (folder, *ancestors(folder))), None))
    groups: defaultdict[str, list[Change]] = defaultdict(list)
    for change in change_set.changes:
        was_folder = change.old and change.old.is_folder
        if folder := change.path if was_folder and is_common(change.path) else holder(parent_of(change.path)):
            groups[folder].append(change)
    plans = []
    for folder, changes in groups.items():
        is_deleted = any(path == f"{folder}/HEAD" and not new for path, _, new in changes)
        own = [each for each in changes if is_deleted or _is_merged(folder, each.path)]
        is_chosen = not paths or is_within_any(folder, paths)
        plan = RepositoryPlan(folder, [each.path for each in own], is_chosen, [], [], [], {})
        try:
            if is_chosen and own:
                _require_permission(change_set, folder, named)
            if is_chosen and is_deleted:
                _plan_deletion(change_set, plan, own, named)
            elif is_chosen and own:
                _Planner(change_set, plan, own).fill()
        except GitError:
            plan.left[folder] = tr("git cannot read the draft's index or yours")
        except (_RefusedError, OSError) as error:
            plan.left[folder] = getattr(error, "strerror", None) or str(error)
        plans += [plan] if own else []
    return plans


def _is_merged(folder: str, path: str) -> bool:
    """A worktree that is new, or that the draft removed, lands as plain files."""
    name = path[len(folder) + 1 :]
    worktree = re.match(r"worktrees/[^/]+", name)
    return bool(_MERGED.fullmatch(name)) and (not worktree or is_git_folder(f"{folder}/{worktree[0]}"))


def _require_permission(change_set: ChangeSet, folder: str, named: Collection[str]) -> None:
    """The whole repository may lie in a protected folder."""
    write = Change(f"{folder}/HEAD", Entry(_FILE), Entry(_FILE))
    if (decision := change_set.decision(write)).verdict is Verdict.DENY:
        raise _RefusedError(tr("the policy forbids it: {reason}", reason=decision.reason.rstrip(".。")))
    if change_set.is_protected(write) and folder not in named:
        raise _RefusedError(tr("it is protected. To accept it, name it with `--path`"))


def _plan_deletion(change_set: ChangeSet, plan: RepositoryPlan, changes: list[Change], named: Collection[str]) -> None:
    """Half a repository is of no use, so it goes whole or not at all."""
    if plan.folder not in named and (plan.folder in change_set.policy.git_dirs or any(new for _, _, new in changes)):
        raise _RefusedError(tr("the draft deletes this repository. To accept that, name it with `--path`"))
    _require_untouched(change_set, plan.folder)
    if any(new and change_set.is_protected(Change(path, old, new)) for path, old, new in changes):
        raise _RefusedError(tr("the draft has damaged this repository"))
    plan.steps.extend(Change(path, on_disk(path), None) for path, _, new in reversed(changes) if not new)
    plan.notes.append(tr("The repository is deleted."))


def _require_untouched(change_set: ChangeSet, top: str) -> None:
    versions = change_set.versions
    for path in (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names if name != "index"):
        is_hidden = path in change_set.upper or not change_set.hiding.isdisjoint(ancestors(path))
        if is_hidden and not versions.same(on_disk(path), versions.base(path)):
            raise _RefusedError(tr("conflict: you have used this repository since"))


class _Planner:
    def __init__(self, change_set: ChangeSet, plan: RepositoryPlan, changes: list[Change]) -> None:
        self._set, self._versions, self._plan, self._folder = change_set, change_set.versions, plan, plan.folder
        self._changes = {change.path: change for change in changes}
        self._made_folders: set[str] = set()

    def fill(self) -> None:
        folder, branches = self._folder, Branches(self._set, self._folder, self._changes)
        if any(new and new.gap for _, _, new in self._changes.values()):
            raise _RefusedError(tr("it cannot be read"))
        ids = [value for value in branches.real.values() if re.fullmatch(OBJECT_ID, value)]
        shown = [*(layer.upper for layer in self._set.draft.layers), folder, *_alternates(folder)]
        with scratch_repository(folder, shown, len(ids[0]) if ids else _id_length(self._changes)) as git:
            self._add_objects(git)
            for path in (
                f"{folder}/shallow",
                *(f"{each}/{name}" for each in branches.git_dirs for name in self._shared(each)),
            ):
                if entry := self._set.upper.get(path) or on_disk(path):
                    git.link(os.path.basename(path), location(entry))
            branches.merge(git.is_ancestor)
            tips = [value for _, value in branches.moves if value and re.fullmatch(OBJECT_ID, value)]
            if tips and not git.has_all_objects(tips, ids):
                raise _RefusedError(tr("objects that the draft's commits need are missing"))
            if branches.uses_reftable:
                self._add_tables(branches)
            else:
                self._add_refs(branches)
            for git_dir in branches.following:
                self._add_state_of_head(git_dir)
                self._add_index(git, git_dir, git_dir in branches.moving)
        if any(os.path.lexists(f"{step.path}.lock") for step in self._plan.steps):
            raise _RefusedError(tr("git is at work there, or has left a lock file"))
        self._plan.moves.extend(branches.moves)
        self._plan.notes.extend(map(printable, branches.notes))

    def _shared(self, git_dir: str) -> list[str]:
        names = [*os.listdir(git_dir), *(path.removeprefix(f"{git_dir}/") for path in self._changes)]
        return [name for name in names if re.fullmatch(r"sharedindex\.\w+", name)]

    def _add_objects(self, git: ScratchRepository) -> None:
        added = {
            path[len(self._folder) + 1 :]: new
            for path, _, new in self._changes.values()
            if new and (objects.is_object_file(path) or path.endswith((".promisor", ".mtimes"))) and not on_disk(path)
            if re.fullmatch(r"objects/\w+/[\w.-]+", path[len(self._folder) + 1 :])
        }
        for name, entry in added.items():
            if not entry.is_file or not _is_intact(name, entry):
                raise _RefusedError(tr("the draft's git object {name} is damaged", name=name))
            git.link(name, location(entry))
        for name in (each for each in added if each.endswith(".idx")):
            if not os.path.lexists(pack := f"{self._folder}/{name[:-3]}pack") and f"{name[:-3]}pack" not in added:
                continue  # git ignores an index that has no pack
            git.link(f"{name[:-3]}pack", pack)
            if not git.is_pack_sound(name):
                raise _RefusedError(tr("the draft's git object {name} is damaged", name=name))
        for name in sorted(added, key=lambda name: name.endswith(".idx")):  # its index is what makes git see a pack
            self._put(f"{self._folder}/{name}", added[name])

    def _add_tables(self, branches: Branches) -> None:
        """All refs share the tables, so those land together, and only if the person has changed none."""
        for top in (f"{git_dir}/reftable" for git_dir in branches.git_dirs):
            if changes := [change for path, change in self._changes.items() if is_within(path, top)]:
                listing = self._changes.get(f"{top}/tables.list")
                if not listing or not any(self._versions.same(on_disk(listing.path), each) for each in listing[1:]):
                    raise _RefusedError(tr("conflict: you have used this repository since"))
                for path, _, new in sorted(changes, key=lambda each: (not each.new, each is listing)):
                    self._put(path, new)

    def _add_refs(self, branches: Branches) -> None:
        deleted = [name for name, value in branches.moves if value is None]
        if deleted and (packed := on_disk(path := f"{self._folder}/packed-refs")):
            names = b"|".join(re.escape(os.fsencode(name)) for name in deleted)
            self._write(path, re.sub(rb"(?m)^\w+ (?:%b)\n(?:\^\w+\n)?" % names, b"", self._versions.read(packed)))
        for name, value in sorted(branches.moves, key=lambda move: move[1] is not None):
            if name.startswith("refs/"):
                self._add_log(name, is_deleted=value is None)
            self._write(f"{self._folder}/{name}", value and value + b"\n")

    def _add_log(self, name: str, is_deleted: bool = False) -> None:
        """The draft's new lines follow the person's."""
        worktree = name.removesuffix("HEAD") if re.fullmatch(f"{_IN_WORKTREE}HEAD", name) else ""
        path = f"{self._folder}/{worktree}logs/{name.removeprefix(worktree)}"
        if is_deleted:
            self._put(path, None)
        elif (change := self._changes.get(path)) and change.new and change.new.is_file:
            base, real, new = (
                self._versions.read(each) if each else b"" for each in (change.old, on_disk(path), change.new)
            )
            if real == base or (new.startswith(base) and not real.endswith(new[len(base) :])):
                self._write(path, new if real == base else real + new[len(base) :])

    def _add_state_of_head(self, git_dir: str) -> None:
        self._add_log(f"{git_dir}/HEAD".removeprefix(f"{self._folder}/"))
        for path, old, new in self._changes.values():
            name = path.removeprefix(f"{git_dir}/")
            is_under_way = name != "HEAD" and re.fullmatch(_UNDER_WAY, name) and not re.fullmatch(_PASSING, name)
            if is_under_way and (not new or new.is_file) and self._versions.same(on_disk(path), old):
                self._put(path, new)

    def _add_index(self, git: ScratchRepository, git_dir: str, is_head_moving: bool) -> None:
        """The index becomes the draft's, with what the person has staged or unstaged since."""
        if (change := self._changes.get(f"{git_dir}/index")) and change.new and change.new.is_file:
            indexes = [each and self._versions.read(each) for each in (change.old, on_disk(change.path), change.new)]
            base, real, new = map(git.entries_of, indexes)
            staged = {path for path in base.keys() | real.keys() if base.get(path) != real.get(path)}
            # A staged file that the draft has committed too would show as staged against that commit, undoing it.
            own = {path: real.get(path, []) for path in staged if not is_head_moving or base.get(path) == new.get(path)}
            if {path: states for path, states in (new | own).items() if states} != real and base != new:
                self._write(change.path, git.edited(indexes[2] or b"", own))

    def _write(self, path: str, content: bytes | None) -> None:
        mode = real.mode if (real := on_disk(path)) and real.is_file else _FILE
        self._put(path, None if content is None else self._versions.made(mode, content))

    def _put(self, path: str, new: Entry | None) -> None:
        steps = self._plan.steps
        removed = {step.path for step in steps if not step.new} if new and "/refs/" in path else set()
        for folder in [each for each in ancestors(path) if new and is_within(each, self._folder)][::-1]:
            if folder not in self._made_folders and (folder in removed or not on_disk(folder)):
                steps.append(Change(folder, None, _FOLDER))
            self._made_folders.add(folder)
        if not self._versions.same(real := on_disk(path), new) and (new or (real and not real.is_folder)):
            steps.append(Change(path, real, new))


def _is_intact(name: str, entry: Entry) -> bool:
    with opened(entry) as file, open(file, "rb", closefd=False) as reader:
        return not objects.is_object_file(f"/{name}") or objects.is_intact(name.removeprefix("objects/"), reader)


def _id_length(changes: Mapping[str, Change]) -> int:
    return next((2 * len(found) for found in map(objects.loose_id, changes) if found), 40)


def _alternates(folder: str) -> list[str]:
    listed = os.fsdecode(HOST.data(f"{folder}/objects/info/alternates", 1 << 16) or b"")
    return [os.path.normpath(os.path.join(folder, "objects", line)) for line in listed.splitlines() if line]
