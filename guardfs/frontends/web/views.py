"""Gathers what each part of the page shows."""

import os
from contextlib import closing
from itertools import islice, takewhile
from typing import Any

from guardfs.base import client
from guardfs.base.diffs import MAX_UNFOLDED
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.core.approval.saved_grants import all_saved
from guardfs.history import diffs
from guardfs.history.checkpoints.history import History, covered, no_checkpoints
from guardfs.history.checkpoints.model import Change, Checkpoint, Counts, leaves
from guardfs.history.location import has_store
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row

MAX_RUNS = 100
MAX_ROWS = 500
MAX_FILES = 500
MAX_DIFF_LINES = 2000
OPEN_FILES, OPEN_DIFF_LINES = 12, 200  # any more start folded
Values = dict[str, Any]


def _of_all_guards(request: str, field: str) -> tuple[list[Message], dict[str, str]]:
    """The items that the guards list, and by session a warning about each guard that did not answer."""
    silent: dict[str, str] = {}
    replies = client.request_all({"type": request}, silent.__setitem__)
    return [each for reply in replies for each in reply[field]], silent


def questions() -> Values:
    waiting, silent = _of_all_guards("pending", "questions")
    return {"questions": sorted(waiting, key=lambda each: each["asked_at"]), "silent": silent}


def grants() -> Values:
    unsaved, silent = _of_all_guards("grants", "grants")
    return {"grants": [*all_saved(), *unsaved], "silent": silent}


def runs() -> Values:
    rows = _rows(Filter(kind="session"), 3 * MAX_RUNS)
    ends = {row.session: row.details for row in rows if row.details.get("event") == "ended"}
    started = [row for row in reversed(rows) if row.details.get("event") == "started"][:MAX_RUNS]
    return {"runs": [(row, ends.get(row.session)) for row in started], "running": client.sessions()}


def run(session: str, before: str = "") -> Values:
    """The newest rows, or those before a row's id, with the checkpoints that fall among them."""
    first = next(iter(_rows(Filter(session=session, kind="session"), MAX_ROWS)), None)
    if first is None:
        raise UsageError(tr("The log has no such rows."))
    rows = _rows(Filter(session=session), MAX_ROWS, int(before) - 1 if before else None)
    is_cut = len(rows) == MAX_ROWS
    items: list[tuple[float, Row | None, Checkpoint | None, str]] = [(row.time, row, None, "") for row in rows]
    spans: dict[str, list[Checkpoint]] = {}
    for workspace in filter(has_store, first.details.get("workspaces", ())):
        with closing(History(workspace)) as history:
            checkpoints = history.checkpoints(session)
        spans |= {workspace: checkpoints} if checkpoints else {}
        shown = (each for each in checkpoints if not (is_cut and each.time < rows[0].time))
        shown = (each for each in shown if not (before and rows and each.time > rows[-1].time))
        items += [(max(each.time, first.time), None, each, workspace) for each in shown]
    items.sort(key=lambda item: item[0])
    return {"first": first, "items": items[-2 * MAX_ROWS :], "earlier": is_cut and rows[0].id, "spans": spans}


def changes(workspace: str, old: str, new: str = "") -> Values:
    """Between two checkpoints, or one and the present."""
    with closing(_history(workspace)) as history:
        start, listed = _changes(history, old, new)
        files = []
        for number, change in enumerate(listed[:MAX_FILES]):
            lines = (
                _diff(history, change, OPEN_DIFF_LINES + 1)
                if number < OPEN_FILES and len(listed) <= MAX_UNFOLDED
                else None
            )
            files.append(
                (
                    change,
                    os.path.relpath(change.path, workspace),
                    lines if len(lines or ()) <= OPEN_DIFF_LINES else None,
                )
            )
        place = {"workspace": workspace, "old": start.id, "new": new, "checkpoints": history.checkpoints()}
        return place | {"files": files, "counts": Counts.of(listed), "more": len(listed) - len(files)}


def file_diff(workspace: str, old: str, path: str, new: str = "") -> Values:
    with closing(_history(workspace)) as history:
        found = [each for each in _changes(history, old, new)[1] if each.path == os.path.join(workspace, path)]
        lines = _diff(history, found[0], MAX_DIFF_LINES + 1) if found else []
    return {"lines": lines[:MAX_DIFF_LINES], "is_cut": len(lines) > MAX_DIFF_LINES}


def _history(workspace: str) -> History:
    if not has_store(workspace):
        raise no_checkpoints(workspace)
    return History(workspace)


def _changes(history: History, old: str, new: str) -> tuple[Checkpoint, list[Change]]:
    """Deletions come first."""
    start = history.find(old)
    listed = leaves(covered(history.changes(start, history.find(new) if new else None)))
    return start, sorted(listed, key=lambda change: (change.new is not None, change.path))


def _diff(history: History, change: Change, limit: int) -> list[str]:
    """One file's diff without the lines that name it. Inside a hunk, `--- ` starts a removed line of content."""
    lines = list(islice(diffs.unified(history, [change], fold=False), 1, limit + 3))
    header = list(takewhile(lambda line: not line.startswith("@@"), lines))
    return [line for line in header if not line.startswith(("--- ", "+++ "))] + lines[len(header) :]


def _rows(wanted: Filter, count: int, through: int | None = None) -> list[Row]:
    with closing(Log()) as log:
        return log.last_rows(wanted, count, through) if log.exists() else []
