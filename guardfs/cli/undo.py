"""`guardfs diff` and `undo`."""

import argparse
import os
import shlex
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any, lineage
from guardfs.base.terms import HOOK_SESSION_PREFIX
from guardfs.base.text import printable, say, shortened
from guardfs.cli.checkpoints import history_here, print_progress, real_folder
from guardfs.cli.parsing import Subcommands, confirmed, real_name, require_outside_sandbox

if TYPE_CHECKING:
    from guardfs.history.changes.steps import Step, Steps
    from guardfs.history.changes.undo import Result
    from guardfs.log.store import Log, Row

_LISTED_CHANGES = 40


def register(commands: Subcommands) -> None:
    diff = commands.add("diff", show_diff, tr("show a run's approved changes as a unified diff"))
    diff.add_argument("--stat", action="store_true", help=tr("list the changed paths, and not their content"))
    diff.add_argument("--all", action="store_true", help=tr("show its changes in the workspace too"))
    since = tr("compare the workspace with this checkpoint instead")
    diff.add_argument("--from", dest="old", metavar="CHECKPOINT", help=since)
    diff.add_argument("--to", dest="new", metavar="CHECKPOINT", help=tr("with --from: this one, and not the present"))
    undo = commands.add("undo", undo_changes, tr("take a run's approved changes back"))
    undo.add_argument("-y", "--yes", action="store_true", help=tr("do not ask for confirmation"))
    for parser in (diff, undo):
        parser.add_argument("paths", nargs="*", metavar="PATH", help=tr("only these paths and what lies beneath them"))
        parser.add_argument("--session", metavar="ID", help=tr("this run (default: the latest)"))


def show_diff(options: argparse.Namespace) -> int:
    from guardfs.cli.paging import page_diff
    from guardfs.history.changes.steps import Steps
    from guardfs.history.changes.undo import pending_steps
    from guardfs.history.diffs import step_lines
    from guardfs.history.drafts.store import draft_of
    from guardfs.review.diffs import beyond_checkpoints, draft_diff, workspace_diff
    from guardfs.review.runs import recorded_session

    if options.old is not None:
        return _compare_checkpoints(options)
    if options.new is not None:
        raise UsageError(tr("`--to` needs `--from`."))
    with closing(Steps()) as store:
        session, steps = _chosen(store, options)
        run, paths = _run_to_show(session, options), _spellings(options.paths)
        steps = steps if session == run or session.startswith(HOOK_SESSION_PREFIX) else []
        if draft := draft_of(run):
            inside = draft_diff(draft, paths, options.stat)
        else:
            recorded = recorded_session(run)
            inside = workspace_diff(recorded, paths, options.stat)
            if recorded != run:  # an accept's changes outside the workspace are steps
                session, steps = recorded, pending_steps(store, recorded, paths)
        first = list(islice(inside, 1))
        shows_inside = first and (options.all or draft)
        if shows_inside and not draft:  # a protected file of the workspace is in both
            steps = beyond_checkpoints(recorded, steps)
        print(_run_title(run) if steps or first else tr("There are no changes to show."), file=sys.stderr)
        approved = step_lines(store, session, steps, fold=not paths, stat=options.stat)
        if steps or shows_inside:
            page_diff(chain(first, inside, approved) if shows_inside else approved)
        if first and not shows_inside:
            hint = tr("The run changed the workspace. `{command}` shows that.", command=_showing_all(run, options))
            print(printable(hint), file=sys.stderr)
        if not steps and not first:
            _point_to_another_run(store, options)
    return 0


def _run_to_show(session: str, options: argparse.Namespace) -> str:
    """`session` is the run whose approved changes are shown. Under hooks alone, that is a single call."""
    from guardfs.review.runs import latest_run

    if options.session is None and not (options.paths and session):
        with suppress(UsageError):
            return latest_run(real_folder("."))
    return session


def _showing_all(run: str, options: argparse.Namespace) -> str:
    return shlex.join(["guardfs", "diff", "--all", "--session", run, *options.paths])


def _compare_checkpoints(options: argparse.Namespace) -> int:
    from guardfs.cli.paging import page_diff
    from guardfs.history.diffs import stat_lines, unified

    require_outside_sandbox()
    with closing(history_here()) as history:
        changes = history.changes(history.find(options.old), options.new and history.find(options.new))
        if paths := _spellings(options.paths):
            changes = [change for change in changes if is_within_any(change.path, paths)]
        if changes:
            page_diff((stat_lines if options.stat else unified)(history, changes, fold=not paths))
        else:
            print(tr("There are no changes to show."), file=sys.stderr)
    return 0


def undo_changes(options: argparse.Namespace) -> int:
    from guardfs.history.changes.moves import moved_out, record_deletions
    from guardfs.history.changes.steps import Steps
    from guardfs.history.changes.undo import undo
    from guardfs.history.diffs import step_lines
    from guardfs.history.location import has_store
    from guardfs.history.progress import now_and_then
    from guardfs.log.store import Log

    with closing(Steps()) as store:
        session, steps = _chosen(store, options)
        if not steps:
            print(tr("There is nothing to undo."), flush=True)
            if any(map(has_store, lineage(os.path.realpath(".")))):
                print(tr("`guardfs rewind` takes back what a run did inside the workspace."), file=sys.stderr)
            _point_to_another_run(store, options)
            return 0
        deletions = moved_out(store, session, steps)
        steps += deletions.values()
        changes = list(step_lines(store, session, steps, fold=True, stat=True))
        print(_run_title(session), *(f"  {line}" for line in changes[:_LISTED_CHANGES]), sep="\n")
        if len(changes) > _LISTED_CHANGES:
            print("  " + tr("and {count} more: `guardfs diff` shows all", count=len(changes) - _LISTED_CHANGES))
        if not options.yes and not confirmed():
            print(tr("Nothing was changed. `--yes` skips the question."), file=sys.stderr)
            return 1
        record_deletions(store, session, deletions)
        progress = now_and_then(print_progress)
        result = undo(store, session, steps, lambda done: progress(done, len(steps)))
    _print_result(result)
    text = tr("{done} taken back, {left} left alone", done=len(result.restored), left=len(result.refusals))
    with closing(Log()) as log:
        log.append(session, "session", {"event": "undone", "text": text})
    return 1 if result.refusals else 0


def _print_result(result: "Result") -> None:
    print(tr("Paths taken back: {count}.", count=len(result.restored)))
    if result.displaced:
        print(tr("What this replaced or removed stays in {folder} for now.", folder=printable(result.displaced)))
    seen: Counter[str] = Counter()
    for path, reason, copy in result.refusals:
        seen[reason] += 1
        if seen[reason] > _LISTED_CHANGES and not copy:
            continue
        print(tr("Left alone: {path}: {reason}.", path=printable(path), reason=reason), file=sys.stderr)
        if copy:
            print("  " + tr("Its earlier content is in {copy}", copy=printable(copy)), file=sys.stderr)
    for reason, count in seen.items():
        if count > _LISTED_CHANGES:
            print(tr("Left alone, {count} paths in all: {reason}.", count=count, reason=reason), file=sys.stderr)


def _chosen(store: "Steps", options: argparse.Namespace) -> tuple[str, list["Step"]]:
    from guardfs.history.changes.undo import pending_steps
    from guardfs.history.migration import migrate_changes
    from guardfs.log.store import Log
    from guardfs.review.runs import is_in_history

    require_outside_sandbox()
    try:
        migrate_changes(store)
    except StorageError as error:
        say(str(error))
    paths = _spellings(options.paths)
    session = _latest_run(store, paths) if options.session is None else printable(options.session)
    if session is None:
        return "", []
    if session not in store.sessions() and not is_in_history(session):
        with closing(Log()) as log:
            if _first_row(log, session) is None:
                raise UsageError(tr("There is no run {session}. `guardfs log` lists them.", session=session))
    return session, pending_steps(store, session, paths)


def _latest_run(store: "Steps", paths: list[str]) -> str | None:
    """The latest in the workspace that holds the current folder, or outside any workspace, the latest of all.

    Never an older one in its place: `undo --yes` would take back what the person did not have in mind.
    """
    from guardfs.history.changes.undo import last_to_change
    from guardfs.history.checkpoints.history import History
    from guardfs.log.store import Log

    here, changers = os.path.realpath("."), store.sessions()
    runs: dict[str, list[str]] = {}
    with suppress(StorageError), closing(Log()) as log:
        runs = log.runs() if log.exists() else {}
    # A lone hook's call is no run, unless it changed something.
    sessions = [each for each in runs if each in changers or not each.startswith(HOOK_SESSION_PREFIX)]
    own = [each for each in sessions if is_within_any(here, runs[each])]
    if not own and (history := History.holding(here)):  # the log is damaged, or has dropped those rows
        with closing(history):
            own = [run.session for run in reversed(history.timeline.runs())]
    return (own or sessions)[0] if not paths and (own or sessions) else last_to_change(store, paths, own)


def _point_to_another_run(store: "Steps", options: argparse.Namespace) -> None:
    from guardfs.history.changes.undo import last_to_undo

    if options.session is None and (other := last_to_undo(store, _spellings(options.paths))):
        print(tr("Another run has changes. Choose it with `--session {session}`.", session=other), file=sys.stderr)
        print(f"  {_run_title(other)}", file=sys.stderr)


def _spellings(paths: list[str]) -> list[str]:
    """A path's last name may be a link that was changed, or one that leads to what was."""
    return [spelling for path in paths for spelling in (real_name(path), os.path.realpath(real_name(path)))]


def _run_title(session: str) -> str:
    from guardfs.log.store import Log

    with suppress(StorageError), closing(Log()) as log:
        if row := _first_row(log, session):
            started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row.time))
            command = shortened(printable(row.details.get("command", "")), 100)
            return tr("Run {session}, started {time}: {command}", session=session, time=started, command=command)
    return tr("Run {session}", session=session)


def _first_row(log: "Log", session: str) -> "Row | None":
    from guardfs.log.search import Filter

    return next(log.rows(Filter(session, kind="session")), None) if log.exists() else None
