"""`guardfs.check`."""

import json
import os

from guardfs.api.command import StrPath
from guardfs.api.guard_process import log
from guardfs.api.values import Finding, Report, from_json
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.cli.check import policy_for_check
from guardfs.commands.classifier import Classifier


def check(line: str, *, cwd: StrPath = ".", workspace: StrPath | None = None, policy: StrPath | None = None) -> Report:
    """Says whether a shell line would be allowed, without running it. The keywords are `guardfs check`'s options."""
    if not isinstance(line, str):
        raise UsageError(tr("{text} is not a shell line. Give text, as from `shlex.join`.", text=f"{line!a:.200}"))
    folder = os.path.realpath(os.path.expanduser(cwd))
    workspaces = [] if workspace is None else [os.path.expanduser(workspace)]
    loaded = policy_for_check(folder, workspaces, None if policy is None else os.path.expanduser(policy))
    for notice in loaded.notices:
        log.warning("guardfs: %s", notice)
    found = json.loads(json.dumps(Classifier(loaded).classify_line(line, folder).to_json()))  # enums become text
    return Report(decision=found["decision"], findings=[from_json(Finding, each) for each in found["findings"]])
