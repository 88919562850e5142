"""Puts a run's review together."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain

from guardfs.base import places
from guardfs.base.errors import GuardfsError, StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.terms import ACCEPT_SESSION_PREFIX, NetworkMode, Outcome
from guardfs.history.changes.steps import Steps
from guardfs.history.checkpoints.history import History
from guardfs.history.drafts.store import draft_of
from guardfs.log.store import Row
from guardfs.review import decisions
from guardfs.review.changes import approved_changes, beside_checkpoints, with_commands, workspace_changes
from guardfs.review.model import Escape, PathChange, Review, Run, WorkspaceHistory
from guardfs.review.policy_lines import policy_lines
from guardfs.review.runs import describe_run, rows_of, with_recorded_facts

CLOSING_REMEDIES = 50  # the closing summary lists no more


def review_of(session: str) -> Review:
    """The review of any run, as of now. Raises `UsageError` if there is no such run.

    It scans the run's workspaces, and changes none of their files. A store that cannot be read becomes a warning.
    """
    return _review(session.removeprefix(ACCEPT_SESSION_PREFIX), (), look=True)


def closing_review(session: str, unstored: Sequence[Row]) -> Review:
    """For a guard that has just taken its last checkpoint. `unstored` are the rows that the log could not take.

    It reads no file of the user's, so it finds out neither what `undo` would leave nor what a draft holds.
    """
    return _review(session, unstored, look=False)


def _review(session: str, unstored: Sequence[Row], look: bool) -> Review:
    warnings: list[str] = []

    @contextmanager
    def warning_if_unreadable() -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            warnings.append(str(error))

    rows: list[Row] = []
    histories: list[History] = []
    summaries: list[WorkspaceHistory] = []
    changes: list[PathChange] = []
    undo_sessions: list[str] = []
    with ExitStack() as stack:
        with warning_if_unreadable():
            rows += rows_of(session)
        rows += unstored
        run = describe_run(session, rows, draft := draft_of(session), has_ended=not look)
        with warning_if_unreadable():
            found = [stack.enter_context(closing(each)) for each in History.naming(run.recorded_as)]
            histories += [each for each in found if each.timeline.start_of(run.recorded_as)]
            run = with_recorded_facts(run, histories)
        if not rows and not histories and not draft and look:
            missing = tr("There is no run {session}. `guardfs log` lists them.", session=session)
            raise UsageError("\n".join([missing, *warnings]))
        for history in histories:
            with warning_if_unreadable():
                summary, own = workspace_changes(history, run, look)
                summaries.append(summary)
                changes += own
        with warning_if_unreadable(), closing(Steps()) as store:
            sessions = dict.fromkeys([session, *(row.session for row in rows), run.recorded_as])
            approved = {each: approved_changes(store, run, each, look) for each in sessions}
            others = with_commands([*chain(*approved.values())], _writers(rows))
            changes = _with_undo(changes, others)
            for history in histories:
                is_damaged = any(each.git_damaged for each in summaries if each.path == history.workspace)
                others = [*beside_checkpoints(others, history, run.recorded_as, is_damaged)]
            changes += others
            undoable = {each.path for each in changes if each.way_back == "undo" and not each.undone}
            undo_sessions += [each for each, own in approved.items() if any(change.path in undoable for change in own)]
        ended = next((row.details for row in rows if row.details.get("event") == "ended"), {})
        is_recorded = len(summaries) == len(run.workspaces) and not ended.get("checkpoint_missing")
        limit = math.inf if look else CLOSING_REMEDIES
        allowed = decisions.allowed(rows, histories if not warnings else (), is_recorded and not warnings, limit)

    commits: list[str] = []
    if draft and look:
        from guardfs.review.drafts import draft_changes

        drafted, commits = draft_changes(draft)
        changes += drafted
    home = places.home()
    refused = decisions.refused(rows, home, "mount" if run.command.startswith("guardfs mount ") else "run")
    left_out = sum(row.details.get("left_out", 0) for row in rows)
    policy = ""
    try:
        policy = policy_lines(rows, home) if look else ""
    except GuardfsError as error:
        warnings.append(str(error))
    if look:  # a guard prints these itself
        warnings += [row.details["text"] for row in rows if row.details.get("event") == "warning"]
        warnings += [*ended.get("warnings", ()), *_blind_spots(run, histories)]
    return Review(
        run,
        tuple(summaries),
        tuple(changes),
        tuple(undo_sessions),
        decisions.hosts(rows),
        allowed,
        refused,
        max(ended.get("refused", 0), left_out + sum(each.count for each in refused)),
        decisions.unanswered(rows),
        tuple(path for path in decisions.protected_by_tasks(rows) if not os.path.isdir(path)),
        _escapes(rows, changes, summaries),
        tuple(dict.fromkeys(warnings)),
        policy,
        draft_waits=draft is not None,
        commits=tuple(commits),
    )


def _writers(rows: Sequence[Row]) -> dict[str, str]:
    allowed = (row for row in rows if row.decision == Outcome.ALLOW and decisions.is_request(row))
    return {
        path: row.details["command"] for row in allowed for path in (row.path, *decisions.written_paths(row)) if path
    }


def _with_undo(recorded: Sequence[PathChange], approved: Sequence[PathChange]) -> list[PathChange]:
    """Checkpoints tell what changed in a workspace. Undo may still restore a file there that a rewind cannot."""
    undoable = {change.path for change in approved if change.recoverable and not change.undone}
    return [
        replace(each, recoverable=True, way_back="undo", reason="") if each.reason and each.path in undoable else each
        for each in recorded
    ]


def _escapes(
    rows: Sequence[Row], changes: Sequence[PathChange], summaries: Sequence[WorkspaceHistory]
) -> tuple[Escape, ...]:
    starts = {each.path: each.checkpoint for each in summaries}
    rewindable = {
        path: starts.get(change.workspace or "")
        for change in changes
        if change.way_back == "rewind" and not change.undone
        for path in (change.path, *_folders_up_to(change.path, change.within))
    }
    operations = {row.path: row.details["operation"] for row in reversed(rows) if row.kind == "escape" and row.path}
    return tuple(Escape(path, operations[path], rewindable.get(path)) for path in sorted(operations))


def _folders_up_to(path: str, top: str | None) -> Iterator[str]:
    while top is not None and path != top:
        yield (path := os.path.dirname(path))


def _blind_spots(run: Run, histories: Sequence[History]) -> Iterator[str]:
    """What the review cannot know, so that an empty list is not taken for proof."""
    if run.workspaces and not histories and not run.draft_id:
        yield tr("There are no checkpoints of this run, so its changes in the workspace are not known.")
    if run.state == "unguarded":
        yield tr("No guard ran, so changes outside the workspace and connections were not recorded.")
    elif run.network == NetworkMode.OPEN:
        yield tr("The network was open, so connections were not recorded.")
