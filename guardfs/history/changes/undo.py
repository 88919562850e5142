"""Chooses the steps to take back, and takes them back, the last one first.

A file comes back with its mode, times and extended attributes. Files that the run moved out of the workspace go back
there. What an undo replaces is kept for `max_days`. When a deleted hard link comes back, it is a file of its own, and
the other names keep what was written.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.files import HOST
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_parent
from guardfs.base.paths import lineage
from guardfs.base.terms import UNDO_SESSION_PREFIX
from guardfs.history.changes.files import file_state_in
from guardfs.history.changes.rehearsal import Rehearsal
from guardfs.history.changes.restorer import LeftAlone, Restorer
from guardfs.history.changes.steps import Stage, Step, Steps


class Refusal(NamedTuple):
    path: str
    reason: str
    copy: str | None  # where the earlier content is


class Result(NamedTuple):
    restored: list[str]
    refusals: list[Refusal]
    displaced: str | None  # the folder that holds what was overwritten or removed


def last_to_change(store: Steps, paths: Sequence[str], among: Collection[str] = ()) -> str | None:
    """The last run, of those `among` or of all, that changed these paths or anything. It may have been undone since."""
    for session in (each for each in _runs(store) if not among or each in among):
        steps = [step for step in store.of(session) if step.is_pending or step.stage is Stage.UNDONE]
        if any(not paths or _reaches(step, set(paths)) for step in steps):
            return session
    return None


def last_to_undo(store: Steps, paths: Sequence[str]) -> str | None:
    """The last run that left something to take back."""
    return next((session for session in _runs(store) if pending_steps(store, session, paths)), None)


def _runs(store: Steps) -> list[str]:
    return [each for each in store.sessions() if not each.startswith(UNDO_SESSION_PREFIX)]


def pending_steps(store: Steps, session: str, paths: Sequence[str] = ()) -> list[Step]:
    """With `paths`, the steps at or beneath them, those that a rename ties to them, and the folders that they need."""
    steps = [step for step in store.of(session) if step.is_pending]
    if not paths:
        return steps
    wanted, moves = set(paths), [step for step in steps if step.target is not None]
    while tied := {name for move in moves if _reaches(move, wanted) for name in move.names} - wanted:
        wanted |= tied
    chosen = {step for step in steps if _reaches(step, wanted)}
    above = {folder for step in chosen if step.before for folder in lineage(os.path.dirname(step.path))}
    return [step for step in steps if step in chosen or (step.path in above and _removed_a_folder(step))]


def undo(
    store: Steps, session: str, steps: Sequence[Step], progress: Callable[[int], None], restorer: Restorer | None = None
) -> Result:
    """`progress` hears how many steps are done."""
    restorer = restorer or Restorer(store, session)
    with store.undoing(session):
        # The run, or another undo, may have gone on while the person read the list.
        chosen = {(step.id, step.path) for step in steps}
        steps = [step for step in pending_steps(store, session) if (step.id, step.path) in chosen]
        is_running = store.is_running(session)
        try:
            refused = _take_back(restorer, steps, is_running, progress)
            _restore_folder_times([step for step in steps if step.path not in refused])
        finally:
            if not is_running:
                store.end_run(session)
    earliest = {step.path: step for step in reversed(steps) if step.path in refused and step.copy}
    copies = {path: restorer.export(step) for path, step in earliest.items()}
    return Result(
        [path for path in dict.fromkeys(step.path for step in steps) if path not in refused],
        [Refusal(path, reason, copies.get(path)) for path, reason in sorted(refused.items())],
        restorer.displaced,
    )


def rehearse(store: Steps, session: str, steps: Sequence[Step]) -> dict[str, str]:
    """The paths that `undo` would leave alone, each with the reason."""
    return _take_back(Rehearsal(store, session), steps, store.is_running(session), lambda done: None)


def _take_back(
    restorer: Restorer, steps: Sequence[Step], is_running: bool, progress: Callable[[int], None]
) -> dict[str, str]:
    """Returns the paths that were left alone, each with the reason."""
    refused: dict[str, str] = {}
    stuck_moves: set[str] = set()
    for done, step in enumerate(reversed(steps), 1):
        try:
            if is_running and step.stage is Stage.OPEN:
                raise LeftAlone(tr("the run is still changing it"))
            # An earlier step expects the name as the later one found it.
            if any(name in refused for name in step.names) or _reaches(step, stuck_moves):
                raise LeftAlone(tr("a later change to it was not taken back"))
            if _would_orphan_a_worktree(step):
                raise LeftAlone(tr("its worktree holds files, and `git worktree remove` takes all of that away"))
            restorer.take_back(step)
        except LeftAlone as refusal:
            for name in step.names:
                refused.setdefault(name, str(refusal))
            if step.target is not None:
                stuck_moves.update(step.names)
        progress(done)
    return refused


def _would_orphan_a_worktree(step: Step) -> bool:
    """A new worktree is native, so its files have no steps that would have removed them first."""
    folder, name = os.path.split(step.path)
    is_new_link = name == ".git" and step.before is None and step.after is not None and step.after.is_file
    return is_new_link and len(HOST.names_in(folder)) > 1


def _reaches(step: Step, folders: set[str]) -> bool:
    return bool(folders) and any(folder in folders for name in step.names for folder in lineage(name))


def _removed_a_folder(step: Step) -> bool:
    return step.target is None and bool(step.before and step.before.is_folder and step.after is None)


def _restore_folder_times(steps: Sequence[Step]) -> None:
    """Putting a folder's entries back has changed its times."""
    for step in reversed(steps):
        if step.before and _removed_a_folder(step):
            with suppress(OSError), opened_parent(step.path) as (folder, name):
                if (now := file_state_in(folder, name)) and now.is_folder:
                    times = (step.before.accessed, step.before.modified)
                    os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
