"""Plans an accept: merges a draft's changes with what the person has done since. It changes nothing.

Each file is merged from the version that the draft started with. Lines are merged only in text of up to 1 MB, outside
dependency folders.
"""

import os
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import lineage
from guardfs.base.terms import Verdict
from guardfs.history.checkpoints import databases
from guardfs.history.checkpoints.model import Change, Entry, ancestors, gap_cause
from guardfs.history.contents import new_hash
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.repositories import RepositoryPlan, plan_repositories
from guardfs.history.drafts.versions import on_disk
from guardfs.history.merging import MAX_MERGED_BYTES, merged_text


class Plan(NamedTuple):
    change_set: ChangeSet
    paths: tuple[str, ...]  # only these and what lies beneath them, or everything
    confirmed: tuple[str, ...]  # the protected paths that may land
    steps: list[Change]  # from what is really there to what will be, in order of path
    merged: set[str]  # the steps that keep the person's changes too
    settled: list[str]  # the changes that need no step, because the real path has them already
    protected: list[Change]  # the steps that wait to be named or confirmed
    left: dict[str, str]  # conflicts, and what else cannot land, with the reasons
    repositories: list[RepositoryPlan]

    @property
    def id(self) -> str:
        """The same for two plans that do the same to the same files. A refresh of git's index does not change it."""
        git = [(each.folder, each.notes, each.moves) for each in self.repositories]
        return new_hash(ascii((self.steps, self.protected, sorted(self.left), git)).encode()).hexdigest()

    @property
    def has_steps(self) -> bool:
        return bool(self.steps or any(each.steps for each in self.repositories))


class _ConflictError(Exception):
    pass


def plan_accept(change_set: ChangeSet, paths: Sequence[str] = (), confirmed: Collection[str] = ()) -> Plan:
    """`paths` are real and absolute. A protected file lands only if it is itself among them, or is `confirmed`."""
    changed = {each for change in change_set.changes for each in lineage(change.path)} if paths else set()
    for path in paths:
        if path not in changed:
            raise UsageError(tr("The draft does not change {path}. `guardfs review` lists its changes.", path=path))
    return _Planner(change_set, tuple(paths), tuple(sorted(confirmed))).plan()


class _Planner:
    def __init__(self, change_set: ChangeSet, paths: tuple[str, ...], confirmed: tuple[str, ...]) -> None:
        self._set, self._versions = change_set, change_set.versions
        self._plan = Plan(change_set, paths, confirmed, [], set(), [], [], {}, [])
        self._named = {*paths, *confirmed}
        self._steps: dict[str, Change] = {}
        self._real_folder = cache(on_disk)

    def plan(self) -> Plan:
        plan = self._plan
        chosen = {member for path in plan.paths for member in databases.family(path)}
        for repository in (found := plan_repositories(self._set, plan.paths, self._named)):
            plan.left.update(repository.left)
            plan.repositories.extend([] if repository.left or not repository.is_chosen else [repository])
        of_git = {path for repository in found for path in repository.paths}
        for change in self._set.changes:
            if change.path not in of_git and (
                not chosen or not chosen.isdisjoint((change.path, *ancestors(change.path)))
            ):
                self._add(change)
        self._keep_databases_whole()
        self._keep_occupied_folders()
        self._hold_back_empty_folders()
        for step in [*self._steps.values()]:
            self._add_folders_above(step)
        return plan._replace(steps=sorted(self._steps.values(), key=lambda step: step.path))

    def _add(self, change: Change) -> None:
        path, plan, real = change.path, self._plan, on_disk(change.path)
        try:
            wanted = self._wanted(change, real)
        except (_ConflictError, OSError) as error:
            plan.left[path] = getattr(error, "strerror", None) or str(error)
            return
        if self._versions.same(wanted, real):
            plan.settled.append(path)
        elif (decision := self._set.decision(change)).verdict is Verdict.DENY:
            plan.left[path] = tr("the policy forbids it: {reason}", reason=decision.reason.rstrip(".。"))
        elif self._set.is_protected(change) and path not in self._named:
            plan.protected.append(Change(path, real, wanted))
        else:
            self._steps[path] = Change(path, real, wanted)
            plan.merged.update([path] if wanted != change.new else [])

    def _wanted(self, change: Change, real: Entry | None) -> Entry | None:
        versions, base, new = self._versions, self._versions.base(change.path), change.new
        if gap := next((entry for entry in (new, real) if entry and entry.gap), None):
            raise _ConflictError(gap_cause(gap))
        if versions.same(real, base) or versions.same(real, new):
            return new
        if real is None:
            raise _ConflictError(tr("conflict: you deleted it, and the draft changed it"))
        if new is None:
            raise _ConflictError(tr("conflict: you changed it, and the draft deleted it"))
        if real.is_folder and new.is_folder:
            return real
        if base is None:
            raise _ConflictError(tr("conflict: you and the draft both made it"))
        if base.is_file and real.is_file and new.is_file:
            mode = new.mode if real.mode == base.mode else real.mode
            if versions.same_content(base, new) or versions.same_content(real, new):
                return real._replace(mode=mode)
            if versions.same_content(base, real):
                return new._replace(mode=mode)
            is_small = not base.gap and max(base.size, real.size, new.size) <= MAX_MERGED_BYTES
            if is_small and (content := merged_text(*map(versions.read, (base, real, new)))) is not None:
                return versions.made(mode, content)
        raise _ConflictError(tr("conflict: you and the draft both changed it, and the changes do not merge"))

    def _keep_databases_whole(self) -> None:
        """A database with the journal of another moment is corrupt."""
        for family in {
            databases.family(path) for path, old, _ in self._steps.values() if old or databases.is_journal(path)
        }:
            if any(path in self._set.upper or os.path.lexists(path) for path in family[1:]):
                states = ((on_disk(path), self._versions.base(path), self._set.upper.get(path)) for path in family)
                if not all(
                    self._versions.same(real, base) or self._versions.same(real, new) for real, base, new in states
                ):
                    for path in self._steps.keys() & family:
                        self._leave(path, tr("conflict: you have used this database since"))

    def _keep_occupied_folders(self) -> None:
        """A folder stays for as long as anything in it does."""
        waiting = {each for path in self._plan.left for each in ancestors(path)}
        waiting |= {each for step in self._plan.protected for each in ancestors(step.path)}
        for path, old, new in sorted(self._steps.values(), key=lambda step: step.path, reverse=True):
            if old and old.is_folder and not (new and new.is_folder):
                names = os.listdir(path) if os.access(path, os.R_OK) else []
                if any(f"{path}/{name}" not in self._steps for name in names):
                    if new:
                        self._leave(path, tr("a folder is in its place, and not all in that can be removed"))
                    else:
                        del self._steps[path]
                        self._plan.settled.extend([] if path in waiting else [path])

    def _hold_back_empty_folders(self) -> None:
        """A new folder waits with the files that it was made for. Any step beneath it brings it back."""
        for path in (*self._plan.left, *(step.path for step in self._plan.protected)):
            for folder in ancestors(path):
                if (step := self._steps.get(folder)) and step.old is None:
                    del self._steps[folder]

    def _add_folders_above(self, step: Change) -> None:
        missing: list[Change] = []
        for folder in ancestors(step.path) if step.new else ():
            found = self._steps[folder].new if folder in self._steps else self._real_folder(folder)
            if found and found.is_folder:
                self._steps |= {each.path: each for each in missing}
                return
            if found or folder not in self._set.upper:
                self._leave(step.path, tr("conflict: {path} is not a folder", path=folder))
                return
            missing.append(Change(folder, None, self._set.upper[folder]))

    def _leave(self, path: str, reason: str) -> None:
        del self._steps[path]
        self._plan.merged.discard(path)
        self._plan.left[path] = reason
