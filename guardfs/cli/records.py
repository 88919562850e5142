"""`guardfs log`, `diff` and `undo`."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from guardfs.base import places
from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.terms import Outcome
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands

if TYPE_CHECKING:
    from guardfs.audit.journal import Journal, Step
    from guardfs.audit.log import Log, Row
    from guardfs.audit.undo import Result

_TABLE_ROWS = 50
_LISTED_CHANGES = 40
_FOLLOW_SECONDS = 0.2
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def register(commands: Subcommands) -> None:
    log = commands.add("log", show_log, tr("show what was asked, answered, refused and noticed"))
    log.add_argument("--json", action="store_true", help=tr("print one JSON object a line"))
    log.add_argument("-f", "--follow", action="store_true", help=tr("go on printing rows as they come"))
    log.add_argument(
        "-n", "--lines", type=_count, metavar="N", help=tr("only the last N rows (default: 50, and all with --json)")
    )
    log.add_argument("--session", metavar="ID", help=tr("only this run"))
    log.add_argument("--since", type=_moment, metavar="TIME", help=tr("from this time on: 2h, 3d or 2025-01-31T09:00"))
    log.add_argument("--until", type=_moment, metavar="TIME", help=tr("up to this time"))
    log.add_argument("--path", help=tr("only this path and what lies beneath it"))
    log.add_argument("--decision", choices=[each.value for each in Outcome], help=tr("only rows with this decision"))
    log.add_argument("--kind", choices=("file", "command", "escape", "session"), help=tr("only rows of this kind"))
    diff = commands.add("diff", show_diff, tr("show a run's approved changes as a unified diff"))
    undo = commands.add("undo", undo_changes, tr("take a run's approved changes back"))
    undo.add_argument("-y", "--yes", action="store_true", help=tr("do not ask for confirmation"))
    for parser in (diff, undo):
        parser.add_argument("paths", nargs="*", metavar="PATH", help=tr("only these paths and what lies beneath them"))
        parser.add_argument("--session", metavar="ID", help=tr("this run (default: the latest)"))


def show_log(options: argparse.Namespace) -> int:
    from guardfs.audit.log import Filter, Log

    _refuse_inside_a_sandbox()
    path = None if options.path is None else _real(options.path)
    wanted = Filter(options.session, options.since, options.until, path, options.kind, options.decision)
    count = options.lines if options.lines is not None or options.json else _TABLE_ROWS
    show = _print_json if options.json else _table_printer()
    with closing(Log()) as log:
        seen = log.newest_id() if log.exists() else 0
        if seen:
            shown = show(log.rows(wanted, 0, seen) if count is None else log.last_rows(wanted, count, seen))
        if not options.json and not options.follow:
            if not seen or not shown:
                print(tr("The log has no such rows."), file=sys.stderr)
            elif shown == count and options.lines is None:
                print(tr("These are the last {count} rows. `--lines N` shows more.", count=count), file=sys.stderr)
    while options.follow:
        sys.stdout.flush()
        time.sleep(_FOLLOW_SECONDS)
        with closing(Log()) as log:  # opened anew, for the file may have been replaced
            if log.exists():
                newest = log.newest_id()
                show(log.rows(wanted, seen if seen <= newest else 0, newest))
                seen = newest
    return 0


def show_diff(options: argparse.Namespace) -> int:
    from guardfs.audit.diffs import differences, unified
    from guardfs.audit.journal import Journal

    with closing(Journal()) as journal:
        session, steps = _chosen(journal, options)
        print(_run_title(session) if steps else tr("There are no changes to show."), file=sys.stderr)
        if not steps:
            _point_to_another_run(journal, options)
        for difference in differences(steps):
            for line in unified(journal, session, difference):
                print(line)
    return 0


def undo_changes(options: argparse.Namespace) -> int:
    from guardfs.audit.diffs import differences
    from guardfs.audit.journal import Journal
    from guardfs.audit.log import Log
    from guardfs.audit.progress import now_and_then
    from guardfs.audit.undo import undo

    with closing(Journal()) as journal:
        session, steps = _chosen(journal, options)
        if not steps:
            print(tr("There is nothing to undo."), flush=True)
            _point_to_another_run(journal, options)
            return 0
        changes = differences(steps)
        print(_run_title(session))
        for change in changes[:_LISTED_CHANGES]:
            print(f"  {change.summary}")
        if len(changes) > _LISTED_CHANGES:
            print("  " + tr("and {count} more: `guardfs diff` shows all", count=len(changes) - _LISTED_CHANGES))
        if not options.yes and not _confirmed():
            print(tr("Nothing was changed. `--yes` skips the question."), file=sys.stderr)
            return 1
        progress = now_and_then(_print_progress)
        result = undo(journal, session, steps, lambda done: progress(done, len(steps)))
    _print_result(result)
    text = f"{len(result.restored)} taken back, {len(result.refusals)} left alone"
    with closing(Log()) as log:
        log.append(session, "session", {"event": "undone", "text": text})
    return 1 if result.refusals else 0


def _print_result(result: "Result") -> None:
    print(tr("Paths taken back: {count}.", count=len(result.restored)))
    if result.displaced:
        print(tr("What this replaced or removed stays in {folder} for now.", folder=printable(result.displaced)))
    for path, reason, copy in result.refusals:
        print(tr("Left alone: {path}: {reason}.", path=printable(path), reason=reason), file=sys.stderr)
        if copy:
            print("  " + tr("Its earlier content is in {copy}", copy=printable(copy)), file=sys.stderr)


def _chosen(journal: "Journal", options: argparse.Namespace) -> tuple[str, list["Step"]]:
    from guardfs.audit.log import Log
    from guardfs.audit.undo import pending_steps

    _refuse_inside_a_sandbox()
    paths = _spellings(options.paths)
    session = _latest_run(journal, paths) if options.session is None else printable(options.session)
    if session is None:
        return "", []
    if session not in journal.sessions():
        with closing(Log()) as log:
            if _first_row(log, session) is None:
                raise UsageError(tr("There is no run {session}. `guardfs log` lists them.", session=session))
    return session, pending_steps(journal, session, paths)


def _latest_run(journal: "Journal", paths: list[str]) -> str | None:
    """Never an older one in its place: `undo --yes` would take back what the person did not have in mind."""
    from guardfs.audit.log import Log
    from guardfs.audit.undo import last_to_change

    with suppress(StorageError), closing(Log()) as log:
        if not paths and log.exists() and (session := log.latest_run()):
            return session
    return last_to_change(journal, paths)


def _point_to_another_run(journal: "Journal", options: argparse.Namespace) -> None:
    from guardfs.audit.undo import last_to_undo

    if options.session is None and (other := last_to_undo(journal, _spellings(options.paths))):
        print(tr("Another run has changes. Choose it with `--session {session}`.", session=other), file=sys.stderr)
        print(f"  {_run_title(other)}", file=sys.stderr)


def _spellings(paths: list[str]) -> list[str]:
    """A path's last name may be a link that was changed, or one that leads to what was."""
    return [spelling for path in paths for spelling in (_real(path), os.path.realpath(_real(path)))]


def _run_title(session: str) -> str:
    from guardfs.audit.log import Log
    from guardfs.base.text import shortened

    with suppress(StorageError), closing(Log()) as log:
        if row := _first_row(log, session):
            started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row.time))
            command = shortened(printable(row.details.get("command", "")), 100)
            return tr("Run {session}, started {time}: {command}", session=session, time=started, command=command)
    return tr("Run {session}", session=session)


def _first_row(log: "Log", session: str) -> "Row | None":
    from guardfs.audit.log import Filter

    return next(log.rows(Filter(session, kind="session")), None) if log.exists() else None


def _print_json(rows: Iterable["Row"]) -> int:
    count = 0
    for row in rows:
        print(json.dumps(row.to_json()))
        count += 1
    return count


def _table_printer() -> Callable[[Iterable["Row"]], int]:
    from guardfs.audit import table

    home, headings = places.home(), [table.heading()]

    def show(rows: Iterable["Row"]) -> int:
        count = 0
        for row in rows:
            if headings:
                print(headings.pop())
            print(table.line(row, home))
            count += 1
        return count

    return show


def _confirmed() -> bool:
    try:
        return input(tr("Take these back? [y/N] ")).strip().lower() in ("y", "yes", "是")
    except EOFError:
        print()
        return False


def _print_progress(done: int, total: int) -> None:
    print(tr("{done} of {total} steps taken back", done=done, total=total), file=sys.stderr, flush=True)


def _refuse_inside_a_sandbox() -> None:
    if os.environ.get(places.ASK_SOCKET_VARIABLE):
        raise UsageError(tr("The record is out of a sandbox's reach. Run this in a terminal outside it."))


def _real(path: str) -> str:
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
    return os.path.join(os.path.realpath(folder), name)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise argparse.ArgumentTypeError(tr("give a whole number"))
    return int(text)


def _moment(text: str) -> float:
    from datetime import datetime

    if ago := re.fullmatch(r"([0-9]{1,9})([smhdw])", text):
        return time.time() - int(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            tr("give an age such as 2h or 3d, or a time such as 2025-01-31T09:00")
        ) from None
