"""`guardfs checkpoints` and `rewind`."""

import argparse
import json
import os
import sys
import time
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import TYPE_CHECKING

from guardfs.base import client, own_changes
from guardfs.base.errors import StorageError, UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.terms import ACCEPT_SESSION_PREFIX
from guardfs.base.text import printable, say, shortened
from guardfs.cli.parsing import Subcommands, confirmed, real_name

if TYPE_CHECKING:
    from guardfs.history.changes.steps import Step, Steps
    from guardfs.history.checkpoints.history import History
    from guardfs.history.checkpoints.model import Checkpoint

_LISTED_STEPS = 40


def register(commands: Subcommands) -> None:
    parser = commands.add("checkpoints", list_checkpoints, tr("list the recorded states of the workspace"))
    parser.add_argument("--json", action="store_true", help=tr("print one JSON object a line"))
    parser.add_argument(
        "-w", "--workspace", default=".", metavar="DIR", help=tr("the workspace that holds this folder")
    )
    parser.add_argument("--session", metavar="ID", help=tr("only this run"))

    parser = commands.add("rewind", rewind_workspace, tr("take back what a run did to the workspace"))
    parser.add_argument("checkpoint", nargs="?", metavar="RUN|CHECKPOINT", help=tr("default: the latest run"))
    parser.add_argument("--command", dest="number", type=int, metavar="NUMBER", help=tr("only this command of the run"))
    only = tr("only these paths and what lies beneath them")
    parser.add_argument("--path", action="append", default=[], metavar="PATH", help=only)
    parser.add_argument("--git", action="store_true", help=tr("take branches and the index back too"))
    parser.add_argument("--force", action="store_true", help=tr("go back to the exact state, whoever changed it"))
    parser.add_argument("--dry-run", action="store_true", help=tr("only show what it would do"))
    parser.add_argument("-y", "--yes", action="store_true", help=tr("do not ask for confirmation"))


def history_here(folder: str = ".") -> "History":
    from guardfs.history.checkpoints.history import History, no_checkpoints

    folder = real_folder(folder)
    if (history := History.holding(folder)) is None:
        raise no_checkpoints(folder)
    if history.warning:
        say(history.warning)
    return history


def real_folder(folder: str) -> str:
    """Where the current folder has been deleted, the kernel still knows its path."""
    try:
        return os.path.realpath(os.path.expanduser(folder))
    except FileNotFoundError:
        return os.path.realpath(os.path.join(os.readlink("/proc/self/cwd").removesuffix(" (deleted)"), folder))


def list_checkpoints(options: argparse.Namespace) -> int:
    from guardfs.history.checkpoints import reports
    from guardfs.history.checkpoints.history import History, no_checkpoints
    from guardfs.history.checkpoints.model import Gap

    folder = real_folder(options.workspace)
    if inside := client.ask_socket():
        for row in client.request(inside, {"type": "checkpoints", "cwd": folder})["checkpoints"]:
            if options.session in (None, row["session"]):
                print(json.dumps(row) if options.json else printable(f"{row['id']}  {row['command'] or ''}"))
        return 0
    if (history := History.holding(folder)) is None:
        print(printable(str(no_checkpoints(folder))), file=sys.stderr if options.json else sys.stdout)
        return 0
    with closing(history):
        if history.warning:
            say(history.warning)
        checkpoints = history.checkpoints(options.session and printable(options.session))
        if options.json:
            sys.stdout.writelines(json.dumps(reports.to_json(each, history.workspace)) + "\n" for each in checkpoints)
            return 0
        commands = {run.session: shortened(printable(run.command), 100) for run in history.timeline.runs()}
        for session, group in groupby(checkpoints, lambda each: each.session):
            own = list(group)
            day = time.strftime("%Y-%m-%d", time.localtime(own[0].time))
            if own[0].kind == "rewind":
                print(tr("Rewind, {day}", day=day))
            else:
                print(
                    tr("Run {session}, {day}: {command}", session=session, day=day, command=commands.get(session, ""))
                )
            print(*reports.timeline_lines(history, own), sep="\n")
        for path, entry in (history.gaps(checkpoints[-1]) if checkpoints else {}).items():
            if entry.gap != Gap.REBUILDABLE:
                print(*reports.gap_lines({path: entry}, history.workspace))
    return 0


def rewind_workspace(options: argparse.Namespace) -> int:
    if inside := client.ask_socket():
        return _ask_for_rewind(inside, options, [_named_path(path, os.getcwd()) for path in options.path])

    from guardfs.history.changes.steps import Steps
    from guardfs.history.checkpoints import reports
    from guardfs.history.checkpoints.requests import policy_of, protected_in
    from guardfs.history.checkpoints.rewind import plan_rewind, rewind
    from guardfs.history.diffs import step_lines
    from guardfs.history.drafts.rewinding import steps_outside
    from guardfs.history.progress import now_and_then

    with ExitStack() as stack:
        plans, targets = [], _targets(options.checkpoint, stack)
        everywhere = [history.workspace for history, _ in targets]
        # An accept's changes to the home go back with the rest.
        store, session = stack.enter_context(closing(Steps())), targets[0][1].session
        named = [_named_path(path, everywhere[0]) for path in options.path]
        outside = steps_outside(store, *targets[0], named) if options.number is None else []
        for history, target in targets:
            workspace = history.workspace
            paths = [_named_path(path, workspace) for path in options.path]
            own = [
                path for path in paths if is_within(path, workspace) or not (outside or is_within_any(path, everywhere))
            ]
            if paths and not own:
                continue
            plan = plan_rewind(history, target, own, options.git, options.force, options.number)
            moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(target.time))
            print(tr("Rewind {folder} to {id}, taken {time}:", folder=printable(workspace), id=target.id, time=moment))
            limit = len(plan.steps) if options.dry_run else _LISTED_STEPS
            is_protected = protected_in(policy_of(workspace))
            for line in reports.plan_lines(plan, workspace, is_protected, limit):
                print(line)
            plans.append((history, plan, is_protected))
        if outside:
            print(tr("Outside the workspace, this takes back:"))
            print(*(f"  {line}" for line in step_lines(store, session, outside, fold=True, stat=True)), sep="\n")
        if not outside and not any(plan.steps for _, plan, _ in plans):
            print(tr("There is nothing to take back."))
        elif not options.dry_run and not options.yes and not confirmed():
            print(tr("Nothing was changed. `--yes` skips the question."), file=sys.stderr)
            return 1
        lines = []
        for history, plan, is_protected in plans:
            left = plan.left
            if plan.steps and not options.dry_run:
                own_changes.announce(step.path for step in plan.steps if is_protected(step))
                result = rewind(history, plan, now_and_then(print_progress))
                print(reports.outcome_line(plan, result))
                left = result.left
            lines += reports.left_lines(left, history.workspace)
        if outside:
            lines += reports.left_lines(_undo(store, session, outside, options.dry_run), everywhere[0])
    return _report_left(lines)


def _undo(store: "Steps", session: str, steps: list["Step"], is_dry_run: bool) -> dict[str, str]:
    """Returns the paths that stay, with the reasons."""
    from guardfs.history.changes.undo import rehearse, undo

    if is_dry_run:
        return rehearse(store, session, steps)
    result = undo(store, session, steps, lambda done: None)
    print(tr("Paths taken back: {count}.", count=len(result.restored)))
    if result.displaced:
        print(tr("What this replaced or removed stays in {folder} for now.", folder=printable(result.displaced)))
    return {refusal.path: refusal.reason for refusal in result.refusals}


def _targets(name: str | None, stack: ExitStack) -> list[tuple["History", "Checkpoint"]]:
    """A checkpoint belongs to one workspace, and a run to each that it had. Both are found from any folder."""
    from guardfs.history.checkpoints.history import History
    from guardfs.history.drafts.rewinding import accept_of

    name = name and (accept_of(name) or name)
    if here := History.holding(real_folder(".")):  # this also finds a workspace that has moved
        here.close()
    found = History.naming(name) if name else []
    if not found:
        with closing(history_here()) as history:
            target = history.find(name)
            # All accepts of a draft are one run, and the draft may have been taken up between two of them.
            last = history.timeline.newest(target.session) if target.session.startswith(ACCEPT_SESSION_PREFIX) else None
        if not name:
            _refuse_after_draft((last or target).time)
        name = name or target.session
        found = History.naming(name)
    return [(stack.enter_context(closing(history)), history.find(name)) for history in found]


def _refuse_after_draft(since: float) -> None:
    """A draft's run has no checkpoints, so a rewind that means it would take back the run before."""
    from guardfs.log.search import Filter
    from guardfs.log.store import Log
    from guardfs.review.runs import latest_run

    rows = []
    with suppress(StorageError, UsageError), closing(Log()) as log:
        rows = list(log.rows(Filter(latest_run(real_folder(".")), kind="session"))) if log.exists() else []
    if any(row.details.get("draft") and row.time > since for row in rows):
        text = tr(
            "The latest run, {run}, wrote only to a draft, which `guardfs discard` drops. "
            "To rewind an earlier run, name it: `guardfs checkpoints` lists them.",
            run=rows[0].session,
        )
        raise UsageError(text)


def _named_path(path: str, workspace: str) -> str:
    """`~` means the home only where that leads into the workspace. Otherwise it is a file's name."""
    if path.startswith("~") and is_within(meant := real_name(path), workspace):
        return meant
    return real_name(path if os.path.isabs(path) else os.path.join(real_folder("."), path))


def _ask_for_rewind(ask_socket: str, options: argparse.Namespace, paths: list[str]) -> int:
    if options.force:
        raise UsageError(tr("`--force` works only outside the sandbox."))
    wish = {"checkpoint": options.checkpoint, "paths": paths, "git": options.git, "dry_run": options.dry_run}
    wish |= {} if options.number is None else {"command": options.number}
    reply = client.request(ask_socket, {"type": "rewind", "cwd": os.getcwd(), **wish}, timeout=None)
    print("\n".join(reply["plan"]) or tr("There is nothing to take back."))
    if reply["before"]:
        print(tr("Done. `guardfs rewind {id}` takes this rewind back.", id=reply["before"]))
    return _report_left(reply["left"])


def _report_left(lines: list[str]) -> int:
    sys.stdout.flush()
    for line in lines:
        print(line, file=sys.stderr)
    return 1 if lines else 0


def print_progress(done: int, total: int) -> None:
    print(tr("{done} of {total} steps taken back", done=done, total=total), file=sys.stderr, flush=True)
