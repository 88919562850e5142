"""An undo that records its own changes as steps, so that it can be reversed like a rewind."""

from collections.abc import Sequence
from contextlib import closing, suppress

from guardfs.base.errors import StorageError
from guardfs.base.terms import UNDO_SESSION_PREFIX
from guardfs.history.changes.copies import Copies
from guardfs.history.changes.files import file_state
from guardfs.history.changes.restorer import Restorer
from guardfs.history.changes.steps import Stage, Step, Steps
from guardfs.history.changes.undo import Result, pending_steps, undo
from guardfs.log.limits import Limits


def undo_reversibly(store: Steps, session: str, steps: Sequence[Step], name: str, limits: Limits) -> Result:
    """`name` is that of the rewind to which this belongs."""
    with closing(Copies(store, _record_of(name, session), limits)) as copies:
        return undo(store, session, steps, lambda done: None, _RecordingRestorer(copies, session))


def recorded_undos(store: Steps) -> list[tuple[str, str]]:
    """The name and the run of each that has something to reverse, newest first."""
    records = (each for each in store.sessions() if each.startswith(UNDO_SESSION_PREFIX))
    names = (each.removeprefix(UNDO_SESSION_PREFIX) for each in records if pending_steps(store, each))
    return [(name, session) for name, _, session in (each.partition("-") for each in names)]


def steps_to_reverse(store: Steps, name: str, session: str) -> tuple[str, list[Step]]:
    """The session under which an undo was recorded, and its steps."""
    return _record_of(name, session), pending_steps(store, _record_of(name, session))


def reverse(store: Steps, name: str, session: str, steps: Sequence[Step]) -> Result:
    """What it brings back counts as the run's change again, so that it can be undone anew."""
    result = undo(store, _record_of(name, session), steps, lambda done: None)
    back = set(result.restored)
    redone = [step for step in store.of(session) if step.stage is Stage.UNDONE and step.names[-1] in back]
    for step in redone:
        step.stage = Stage.SETTLED
    store.update(session, redone)
    return result


def _record_of(name: str, session: str) -> str:
    return f"{UNDO_SESSION_PREFIX}{name}-{session}"


class _RecordingRestorer(Restorer):
    """A failure to record does not stop the undo, which may be what frees the disk. It still sets each file aside."""

    def __init__(self, copies: Copies, session: str) -> None:
        super().__init__(copies.steps, session)
        self._copies = copies

    def take_back(self, step: Step) -> None:
        record = None
        with suppress(OSError, StorageError):
            if step.target is None:
                record = self._copies.take(step.path, step.action)
            else:
                record = Step(step.target, file_state(step.target), None, target=step.path, action=step.action)
        try:
            super().take_back(step)
        finally:
            with suppress(OSError, StorageError):
                if record and step.stage is Stage.UNDONE:
                    record.after = file_state(step.path)
                    self._copies.add([record])
                elif record:
                    self._copies.remove([record])
