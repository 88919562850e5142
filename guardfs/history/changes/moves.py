"""Finds the files that a program moved out of a workspace, so that undo can put them back there.

Such a move is a copy and a deletion. Only the copy is an approved change: the deletion is among the run's edits.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress

from guardfs.base.errors import GuardfsError
from guardfs.base.matching import common_length
from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.base.paths import lineage
from guardfs.history.changes.files import FileState, file_state, same
from guardfs.history.changes.open_changes import moved
from guardfs.history.changes.steps import Step, Steps
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Entry
from guardfs.history.contents import file_digest, new_hash


def moved_out(store: Steps, session: str, steps: Sequence[Step]) -> dict[str, Step]:
    """For each path that undo would remove and that came from a workspace, a step that deleted it there."""
    last = {step.names[-1]: step.after for step in steps}
    made = {path: state for path, state in last.items() if state and same(file_state(path), state)}
    # What a step has deleted or renamed comes back by that step.
    deleted_by_steps = {step.path for step in store.of(session) if step.after is None}
    renamed = {step.path for step in store.of(session) if step.target}
    made = _outside_workspaces(session, made)
    gone = _deleted(store, session).items() if made else ()
    deleted = {
        path: entry for path, entry in gone if path not in deleted_by_steps and renamed.isdisjoint(lineage(path))
    }
    by_content = defaultdict(list)
    for path, entry in deleted.items():
        by_content[entry.size, entry.digest].append(path)
    sizes = {size for size, _ in by_content}
    origins: dict[str, str] = {}  # of single files, and of the folders that moved whole
    for path, state in made.items():
        if state.is_folder or state.size not in sizes or any(each in origins for each in lineage(path)):
            continue
        # A file that was too big to copy is known by its modification time, which a move keeps.
        alike = by_content[state.size, _digest(path, state)] or by_content[state.size, b"%d" % state.modified]
        origin = max(alike, key=lambda each: common_length(each.split("/")[::-1], path.split("/")[::-1]), default="")
        if origin and (state.size or os.path.basename(origin) == os.path.basename(path)):
            alike.remove(origin)
            while os.path.basename(origin) == os.path.basename(path) and (
                os.path.dirname(path) in made and os.path.dirname(origin) in deleted
            ):
                path, origin = os.path.dirname(path), os.path.dirname(origin)
            origins[path] = origin
    found = {}
    for path in sorted(made, reverse=True):  # a folder is deleted after all in it
        top = next((each for each in lineage(path) if each in origins), None)
        if top and not os.path.lexists(origin := moved(path, top, origins[top])):
            found[path] = Step(origin, made[path], None)
    return found


def record_deletions(store: Steps, session: str, deletions: dict[str, Step]) -> None:
    """Makes them the run's last steps, with the moved files as their copies. So they are taken back first."""
    with store.contents.adding(session, tagged=True) as batch:
        for path, step in deletions.items():
            if step.lacks_copy:
                with suppress(FileNotFoundError, PermissionError), opened_parent(path) as at, opened_file(*at) as file:
                    step.copy = batch.add_file(file)[0]
    store.add(session, list(deletions.values()))


def _outside_workspaces(session: str, made: dict[str, FileState]) -> dict[str, FileState]:
    """Within a workspace a move is a rename, and a deleted file with the same content is the draft of a save."""
    for history in History.naming(session):
        with closing(history):
            made = {path: state for path, state in made.items() if not history.is_work(path)}
    return made


def _deleted(store: Steps, session: str) -> dict[str, Entry]:
    """What went from the run's workspaces while it ran, and is still gone."""
    deleted: dict[str, Entry] = {}
    for history in History.naming(session):
        with suppress(GuardfsError), closing(history):
            checkpoints = history.checkpoints(session)
            if checkpoints[-1].kind != "end":
                history.scan(git_dirs=checkpoints[-1].git_dirs)
            changes = (edit.change for edit in history.edits.of(session))
            deleted |= {path: old for path, old, new in changes if old and not new and history.is_work(path)}
    return {path: entry for path, entry in deleted.items() if not os.path.lexists(path)}


def _digest(path: str, state: FileState) -> bytes:
    if state.is_link:
        return new_hash(os.fsencode(state.content)).digest()
    with suppress(OSError), opened_parent(path) as place, opened_file(*place) as file:
        return file_digest(file)
    return b"?"
