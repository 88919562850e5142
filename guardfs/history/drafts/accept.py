"""Carries out a plan to accept a draft, and discards a draft.

A file appears whole or not at all, and leaves the draft only once it is on the disk. So an accept that was stopped at
any point can be run again.

Nothing is accepted if a file has changed since the preview.
"""

import errno
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from guardfs.base import own_changes
from guardfs.base.errors import StorageError, UsageError
from guardfs.base.kernel import checked, libc
from guardfs.base.language import tr
from guardfs.base.nofollow import LISTING, attributes_in, closing_descriptor
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.core import restore
from guardfs.history import disk_room
from guardfs.history.checkpoints.model import Change, Progress, ancestors
from guardfs.history.drafts.bases import ABSENT
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.plan import Plan, plan_accept
from guardfs.history.drafts.recording import TEMPORARY_NAME, Recording
from guardfs.history.drafts.store import Draft
from guardfs.history.drafts.versions import is_current, modified


class StalePlanError(UsageError):
    def __init__(self) -> None:
        super().__init__(
            tr("The draft or your files have changed since the preview, so nothing was accepted. Try again.")
        )


class Result(NamedTuple):
    done: list[Change]
    left: dict[str, str]  # the plan's, and the steps that failed. Protected files that wait are not among them.
    way_back: str  # the command that takes it back, if anything was written
    is_finished: bool  # nothing remained, so the draft is gone


def accept(shown: Plan, progress: Progress | None = None) -> Result:
    """Does exactly what a plan says, or raises `StalePlanError`."""
    disk_room.use_reserve_if_full()
    with closing(Draft(shown.change_set.draft.id)) as draft:
        draft.lock()
        plan = plan_accept(ChangeSet(draft, shown.change_set.policy), shown.paths, shown.confirmed)
        if plan.id != shown.id:
            raise StalePlanError
        writer, way_back = _Writer(plan, progress), ""
        if plan.has_steps:
            own_changes.announce(step.path for step in plan.steps if step.path in (*plan.paths, *plan.confirmed))
            with closing(Recording(plan)) as recording:
                writer.write(recording)
                way_back = recording.way_back if writer.done else ""
        _flush(draft)
        landed = {*plan.settled, *(step.path for step in plan.steps)} - writer.failures.keys()
        accepted = [each.path for each in reversed(plan.change_set.changes) if each.path in landed]
        for repository in (each for each in plan.repositories if each.folder not in writer.failures):
            # The refs go last, since they tell whether the rest may follow.
            accepted += sorted(repository.paths, key=lambda path: "refs" in path[len(repository.folder) :])
        is_finished = {each.path for each in plan.change_set.changes}.issubset(accepted)
        if is_finished:
            draft.remove()
        else:
            _drop(plan.change_set, accepted)
        return Result(writer.done, plan.left | writer.failures, way_back, is_finished)


def discard(draft_id: str) -> None:
    with closing(Draft(draft_id)) as draft:
        draft.lock()
        draft.remove()


class _Writer:
    def __init__(self, plan: Plan, progress: Progress | None) -> None:
        self.done: list[Change] = []
        self.failures: dict[str, str] = {}
        self._plan, self._versions, self._progress = plan, plan.change_set.versions, progress
        self._total = len(plan.steps) + sum(len(each.steps) for each in plan.repositories)
        self._stopped = ""  # why no further step is tried

    def write(self, recording: Recording) -> None:
        plan = self._plan
        # Removals come first, to make room. Files keep the order in which the draft wrote them, which `make` goes by.
        ordered = [step for step in reversed(plan.steps) if not step.new]
        # A worktree's `.git` file comes first in its folder, since a rewind takes it back only once the rest is gone.
        frame = {step for step in plan.steps if step.new and (step.new.is_folder or step.path.endswith("/.git"))}
        ordered += sorted(frame, key=lambda step: (step.path.removesuffix("/.git"), step.path))
        files = (step for step in plan.steps if step.new and step not in frame)
        ordered += sorted(files, key=lambda step: (step.path in plan.merged, modified(step.new) if step.new else 0))
        for step in ordered:
            if reason := self._take(recording, step):
                self.failures[step.path] = reason
            elif step.path in plan.merged:
                with suppress(OSError):  # so that an accept that is killed does not merge it a second time
                    _rebase(plan.change_set, step.path)
        for repository in plan.repositories:
            if reason := next(filter(None, (self._take(recording, step) for step in repository.steps)), ""):
                self.failures[repository.folder] = reason

    def _take(self, recording: Recording, step: Change) -> str:
        """Returns why it failed."""
        if self._stopped:
            return self._stopped
        try:
            with recording.of(step) as note, restore.reached(step.path) as place:

                def check(is_built: bool = False) -> None:
                    _require_unchanged(place, step)
                    note(restore.Place(place.folder, TEMPORARY_NAME) if is_built else None)

                if step.new is None:
                    check()
                    restore.remove(place)
                elif step.old and step.old.is_folder and step.new.is_folder:
                    check()
                    restore.set_metadata(place, self._wanted(step, place))
                else:
                    restore.replace(place, self._wanted(step, place), TEMPORARY_NAME, partial(check, is_built=True))
        except (OSError, StorageError) as error:
            reason = getattr(error, "strerror", None) or str(error).removesuffix(".")
            if getattr(error, "errno", None) in disk_room.FULL:
                reason = self._stopped = tr("the disk is full. Free some space, and accept again")
            return reason
        self.done.append(step)
        if self._progress:
            self._progress(len(self.done), self._total)
        return ""

    def _wanted(self, step: Change, place: restore.Place) -> restore.Wanted:
        path, old, new = step
        assert new is not None
        return restore.Wanted(
            new.mode,
            partial(self._versions.write_to, new),
            self._versions.read(new) if new.is_link else b"",
            # Build output must not look newer than sources that were merged.
            times=(time.time_ns(), modified(new)) if modified(new) and is_in_rebuildable(path) else None,
            attributes=attributes_in(*place) if old and old.is_file and new.is_file else None,
        )


def _require_unchanged(place: restore.Place, step: Change) -> None:
    try:
        status = os.lstat(place.name, dir_fd=place.folder)
        is_unchanged = step.old is not None and is_current(step.old, status)
    except FileNotFoundError:
        is_unchanged = step.old is None or step.new is None
    if not is_unchanged:
        raise OSError(errno.ESTALE, tr("it changed during the accept"))


def _flush(draft: Draft) -> None:
    """A power cut must not find a file gone from the draft before it has reached the disk."""
    for root in {
        os.stat(layer.root).st_dev: layer.root for layer in draft.layers if os.path.isdir(layer.root)
    }.values():
        with closing_descriptor(os.open(root, LISTING)) as folder:
            checked(libc.syncfs(folder))


def _drop(change_set: ChangeSet, paths: Sequence[str]) -> None:
    """Takes accepted changes out of the layers, so that a later run sees the real files there.

    Where the real file cannot show through, the draft's version stays and becomes the base.
    """
    hiding, accepted = change_set.hiding, set(paths)
    kept = {each for change in change_set.changes if change.path not in accepted for each in ancestors(change.path)}
    for path in paths:
        layer, entry = change_set.draft.layer_of(path), change_set.upper.get(path)
        with suppress(OSError):  # the next accept finds that it has landed
            if layer and hiding.isdisjoint(ancestors(path)) and path not in kept and not (entry and entry.is_folder):
                with restore.reached(layer.upper_path(path)) as place:
                    restore.remove(place)
                change_set.draft.bases.put(path, ABSENT)
            else:
                _rebase(change_set, path)


def _rebase(change_set: ChangeSet, path: str) -> None:
    entry = change_set.upper.get(path)
    change_set.draft.bases.put(path, *(change_set.versions.as_base(entry) if entry else (ABSENT, None)))
