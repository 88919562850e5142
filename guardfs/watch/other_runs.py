"""What is known of changes by other guards, and by guardfs's own commands."""

from contextlib import closing, suppress

from guardfs.base import own_changes
from guardfs.base.errors import GuardfsError
from guardfs.base.paths import lineage
from guardfs.history.changes.steps import Action, Stage, Step, Steps
from guardfs.watch.snapshot import Stamp, came_with


def accounts_for(path: str, now: Stamp | None, since: float) -> bool:
    """Whether one of them is changing the name, or has left it like this since then."""
    if own_changes.was_announced(path, now.changed / 1e9 if now else None, since):
        return True
    with suppress(GuardfsError), closing(Steps()) as store:
        for name in lineage(path):
            for session, touched, step in store.naming(name, since):
                if step.stage in (Stage.OPEN, Stage.UNDOING) and (name == path or step.target is not None):
                    if (store.is_running if step.stage is Stage.OPEN else store.is_being_undone)(session):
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
