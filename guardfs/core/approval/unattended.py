"""Decides which flagged commands pass in an unattended run: those that a checkpoint or a tool can take back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from guardfs.base.paths import is_within
from guardfs.base.terms import KIND_PREFIX, PROJECT_INSTALL, RiskType
from guardfs.core.approval.requests import CommandRequest, Request
from guardfs.core.policy.verdicts import Policy

REVERSIBLE = KIND_PREFIX + "reversible"  # the kind of command that an unattended run holds a grant for


class WorkspaceCheckpoints(Protocol):
    workspace: str

    @property
    def latest(self) -> object: ...
    def holds(self, path: str) -> bool: ...
    def is_excused(self, path: str) -> bool: ...


def with_reversible_kind(request: Request, policy: Policy, checkpoints: Sequence[WorkspaceCheckpoints]) -> Request:
    """Adds the kind `REVERSIBLE` to a command that can be taken back. It blocks for a fresh checkpoint."""
    if not isinstance(request, CommandRequest) or request.opens or not _is_reversible(request, policy, checkpoints):
        return request
    return replace(request, needs=tuple(need._replace(wider=(*need.wider, REVERSIBLE)) for need in request.needs))


def _is_reversible(request: CommandRequest, policy: Policy, checkpoints: Sequence[WorkspaceCheckpoints]) -> bool:
    if not checkpoints or not all(each.holds(each.workspace) or each.latest for each in checkpoints):
        return False
    if KIND_PREFIX + PROJECT_INSTALL in request.wider:
        return True
    if request.risk_type is not RiskType.DANGEROUS_COMMAND or len(request.needs) > 1 or not request.discards:
        return False
    # Removing a repository would stop halfway, at its first protected file.
    takes_the_repository = any(is_within(each, path) for each in policy.git_dirs for path in request.discards)
    if takes_the_repository and request.details["tool"] not in ("git", "find"):
        return False
    # Only a folder that was a cache before the run could plant a sign needs no copy.
    return all(any(each.is_excused(path) or each.holds(path) for each in checkpoints) for path in request.discards)
