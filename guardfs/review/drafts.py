"""What a run's draft holds, and what an accept would do with it now."""

from dataclasses import replace

from guardfs.base.paths import lineage
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.plan import plan_accept
from guardfs.history.drafts.store import Draft
from guardfs.review.changes import listed, with_dependencies_folded
from guardfs.review.model import PathChange


def draft_changes(draft: Draft) -> tuple[list[PathChange], list[str]]:
    """The changes, and in words what would become of the commits."""
    change_set = ChangeSet(draft)
    plan = plan_accept(change_set)
    protected, found = {step.path for step in plan.protected}, []
    for change in listed(change_set.work, draft.workspaces):
        conflict = next((plan.left[each] for each in lineage(change.path) if each in plan.left), "")
        marked = replace(change, protected=change.path in protected, conflict=conflict)
        found.append(replace(marked, recoverable=True, way_back="discard"))
    shown = {each for change in change_set.work for each in lineage(change.path)}
    commits = [f"{each.folder}: {note}" for each in plan.repositories for note in each.notes]
    commits += [
        f"{path}: {reason}" for path, reason in plan.left.items() if path not in shown or "/.git/" in f"{path}/"
    ]
    return with_dependencies_folded(found), commits
