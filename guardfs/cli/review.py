"""`guardfs review`."""

import argparse
import json
import sys

from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.cli.checkpoints import real_folder
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    parser = commands.add("review", show_review, tr("show all that a run did, and what you can do about it"))
    parser.add_argument("run", nargs="?", metavar="RUN", help=tr("default: the latest run"))
    parser.add_argument("--json", action="store_true", help=tr("print one JSON object"))


def show_review(options: argparse.Namespace) -> None:
    from guardfs.frontends.review_text import full_lines
    from guardfs.history.drafts.store import drafts_holding
    from guardfs.review.build import review_of
    from guardfs.review.runs import latest_run

    require_outside_sandbox()
    review = review_of(latest_run(real_folder(".")) if options.run is None else printable(options.run))
    if options.json:
        print(json.dumps(review.to_json()))
        return
    sys.stdout.writelines(f"{line}\n" for line in full_lines(review))
    drafts = drafts_holding(real_folder(".")) if options.run is None else []
    if others := [draft.runs[-1] for draft in drafts if draft.id != review.run.draft_id]:
        print("\n" + tr("Other drafts of this workspace are waiting:"))
        print(*(f"  guardfs review {run}" for run in others), sep="\n")
