"""`guardfs accept` and `discard`."""

import argparse
import sys
from typing import TYPE_CHECKING

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.cli.checkpoints import real_folder
from guardfs.cli.parsing import Subcommands, confirmed, real_name, require_outside_sandbox

if TYPE_CHECKING:
    from guardfs.history.drafts.plan import Plan
    from guardfs.history.drafts.store import Draft

_LISTED = 40


def register(commands: Subcommands) -> None:
    accept = commands.add("accept", accept_draft, tr("merge a draft into your files"))
    only = tr("only these paths and what lies beneath them")
    accept.add_argument("--path", action="append", default=[], metavar="PATH", help=only)
    accept.add_argument("--dry-run", action="store_true", help=tr("only show what it would do"))
    discard = commands.add("discard", discard_draft, tr("delete a draft"))
    for parser in (accept, discard):
        parser.add_argument("run", nargs="?", metavar="RUN", help=tr("default: the latest run"))
        parser.add_argument("-y", "--yes", action="store_true", help=tr("do not ask for confirmation"))


def accept_draft(options: argparse.Namespace) -> int:
    from guardfs.history.drafts.accept import accept
    from guardfs.history.drafts.changes import ChangeSet
    from guardfs.history.drafts.plan import plan_accept
    from guardfs.history.drafts.reports import plan_lines
    from guardfs.history.progress import now_and_then

    draft = _chosen(options, must_be_idle=not options.dry_run)
    plan = plan_accept(ChangeSet(draft), [real_name(path) for path in options.path])
    print(tr("Accept draft {id} of {folder}:", id=draft.id, folder=printable(plan.change_set.workspace)))
    print(*plan_lines(plan, len(plan.steps) + _LISTED if options.dry_run else _LISTED), sep="\n")
    if options.dry_run:
        return _report_left(plan, plan.left)
    if not options.yes:
        if (plan.has_steps or not plan.protected) and not confirmed(tr("Accept these? [y/N] ")):
            print(tr("Nothing was changed. `--yes` skips the question."), file=sys.stderr)
            return 1
        plan = _with_confirmed_files(plan)
    result = accept(plan, now_and_then(_print_progress))
    if result.way_back:
        print(tr("Accepted. `{command}` takes that back.", command=result.way_back))
    if not result.is_finished:
        print(tr("Draft {id} keeps the rest. `guardfs discard {id}` deletes it.", id=draft.id))
    return _report_left(plan, result.left)


def discard_draft(options: argparse.Namespace) -> int:
    from guardfs.history.drafts.accept import discard
    from guardfs.history.drafts.changes import ChangeSet
    from guardfs.history.drafts.reports import folded_lines

    draft = _chosen(options, must_be_idle=True)
    if not options.yes:
        change_set = ChangeSet(draft)
        print(tr("Draft {id} of {folder}:", id=draft.id, folder=printable(change_set.workspace)))
        lines = folded_lines(change_set.work, change_set.workspace, _LISTED)
        lines += ["  " + tr("It has changes to the git repository.")] * (len(change_set.work) < len(change_set.changes))
        print(*lines, sep="\n")
        if not confirmed(tr("Delete this draft for good? [y/N] ")):
            print(tr("Nothing was changed. `--yes` skips the question."), file=sys.stderr)
            return 1
    discard(draft.id)
    print(tr("Draft {id} was discarded.", id=draft.id))
    return 0


def _chosen(options: argparse.Namespace, must_be_idle: bool) -> "Draft":
    """Never an older draft in place of the latest run's: `--yes` would act on what the person did not have in mind."""
    from guardfs.history import disk_room
    from guardfs.history.drafts.store import draft_of, drafts_holding
    from guardfs.review.runs import latest_run

    require_outside_sandbox()
    disk_room.use_reserve_if_full()
    folder = real_folder(".")
    here = [each.id for each in drafts_holding(folder)]
    others = tr("Name one of these drafts: {ids}.", ids=", ".join(here))
    if options.run is None and options.yes and len(here) > 1:  # another may have become the latest since the review
        raise UsageError(f"{tr('This workspace has several drafts, and `--yes` does not guess.')} {others}")
    run = latest_run(folder) if options.run is None else printable(options.run)
    if (draft := draft_of(run)) is None:
        text = tr("Run {session} has no draft.", session=run)
        raise UsageError(f"{text} {others if here else tr('`guardfs run --draft` makes one.')}")
    if must_be_idle and draft.is_in_use():
        raise UsageError(tr("Draft {id} is in use. Wait for its run to end, or stop it.", id=draft.id))
    return draft


def _with_confirmed_files(plan: "Plan") -> "Plan":
    """Shows each protected file's change, and asks. A pipe cannot answer, so that `yes |` confirms none."""
    from guardfs.history.diffs import unified
    from guardfs.history.drafts.accept import StalePlanError
    from guardfs.history.drafts.plan import plan_accept

    agreed = []
    for step in plan.protected if sys.stdin.isatty() else ():
        print(*unified(plan.change_set, [step], fold=False), sep="\n")
        print(printable(plan.change_set.decision(step).reason))
        agreed += [step] if confirmed(tr("Accept this protected file? [y/N] ")) else []
    if not agreed:
        return plan
    wider = plan_accept(plan.change_set, plan.paths, [step.path for step in agreed])
    files = {step for step in wider.steps if not any(entry and entry.is_folder for entry in step[1:])}
    if not files <= {*plan.steps, *agreed} or [each.moves for each in wider.repositories] != [
        each.moves for each in plan.repositories
    ]:
        raise StalePlanError
    return wider


def _report_left(plan: "Plan", left: dict[str, str]) -> int:
    from guardfs.history.drafts.reports import left_lines

    sys.stdout.flush()
    sys.stderr.writelines(f"{line}\n" for line in left_lines(plan, left))
    return 1 if left or plan.protected else 0


def _print_progress(done: int, total: int) -> None:
    print(tr("{done} of {total} changes accepted", done=done, total=total), file=sys.stderr, flush=True)
