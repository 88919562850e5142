"""`guardfs log`."""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.base.terms import Outcome
from guardfs.cli.parsing import Subcommands, real_name, require_outside_sandbox
from guardfs.log import table
from guardfs.log.repeats import repeat_hints
from guardfs.log.search import Filter
from guardfs.log.store import Log, Row

_TABLE_ROWS = 50
_SEARCHED_ROWS = 2000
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
    log.add_argument(
        "--kind", choices=("file", "command", "network", "escape", "session"), help=tr("only rows of this kind")
    )


def show_log(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    path = None if options.path is None else real_name(options.path)
    wanted = Filter(options.session, options.since, options.until, path, options.kind, options.decision)
    count = options.lines if options.lines is not None or options.json else _TABLE_ROWS
    home, shown = places.home(), 0

    def show(rows: Iterable[Row]) -> None:
        nonlocal shown
        for row in rows:
            if not shown and not options.json:
                print(table.heading())
            print(json.dumps(row.to_json()) if options.json else table.line(row, home))
            shown += 1

    with closing(Log()) as log:
        seen = log.newest_id()
        show(log.rows(wanted, 0, seen) if count is None else log.last_rows(wanted, count, seen))
        if not options.json and not options.follow:
            if not shown:
                print(tr("The log has no such rows."), file=sys.stderr)
            elif shown == count and options.lines is None:
                print(tr("These are the last {count} rows. `--lines N` shows more.", count=count), file=sys.stderr)
            for hint in repeat_hints(log.last_rows(wanted._replace(decision="allow"), _SEARCHED_ROWS, seen), home):
                print(hint, file=sys.stderr)
        while options.follow:
            sys.stdout.flush()
            time.sleep(_FOLLOW_SECONDS)
            newest = log.newest_id()
            show(log.rows(wanted, seen if seen <= newest else 0, newest))  # a replaced log starts its ids again
            seen = newest


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise argparse.ArgumentTypeError(tr("give a whole number"))
    return int(text)


def _moment(text: str) -> float:
    if ago := re.fullmatch(r"([0-9]{1,9})([smhdw])", text):
        return time.time() - int(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            tr("give an age such as 2h or 3d, or a time such as 2025-01-31T09:00")
        ) from None
