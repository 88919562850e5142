"""`guardfs check`: says what the classifier makes of a command line, without running it."""

import argparse
import json
import os
import sys
from typing import Any

from guardfs.base import places
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import Verdict
from guardfs.base.text import printable, say
from guardfs.cli.options import add_policy_options
from guardfs.cli.parsing import Subcommands
from guardfs.commands.classifier import Classifier
from guardfs.commands.report import Report
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.verdicts import Policy
from guardfs.hints.labels import verdict_label

_MAX_ROW_BYTES = 16 << 20
_STATUS = {Verdict.ALLOW: 0, Verdict.ASK: 3, Verdict.DENY: 4}


def register(commands: Subcommands) -> None:
    parser = commands.add("check", check, tr("say whether a command line would be allowed, without running it"))
    parser.add_argument("--json", action="store_true", help=tr("print the result as JSON"))
    parser.add_argument("--cwd", metavar="DIR", help=tr("the folder that the line starts in (default: this one)"))
    add_policy_options(parser, tr("the workspace (default: where the line starts)"))
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("line", nargs="?", metavar="COMMAND_LINE", help=tr("the whole line, quoted as one argument"))
    source.add_argument(
        "--batch", action="store_true", help=tr("read JSON Lines with a `command` key, and print one result a line")
    )


def policy_for_check(cwd: str, workspaces: list[str], policy_file: str | None) -> Policy:
    """With no workspace named, it is the folder that the line starts in, unless that holds the home."""
    implied = [] if is_within(places.home(), cwd) else [cwd]
    policy = load_policy(workspaces or implied, policy_file=policy_file)
    for workspace in policy.workspaces:
        if is_within(policy.home, workspace):
            raise UsageError(
                tr(
                    "The workspace {workspace} holds your whole home, so no write would be outside it. "
                    "Name a project's folder with -w.",
                    workspace=workspace,
                )
            )
    return policy


def check(options: argparse.Namespace) -> int:
    cwd = os.path.realpath(os.path.expanduser(options.cwd or "."))
    policy = policy_for_check(cwd, options.workspace, options.policy)
    for notice in policy.notices:
        say(notice)
    classifier = Classifier(policy)
    if options.batch:
        while row := sys.stdin.buffer.readline(_MAX_ROW_BYTES):
            if len(row) == _MAX_ROW_BYTES and not row.endswith(b"\n"):
                raise UsageError(
                    tr("A line is longer than {size} MB. Give one JSON object a line.", size=_MAX_ROW_BYTES >> 20)
                )
            print(json.dumps(_batch_result(classifier, row, cwd)), flush=True)
        return 0
    report = classifier.classify_line(options.line, cwd)
    print(json.dumps(report.to_json()) if options.json else "\n".join(map(printable, _described(report))))
    return _STATUS[report.decision]


def _batch_result(classifier: Classifier, row: bytes, cwd: str) -> dict[str, Any]:
    try:
        line = json.loads(row)["command"]
    except (ValueError, RecursionError, TypeError, KeyError):
        line = None
    if isinstance(line, str):
        return classifier.classify_line(line, cwd).to_json()
    error = tr("Each line must be a JSON object whose `command` is a string.")
    return {"decision": Verdict.DENY, "findings": [], "scripts": [], "error": error}


def _described(report: Report) -> list[str]:
    lines = [verdict_label(report.decision)]
    for finding in report.findings:
        lines.append(f"  {finding.raw_command}")
        lines.append(f"    {finding.explanation}")
        lines.append(f"    [{finding.risk_type}, {finding.severity}, {finding.rule}]")
    for script in report.scripts:
        lines.append("  " + tr("The script {name} in {source} runs: {text}", **script._asdict()))
    return lines
