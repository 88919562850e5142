"""Looks through the workspaces for changes and for tokens in another process, while the guard is still loading.

The inotify instances are made before the fork, so the guard hears of all that changes after the look.
"""

import os
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.forked import Forked
from guardfs.base.paths import is_within_any, outermost
from guardfs.core.policy.anchoring import Anchors
from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.project_files import ProjectFiles
from guardfs.git.layout import find_repository
from guardfs.history.checkpoints.dirty_names import DirtyNames

if TYPE_CHECKING:
    from guardfs.history.checkpoints.history import EarlyScan


class Findings(NamedTuple):
    token_files: ProjectFiles | None
    dirty: dict[str, DirtyNames]  # for each workspace that gets checkpoints
    scans: "dict[str, EarlyScan]"


class Survey:
    def __init__(self, policy: Policy, for_tokens: bool, for_checkpoints: bool) -> None:
        self._policy = policy
        dirty = {workspace: DirtyNames() for workspace in policy.workspaces if for_checkpoints}
        self._findings = Findings(_token_files(policy) if for_tokens else None, dirty, {})
        self._process = Forked(self._look)

    def findings(self) -> Findings:
        """Blocks. If the other process has failed, they are empty, and whoever needs them does the looking."""
        return self._process.result() or self._findings

    def stop(self) -> None:
        self._process.kill()

    def _look(self) -> Findings:
        token_files, dirty, scans = self._findings
        if token_files:
            token_files.search()
        scans |= {top: scan for top, names in dirty.items() if (scan := _scan(self._policy, top, names))}
        return self._findings


def _scan(policy: Policy, workspace: str, dirty: DirtyNames) -> "EarlyScan | None":
    from guardfs.history.checkpoints.history import History
    from guardfs.history.checkpoints.model import Limits
    from guardfs.history.location import id_in_place

    if not (number := id_in_place(workspace)):
        return None
    dirty.take()
    limits = Limits.from_table(policy.section("checkpoints"))
    with closing(History(workspace, dirty.watch, number)) as history:
        return history.scan_early(find_repository(workspace, policy.home), limits)


def _token_files(policy: Policy) -> ProjectFiles:
    # A profile's folders hold an agent's state and no projects, and searching them would slow each start.
    shipped = [document for document in policy.documents if document.shipped]
    state = set(map(os.path.realpath, Anchors(policy.home, policy.workspaces).setting(shipped, "sandbox", "allow")))
    roots = outermost([*policy.workspaces, *(each for each in policy.allowed if each not in state)])
    return ProjectFiles(roots, [each for each in policy.allowed if not is_within_any(each, roots)])
