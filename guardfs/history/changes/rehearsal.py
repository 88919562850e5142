"""Goes through an undo with the restorer's own checks, and changes nothing."""

import os
from contextlib import suppress

from guardfs.base.language import tr
from guardfs.base.paths import is_within, lineage
from guardfs.history.changes.files import FileState, file_state, same
from guardfs.history.changes.open_changes import moved
from guardfs.history.changes.restorer import LeftAlone, Restorer
from guardfs.history.changes.steps import Action, Stage, Step, Steps


class Rehearsal(Restorer):
    """It cannot foresee an error of the disk, or a folder that may not be written."""

    def __init__(self, steps: Steps, session: str) -> None:
        super().__init__(steps, session)
        self._states: dict[str, FileState | None] = {}  # what the steps so far would have left at each path
        self._sources: dict[str, str] = {}  # where each folder that they would have moved still lies

    def take_back(self, step: Step) -> None:
        if step.stage is Stage.UNDOING:
            return  # the next undo finishes it
        try:
            if step.target is None:
                self._pretend_to_put_back(step)
            else:
                self._pretend_to_move_back(step, step.target)
        except OSError as error:
            raise LeftAlone(error.strerror) from error

    def _pretend_to_put_back(self, step: Step) -> None:
        if not same(now := self._state(step.path), step.before):
            self._require_as_left(step, now)
            self._require_copy(step, now)
            if now and now.is_folder and not (step.before and step.before.is_folder) and self._holds_files(step.path):
                raise LeftAlone(tr("the folder holds other files now"))
        self._states[step.path] = step.before

    def _pretend_to_move_back(self, step: Step, target: str) -> None:
        at_source, at_target = self._state(step.path), self._state(target)
        if self._is_moved_back(step, at_source):
            return
        self._require_movable(step, at_source, at_target)
        ends = {target: step.path} | ({step.path: target} if step.action is Action.EXCHANGE else {})
        if any(state and state.is_folder for state in (at_source, at_target)):

            def renamed(path: str) -> str:
                return next((moved(path, old, new) for old, new in ends.items() if is_within(path, old)), path)

            sources = {new: self._location(old) for old, new in ends.items()}
            self._states = {renamed(path): state for path, state in self._states.items()}
            self._sources = {renamed(path): source for path, source in self._sources.items()} | sources
        self._states |= {step.path: at_target, target: at_source}

    def _state(self, path: str) -> FileState | None:
        return self._states[path] if path in self._states else file_state(self._location(path))

    def _location(self, path: str) -> str:
        return next((moved(path, each, self._sources[each]) for each in lineage(path) if each in self._sources), path)

    def _holds_files(self, folder: str) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            return any(self._state(f"{folder}/{name}") for name in os.listdir(self._location(folder)))
        return False
