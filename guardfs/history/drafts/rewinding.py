"""What a rewind must know about an accept: which run it stands for, and its changes outside the workspaces."""

from collections.abc import Sequence
from contextlib import closing

from guardfs.base.terms import ACCEPT_SESSION_PREFIX
from guardfs.base.text import printable
from guardfs.history.changes.steps import Step, Steps
from guardfs.history.changes.undo import pending_steps
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Checkpoint
from guardfs.history.store import Store


def note_accept(history: History, runs: Sequence[str], session: str) -> None:
    for run in runs:
        history.timeline.set_fact(f"accept of {run}", session)


def accept_of(run: str) -> str | None:
    """The session under which a draft's run was accepted. Its own has changed nothing."""
    with closing(Store()) as store:
        found = store.rows("SELECT value FROM facts WHERE name = ?", f"accept of {printable(run)}")
        return str(store.parsed(found[0][0])) if found else None


def is_whole_accept(history: History, target: Checkpoint) -> bool:
    """Whether a rewind to this checkpoint takes back all of an accept."""
    start = history.timeline.start_of(target.session)
    return target.session.startswith(ACCEPT_SESSION_PREFIX) and start is not None and start.id == target.id


def steps_outside(store: Steps, history: History, target: Checkpoint, paths: Sequence[str] = ()) -> list[Step]:
    """The steps for `undo` that belong to a rewind to this checkpoint."""
    return pending_steps(store, target.session, paths) if is_whole_accept(history, target) else []
