"""The diff of one listed change at a time. What all of them share is read once, so that each is quick."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import islice

from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.verdicts import Policy
from guardfs.history.changes.steps import Steps
from guardfs.history.changes.undo import pending_steps
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change
from guardfs.history.checkpoints.requests import policy_of
from guardfs.history.diffs import step_lines, unified
from guardfs.history.drafts.changes import ChangeSet
from guardfs.history.drafts.store import Draft
from guardfs.review.model import PathChange, Review


class FileDiffs:
    """Of changes between checkpoints. A file that the sandbox may not read is a secret, and gets no diff."""

    def __init__(self, workspace: str | None, recorded: Mapping[str, Change]) -> None:
        self._workspace, self._recorded = workspace, recorded

    def lines(self, change: PathChange) -> Iterator[str]:
        if self._policy.judge_read(change.path).verdict is not Verdict.ALLOW:
            return iter(["# " + tr("This file is a secret, so its content is not shown.")])
        return self._compared(change)

    @cached_property
    def _policy(self) -> Policy:
        return policy_of(self._workspace) if self._workspace else load_policy([])

    def _compared(self, change: PathChange) -> Iterator[str]:
        with closing(History(change.workspace or "")) as history:
            yield from islice(unified(history, [self._recorded[change.path]], fold=False), 1, None)


class RunDiffs(FileDiffs):
    """Of a review's changes: in its workspaces, outside them and in its draft."""

    def __init__(self, review: Review) -> None:
        self._review = review
        recorded: dict[str, Change] = {}
        for history in History.naming(session := review.run.recorded_as):
            with closing(history):
                if own := history.checkpoints(session):
                    end = history.entries.current if review.run.state == "running" else own[-1].state
                    changes = [*history.entries.changes(own[0].state, end), *history.changes_by(session)]
                    recorded |= {change.path: change for change in history.edits.with_copies(changes)}
        super().__init__(next(iter(review.run.workspaces), None), recorded)

    @cached_property
    def _drafted(self) -> tuple[ChangeSet, dict[str, Change]]:
        change_set = ChangeSet(Draft(self._review.run.draft_id or ""))
        return change_set, {change.path: change for change in change_set.changes}

    def _compared(self, change: PathChange) -> Iterator[str]:
        if change.way_back == "discard":
            change_set, drafted = self._drafted
            yield from islice(unified(change_set, [drafted[change.path]], fold=False), 1, None)
        elif change.path in self._recorded and change.workspace and change.way_back != "undo":
            yield from super()._compared(change)
        else:
            review = self._review
            with closing(Steps()) as store:
                for session in dict.fromkeys((*review.undo_sessions, review.run.recorded_as)):
                    steps = pending_steps(store, session, [change.path])
                    steps = [step for step in steps if step.target or not change.path.startswith(f"{step.path}/")]
                    is_moved = any(step.target for step in steps)
                    yield from islice(
                        step_lines(store, session, steps, fold=False, stat=False), int(not is_moved), None
                    )
