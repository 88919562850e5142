"""Gathers what each part of the page shows. A view's arguments are the fields of its address."""

import hashlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from guardfs.base import client
from guardfs.base.errors import GuardfsError
from guardfs.base.terms import Scope
from guardfs.base.wire import Message
from guardfs.core.approval.saved_grants import all_saved
from guardfs.frontends.review_text import is_lost
from guardfs.frontends.web.diff_lines import Line, numbered
from guardfs.frontends.web.sheets import Sheet, sheet_of
from guardfs.hints.answers import folder_for, reaches_of
from guardfs.history.checkpoints.history import History, covered, no_checkpoints
from guardfs.history.checkpoints.model import Checkpoint, Counts
from guardfs.history.location import has_store
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row
from guardfs.review.build import review_of
from guardfs.review.changes import listed
from guardfs.review.file_diffs import FileDiffs, RunDiffs
from guardfs.review.listing import all_runs, progress_of
from guardfs.review.previews import has_git_to_rewind, latest_rewind
from guardfs.review.runs import is_under_hooks_alone, rows_of

RUNS, ROWS, FILES, DECISIONS, DIFF_LINES = 100, 500, 200, 50, 1000  # at a time; a button shows more
OPEN_FILES, OPEN_DIFF_LINES = 12, 80  # any more start closed
Values = dict[str, Any]


def _of_all_guards(request: str, field: str) -> tuple[list[Message], dict[str, str]]:
    """The items that the guards list, and by session a warning about each guard that did not answer."""
    silent: dict[str, str] = {}
    replies = client.request_all({"type": request}, silent.__setitem__)
    return [each for reply in replies for each in reply[field]], silent


def questions() -> Values:
    waiting, silent = _of_all_guards("pending", "questions")
    waiting.sort(key=lambda each: each["asked_at"])
    return {"questions": waiting, "silent": silent, "folders": _folders, "numbered": numbered}


def _folders(question: Message, scope: str) -> list[str | None]:
    """How far an answer can reach. The first is the default."""
    reaches = (None, *range(len(reaches_of(question))))
    return [*dict.fromkeys(folder_for(question, Scope(scope), reach) for reach in reaches)]


def grants() -> Values:
    unsaved, silent = _of_all_guards("grants", "grants")
    return {"grants": [*all_saved(), *unsaved], "silent": silent}


def progress(session: str | None = None) -> str:
    return hashlib.sha256(progress_of(session).encode()).hexdigest()[:16]


def runs(project: str = "", text: str = "", start: str = "0") -> Values:
    stamp, everything, words = progress(), all_runs(), text.casefold().split()
    found = [
        each
        for each in everything
        if project in ("", *each.run.workspaces)
        and all(
            word in " ".join([each.run.command, each.run.session, *each.run.workspaces]).casefold() for word in words
        )
    ]
    projects = sorted({*filter(None, [project]), *(path for each in everything for path in each.run.workspaces)})
    values = {"projects": projects, "project": project, "text": text, "has_any": bool(everything), "progress": stamp}
    return values | _part(found, start, RUNS)


def run(session: str) -> Values:
    stamp = progress(session)
    review = review_of(session)
    diffs = RunDiffs(review)
    draft = None
    if review.draft_waits:
        drafted = [each for each in review.changes if each.way_back == "discard"]
        draft = Sheet(drafted, diffs, review, has_git=bool(review.commits))
        draft.origin = stamp
    made = [each for each in review.changes if each.way_back != "discard"]
    sheet = Sheet(made, diffs, review, any(map(has_git_to_rewind, review.histories)), names_authors=True)
    return {
        "review": review,
        "run": review.run,
        "draft": draft,
        "sheet": sheet,
        "lost": sum(map(is_lost, made)),
        "opened": _opened(*filter(None, (draft, sheet))),
        "rewind": latest_rewind(review),
        "decisions": lambda kind: decisions(sheet.id, kind),
        "progress": stamp,
    }


def decisions(sheet: str, kind: str, start: str = "0") -> Values:
    review = sheet_of(sheet).review
    assert review is not None
    found = {"allowed": review.allowed, "refused": review.refused, "unanswered": review.unanswered}[kind]
    return {"sheet": sheet, "kind": kind} | _part(found, start, DECISIONS)


def timeline(session: str, before: str = "") -> Values:
    """The newest rows, or those before a row's id, with the checkpoints that fall among them."""
    through = int(before) - 1 if before else None
    if is_under_hooks_alone(session):
        rows = [row for row in rows_of(session) if row.kind != "session" and row.id <= (through or row.id)]
        rows = sorted(rows, key=lambda row: row.id)[-ROWS:]
    else:
        with closing(Log()) as log:
            rows = log.last_rows(Filter(session=session), ROWS, through) if log.exists() else []
    is_cut, began = len(rows) == ROWS, rows[0].time if rows and rows[0].kind == "session" else 0
    items: list[tuple[float, Row | None, Checkpoint | None, str]] = [(row.time, row, None, "") for row in rows]
    for history in History.naming(session):
        with closing(history):
            checkpoints = history.checkpoints(session)
        for each in checkpoints:
            if not (is_cut and each.time < rows[0].time) and not (before and rows and each.time > rows[-1].time):
                shown = each._replace(counts=Counts()) if each is checkpoints[0] else each
                items.append((max(each.time, began), None, shown, history.workspace))
    items.sort(key=lambda item: item[0])
    return {"session": session, "items": items, "earlier": is_cut and rows[0].id}


def changes(workspace: str, old: str, new: str = "") -> Values:
    """Between two checkpoints, or one and the present."""
    if not has_store(workspace):
        raise no_checkpoints(workspace)
    with closing(History(workspace)) as history:
        start = history.find(old)
        found = covered(history.changes(start, history.find(new) if new else None))
        checkpoints = history.checkpoints()
    offered = [replace(each, recoverable=True, way_back="rewind") for each in listed(found, [workspace])]
    sheet = Sheet(offered, FileDiffs(workspace, {change.path: change for change in found}))
    sheet.origin = start.id
    place = {"workspace": workspace, "old": start.id, "new": new, "checkpoints": checkpoints}
    return place | {"sheet": sheet, "opened": _opened(sheet)}


def files(sheet: str, row: str, start: str = "0") -> Values:
    """Those that a row folds."""
    return {"sheet": sheet, "row": row} | _part(sheet_of(sheet).unfolded(row), start, FILES)


def file_diff(sheet: str, row: str, start: str = "0") -> Values:
    found, end = sheet_of(sheet), int(start) + DIFF_LINES
    lines = [*islice(numbered(found.diffs.lines(found.row(row).first)), int(start), end + 1)]
    is_cut = len(lines) > DIFF_LINES
    return {"sheet": sheet, "row": row, "items": lines[:DIFF_LINES], "is_first": start == "0", "next": is_cut and end}


def _opened(*sheets: Sheet) -> dict[str, list[Line]]:
    """By row, the short diffs among the first. A protected file's is needed most, since its tick confirms it."""
    rows = [(sheet, row) for sheet in sheets for row in sheet.rows if row.has_diff and not row.first.undone]
    found: dict[str, list[Line]] = {}
    for sheet, row in sorted(rows, key=lambda pair: not pair[1].first.protected)[:OPEN_FILES]:
        with suppress(GuardfsError, OSError, LookupError):  # opening the row says why
            lines = [*islice(numbered(sheet.diffs.lines(row.first)), OPEN_DIFF_LINES + 1)]
            found |= {row.key: lines} if 0 < len(lines) <= OPEN_DIFF_LINES else {}
    return found


def _part(items: Sequence[object], start: str, count: int) -> Values:
    end = int(start) + count
    return {
        "items": items[int(start) : end],
        "is_first": start == "0",
        "next": end < len(items) and end,
        "rest": len(items) - end,
    }
