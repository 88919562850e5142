"""Tells which findings need no question in a draft, because their whole effect stays in its layers."""

from guardfs.base.paths import is_within
from guardfs.base.terms import Operation, RiskType, Verdict
from guardfs.commands.report import Finding
from guardfs.core.sandbox.plan import Kind, MountPlan

# Any other dangerous command may reach a remote, a database, a device or a process.
_ON_FILES = frozenset(
    {"rm-recursive", "rm-many", "rimraf", "find-delete", "find-remove", "rsync-delete", "shred"}
    | {"mode-777", "mode-777-symbolic"}
    | {"git-reset-hard", "git-reset-merge", "git-clean", "git-clean-unforced", "git-rm-force", "git-remove-checkout"}
    | {"git-checkout-paths", "git-checkout-files", "git-checkout-from", "git-switch-force"}
    | {"git-restore", "git-restore-worktree", "git-index-overwrite", "git-tree-overwrite", "git-stash-drop"}
    | {"git-branch-delete", "git-branch-move", "git-branch-overwrite", "git-branch-rename-forced", "git-ref-delete"}
    | {"git-tag-delete", "git-reflog-expire", "git-reflog-delete", "git-prune", "git-prune-now", "git-fetch-overwrite"}
    | {"git-rewrite-history", "git-lfs-rewrite", "hg-tag-delete", "other-vcs-tag-delete", "other-vcs-discard"}
)
# These installers work on the system, or through a service.
_BEYOND_FILES = frozenset(
    {"apt", "apt-repository", "dnf", "apk", "pacman-sync", "pacman-change", "dpkg", "rpm", "nix-env"}
    | {"other-system", "other-system-install", "plug-in", "guessed-plug-in", "editor-extension"}
)
_LANDING = (Kind.OVERLAY, Kind.NATIVE, Kind.EXPOSED)


def stays_in_draft(finding: Finding, plan: MountPlan) -> bool:
    """The programs that such a command starts are still judged, and so are its connections and its other writes."""
    if not plan.layers or finding.verdict is not Verdict.ASK or finding.is_remote:
        return False
    if finding.path is not None:
        return finding.operation is not Operation.READ and plan.layer_at(finding.path) is not None
    if finding.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
        return finding.rule not in _BEYOND_FILES and not any(_may_land(path, plan) for path in finding.opens)
    if finding.rule == "rsync-delete" and not finding.discards:  # its destination is on another machine
        return False
    is_on_files = finding.risk_type is RiskType.DANGEROUS_COMMAND and finding.rule in _ON_FILES
    return is_on_files and not any(_may_land(path, plan) for path in finding.discards)


def _may_land(path: str, plan: MountPlan) -> bool:
    beneath = (mount for mount in plan.mounts if is_within(mount.path, path))
    return any(mount.kind in _LANDING for mount in (plan.mount_at(path), *beneath))
