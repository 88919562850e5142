"""A run's own changes in its workspaces or its draft, as a diff. `history.diffs` has that of its approved changes."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.history.changes.steps import Step
from guardfs.history.checkpoints.history import History
from guardfs.history.diffs import stat_lines, unified
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.store import Draft


def workspace_diff(session: str, paths: Sequence[str] = (), stat: bool = False) -> Iterator[str]:
    """Other people's changes are left out, except between two of the run's to one file."""
    for history in History.naming(session):
        with closing(history):
            if (start := history.timeline.start_of(session)) is None:
                continue
            if history.checkpoints(session)[-1].kind != "end":
                history.scan(git_dirs=start.git_dirs)  # which records the last writes of a live or killed run
            changes = history.edits.with_copies(history.changes_by(session, start.git_dirs))
            if changes := [change for change in changes if not paths or is_within_any(change.path, paths)]:
                yield from (stat_lines if stat else unified)(history, changes, fold=not paths)


def beyond_checkpoints(session: str, steps: list[Step]) -> list[Step]:
    """The approved steps that `workspace_diff` does not show."""
    for history in History.naming(session):
        with closing(history):
            steps = [step for step in steps if not all(map(history.is_work, step.names))]
    return steps


def draft_diff(draft: Draft, paths: Sequence[str] = (), stat: bool = False) -> Iterator[str]:
    """From what each file held when the draft first changed it. Folding never hides a protected file."""
    change_set = ChangeSet(draft)
    changes = [change for change in change_set.work if not paths or is_within_any(change.path, paths)]
    protected = set(filter(change_set.is_protected, changes))
    shown = stat_lines if stat else unified
    if others := [change for change in changes if change not in protected]:
        yield from shown(change_set, others, fold=not paths)
    if protected:
        yield "# " + tr("Protected files, which land only if you name or confirm each:")
        yield from shown(change_set, [change for change in changes if change in protected], fold=False)
