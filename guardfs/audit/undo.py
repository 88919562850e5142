"""Chooses the steps to take back, and takes them back, the last one first."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from guardfs.audit.files import facts_in, opened_parent
from guardfs.audit.flights import lineage
from guardfs.audit.journal import Journal, Step
from guardfs.audit.restoring import LeftAlone, Restorer
from guardfs.base.errors import UsageError
from guardfs.base.language import tr


class Refusal(NamedTuple):
    path: str
    reason: str
    copy: str | None  # where the earlier content is


class Result(NamedTuple):
    restored: list[str]
    refusals: list[Refusal]
    displaced: str | None  # the folder that holds what was overwritten or removed


def latest_run(journal: Journal, paths: Sequence[str]) -> str | None:
    """The last run that left something to take back."""
    return next((session for session in journal.sessions() if pending_steps(journal, session, paths)), None)


def pending_steps(journal: Journal, session: str, paths: Sequence[str] = ()) -> list[Step]:
    """With `paths`, the steps at or beneath them, those that a rename ties to them, and the folders that they need."""
    steps = [step for step in journal.steps(session) if step.is_pending]
    if not paths:
        return steps
    wanted, moves = set(paths), [step for step in steps if step.target is not None]
    while tied := {name for move in moves if _reaches(move, wanted) for name in move.names} - wanted:
        wanted |= tied
    chosen = {step for step in steps if _reaches(step, wanted)}
    above = {folder for step in chosen if step.before for folder in lineage(os.path.dirname(step.path))}
    return [step for step in steps if step in chosen or (step.path in above and _removed_a_folder(step))]


def undo(journal: Journal, session: str, steps: Sequence[Step], progress: Callable[[int], None]) -> Result:
    """`progress` hears how many steps are done."""
    if not journal.claim(session):
        raise UsageError(
            tr("Run {session} is still going, or is being undone. Try again when it ends.", session=session)
        )
    restorer = Restorer(journal, session)
    refused: dict[str, str] = {}
    stuck_moves: set[str] = set()
    try:
        for done, step in enumerate(reversed(steps), 1):
            try:
                # An earlier step expects the name as the later one found it.
                if any(name in refused for name in step.names) or _reaches(step, stuck_moves):
                    raise LeftAlone(tr("a later change to it was not taken back"))
                restorer.take_back(step)
            except LeftAlone as refusal:
                for name in step.names:
                    refused.setdefault(name, str(refusal))
                if step.target is not None:
                    stuck_moves.update(step.names)
            progress(done)
        _restore_folder_times([step for step in steps if step.path not in refused])
    finally:
        journal.release(session)
    copies = {step.path: journal.place(session, step.copy) for step in reversed(steps) if step.copy}
    return Result(
        [path for path in dict.fromkeys(step.path for step in steps) if path not in refused],
        [Refusal(path, reason, copies.get(path)) for path, reason in sorted(refused.items())],
        restorer.displaced if restorer.has_displaced else None,
    )


def _reaches(step: Step, folders: set[str]) -> bool:
    return bool(folders) and any(folder in folders for name in step.names for folder in lineage(name))


def _removed_a_folder(step: Step) -> bool:
    return step.target is None and bool(step.before and step.before.is_folder and step.after is None)


def _restore_folder_times(steps: Sequence[Step]) -> None:
    """Putting a folder's entries back has changed its times."""
    for step in reversed(steps):
        if step.before and _removed_a_folder(step):
            with suppress(OSError), opened_parent(step.path) as (folder, name):
                if (now := facts_in(folder, name)) and now.is_folder:
                    times = (step.before.accessed, step.before.modified)
                    os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
