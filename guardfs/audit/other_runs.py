"""What the undo store knows of changes by other guards, and by `guardfs undo`."""

from contextlib import closing, suppress

from guardfs.audit.journal import Action, Journal, Stage, Step
from guardfs.audit.survey import Stamp, came_with
from guardfs.base.errors import GuardfsError
from guardfs.base.paths import lineage


def accounts_for(path: str, now: Stamp | None, since: float) -> bool:
    """Whether one of them is changing the name, or has left it like this since then."""
    with suppress(GuardfsError), closing(Journal()) as journal:
        for name in lineage(path):
            for session, touched, step in journal.naming(name, since):
                if step.stage in (Stage.OPEN, Stage.UNDOING) and (name == path or step.target is not None):
                    if (journal.is_running if step.stage is Stage.OPEN else journal.is_being_undone)(session):
                        return True
                elif came_with(now, touched, since) and _left_it_so(step, path, now):
                    return True
    return False


def _left_it_so(step: Step, path: str, now: Stamp | None) -> bool:
    if path not in step.names or step.action is Action.EXCHANGE:
        return step.target is not None
    undone = step.stage is Stage.UNDONE
    if step.target is None:
        left = step.before if undone else step.after
    else:
        left = step.after if (path == step.path) == undone else None
    if left is None or now is None:
        return left is None and now is None
    return left.mode == now.mode and (now.is_folder or (left.size, left.modified) == (now.size, now.modified))
